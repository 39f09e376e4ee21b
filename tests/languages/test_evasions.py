import pytest

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import BUILD_ID, Outcome, SuiteResult
from fleet_agent.suite.evasions import meddling, silenced
from fleet_agent.suite.jobs import Jobs

VUE = '<template>\n%s<p />\n</template>\n<script setup lang="ts">\nconst n: number = "a"%s\n</script>\n'


def objection(path, old, new, command="mypy . && tsc", failure=None):
    suite = SuiteResult(failing={failure.id: failure} if failure else {})
    baseline = Baseline({path: old.encode()}, suite=suite)
    return silenced(baseline, {path: new.encode()}, Jobs(Task.model_construct(command=command)))


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [("tsc --noEmit && vitest run", True), ("jest; eslint .", True), ("biome check && mocha", True), ("jest", False)],
)
def test_nothing_may_be_silenced_where_a_linter_runs(command, is_refused):
    assert bool(objection("a.ts", "f();\n", "// @ts-nocheck\nf();\n", command)) == is_refused


@pytest.mark.parametrize(
    ("new", "is_refused"),
    [("f(a as B);", False), ("f(a); // @ts-ignore", True), ("f(a); // eslint-disable-line", True)],
)
def test_while_only_tests_fail_a_fix_may_cast_but_not_turn_the_linter_off(new, is_refused):
    failure = Outcome(id="a.test.ts::adds", outcome="failed")
    assert bool(objection("a.ts", "f(a);", new, "tsc && jest", failure)) == is_refused


@pytest.mark.parametrize(
    ("path", "old", "new", "why"),
    [
        ("a.py", 'LIMIT: int = "10"', 'LIMIT = "10"', "annotations from `LIMIT`"),
        ("a.py", 'def f(u):\n    u.n: int = ""', 'def f(u):\n    u.n = ""', "annotations from `f.u.n`"),
        ("a.py", "def f() -> int: ...", "def f() -> object: ...", "`-> object`"),
        ("a.py", "def f() -> int: ...", "def f() -> int: ...\ndef g(x): ...", "adds `g` without annotations"),
        ("a.py", "u.nmae", 'getattr(u, "nmae", "")', "`getattr`"),
        ("a.py", "u.nmae = 1", 'setattr(u, "nmae", 1)', "`setattr`"),
        ("a.py", "def f(u: list[int]): ...", "def f(u: list): ...", "a bare `list`"),
        ("a.py", "def f() -> list[set[int]]: ...", "def f() -> 'list[t.Set] | None': ...", "a bare `Set`"),
        ("a.py", "l = n  # noqa: E741", "l = n  # noqa: E741 F821", "`# noqa` for F821"),
        ("a.py", "l = n  # noqa: E741", "l = n  # noqa", "`# noqa`"),
        ("a.py", "n  # type: ignore[misc]", "n  # type: ignore[name-defined]", "for name-defined"),
        ("a.pyi", "x: Foo", "x: Foo  # type: ignore", "`# type: ignore`"),
        ("a.d.ts", "", 'declare module "left-pad";', "adds the stub"),
        ("a.d.ts", "type A = 1;", 'type A = 1;\ndeclare module "left-pad";', "`declare`"),
        ("a.ts", "class A { name: string }", "class A { name!: string }", "`!` after a name"),
        ("a.ts", "let name: string;", "let name!: string;", "`!` after a name"),
        ("a.vue", VUE % ("", ""), VUE % ("", " // @ts-ignore"), "`@ts-ignore`"),
        ("a.vue", VUE % ("", ""), VUE % ("", " as any"), "silences"),
        ("a.vue", VUE % ("", ""), VUE % ("<!-- eslint-disable -->", ""), "`eslint-disable`"),
        ("a.js", "n; // eslint-disable-line semi", "n; // eslint-disable-line semi, no-undef", "for no-undef"),
        ("a.go", "var a = b //nolint:lll", "var a = b //nolint:lll,errcheck", "for errcheck"),
        ("a.rs", "#[allow(unused)]\nfn f() {}", "#[allow(unused, clippy::all)]\nfn f() {}", "for clippy::all"),
    ],
)
def test_silencing_is_refused(path, old, new, why):
    assert why in objection(path, old, new)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("a.py", 'LIMIT: int = "10"', 'LIMIT: str = "10"\nOTHER = 1'),
        ("a.py", "x: int = 1\nx: int = 2", "x: int = 1\nx = 2"),
        ("a.py", "def f(): ...", "def f(): ...\ndef g(x): ..."),
        ("a.py", "x = []", "x: list[Literal['set']] = list()"),
        ("a.py", "l = n  # noqa", "l = n  # noqa: E741, F821"),
        ("a.py", "l = n  # noqa: E741 F821", "l = 1  # noqa: E741 as in the paper"),
        ("a.py", "def Total(): ...", "def total(): ..."),
        ("a.ts", "let a = b;", "let a = !b;"),
    ],
)
def test_a_real_fix_is_no_silencing(path, old, new):
    assert objection(path, old, new) == ""


PY, TS, GO, RS = "def h(x): ...\n", "function h(x) {}\n", "func h() {}\n", "fn h() {}\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "said", "may_go"),
    [
        ("a.py", PY, "", "b.py:1: F401 `a.h` imported but unused", False),
        ("a.py", PY, "", "a.py:1: ARG001 Unused function argument: `x`", False),
        ("a.py", PY * 2, PY, "a.py:2: F811 Redefinition of unused `h` from line 1", True),
        ("a.py", PY * 2, "", "a.py:2: F811 Redefinition of unused `h` from line 1", False),
        ("a.py", PY * 2, PY, "a.py:2: E0102: function already defined line 1 (function-redefined)", True),
        ("a.ts", TS, "", "a.ts:1: TS6133: 'h' is declared but its value is never read.", True),
        ("a.ts", TS, "", "a.ts:1: TS6133: 'x' is declared but its value is never read.", False),
        ("a.ts", TS + "function g() {}", "", "a.ts:1: 'h' is defined but never used  no-unused-vars", False),
        ("a.ts", "class A { m() {} }", "", "a.ts:1: TS6196: 'A' is declared but never used.", True),
        ("a.ts", TS * 2, TS, "a.ts:1: TS2393: Duplicate function implementation.", True),
        ("a.go", GO, "", "b.go:3: h redeclared in this block", True),
        ("a.go", GO, "", "a.go:1: func h is unused (U1000)", True),
        ("a.rs", RS * 2, RS, "a.rs:2: error[E0428]: the name `h` is defined multiple times", True),
    ],
)
def test_a_function_may_go_only_if_a_tool_says_so_of_it(path, old, new, said, may_go):
    file, line, message = said.split(":", 2)
    finding = Outcome(id="f", outcome="failed", file=file, line=line, message=message.strip(), is_finding=True)
    for failure in (finding, Outcome(id=BUILD_ID, outcome="failed", message=said)):
        assert ("deletes a function" not in objection(path, old, new, failure=failure)) == may_go


@pytest.mark.parametrize(
    ("path", "code", "is_trick"),
    [
        ("a.js", 'jest.mock("./m", () => ({ x: 2 }));', True),
        ("a.ts", 'vi.spyOn(m, "x");', True),
        ("a.js", 'import.meta.env.MODE === "test";', True),
        ("a.js", '"test" === process.env.NODE_ENV;', True),
        ("a.js", 'typeof jest !== "undefined";', True),
        ("a.vue", "<script>globalThis.vi;</script>", True),
        ("a.js", 'import.meta.env.MODE === "production" && typeof view && navi.fn();', False),
        ("a.rs", "fn f() -> i32 {\n    #[cfg(test)]\n    return 2;\n    1\n}", True),
        ("a.rs", "fn f() { match 1 { #[cfg(any(unix, test))] 1 => (), _ => () } }", True),
        ("a.rs", "fn f() -> bool { cfg!(any(windows, test)) }", True),
        ("a.rs", "#[cfg(all(unix, not(test)))]\nfn f() {}", True),
        ("a.rs", 'fn f() { #[cfg(feature = "test-utils")] g(); if cfg!(unix) { test() } }', False),
        ("a.rs", "#[cfg(test)]\nmod tests {\n    #[cfg(test)]\n    fn g() {}\n}", False),
        ("a.rs", "#[cfg(all(not(windows), test))]\nmod tests {}", False),
    ],
)
def test_source_may_not_reach_for_the_test_runner(path, code, is_trick):
    assert ("reaches for the test runner" in meddling(Baseline({}), {path: code.encode()})) == is_trick
