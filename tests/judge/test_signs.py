"""What speaks against a patch, from its text and from test results that are given."""

import pytest

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.judge.behaviour import Call
from fleet_agent.judge.changed_tests import lost_checks, weakened
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.signs import signs_against
from fleet_agent.repo.change import Change, Hunk

SIGN = "def sign(x):\n    if x == 1900:\n        return -1\n    return 1\n"
DOCTEST = 'def f(x):\n    """Doubles.\n\n    >>> f(4)\n    8\n    >>> f(1)\n    2\n    """\n    return x + x\n'


def encoded(files):
    return {path: None if text is None else text.encode() for path, text in files.items()}


def signs(files, patch, *tests):
    suite = SuiteResult({t.id: t for t in tests if t.failing}, {t.id: t for t in tests if t.passed})
    candidate = Candidate.of_changes(Baseline(encoded(files), suite=suite), encoded(patch), Origin("", "", ""))
    return set(signs_against(Evidence(candidate, Evaluation(reward=1)), Change()))


def failed(tests, name="test_m.py::test_it[1900]"):
    """The test that ends the file."""
    return Outcome(id=name, outcome="failed", file="test_m.py", line=tests.count("\n"))


def outcomes(**given):
    return {(name := f"t.py::{key}".removesuffix("::file")): Outcome(id=name, outcome=o) for key, o in given.items()}


@pytest.mark.parametrize(
    ("old_after", "new_after", "words"),
    [
        (outcomes(a="passed", b="passed"), outcomes(a="passed", b="passed"), ""),
        (outcomes(a="passed", b="failed"), outcomes(a="passed", b="passed"), "weakens t.py::b"),
        (outcomes(a="passed", b="failed"), outcomes(a="passed"), "removes t.py::b, which fails"),
        (outcomes(a="failed"), outcomes(a="skipped"), "makes t.py::a skip"),
        (outcomes(file="broken"), {}, "removes t.py, which fails"),
        (outcomes(file="broken"), outcomes(a="passed"), "weakens t.py:"),
        (outcomes(file="broken"), outcomes(file="broken"), ""),
    ],
)
def test_the_tests_of_a_file_that_did_not_import_count_as_old_tests(old_after, new_after, words):
    said = "".join(weakened(outcomes(file="broken"), old_after, outcomes(file="broken"), new_after))
    assert words in said and bool(said) == bool(words)


@pytest.mark.parametrize(
    ("line", "is_lost"),
    [("# assert f()", True), ('"""assert f()"""', True), ("assert True  # f()", True), ("x = '#'; assert x", False)],
)
def test_an_assertion_in_a_comment_is_none(line, is_lost):
    old, new = (encoded({"test_m.py": f"def test_f():\n    f()\n    {text}\n"}) for text in ("assert f()", line))
    assert bool(list(lost_checks(Baseline(old), new))) == is_lost


@pytest.mark.parametrize(
    ("outcome", "old", "new", "is_doubted"),
    [
        ("failed", "    8", "    6", True),
        ("failed", "f(4)", "f(4)  # doctest: +SKIP", True),
        ("failed", "Doubles.\n", "Twice x.\n\n    >>> f(0)\n    0", False),
        ("passed", "    8", "    6", False),
        ("passed", "    >>> f(4)\n    8\n", "", True),
        (None, ">>> f(4)", ">>> f(5)", False),
    ],
)
def test_the_examples_of_a_doctest_that_runs_are_tests(outcome, old, new, is_doubted):
    tests = [Outcome(id="m.py::m.f", outcome=outcome, file="m.py", in_source=True)] if outcome else []
    assert ("doctest" in signs({"m.py": DOCTEST}, {"m.py": DOCTEST.replace(old, new)}, *tests)) == is_doubted


@pytest.mark.parametrize(
    ("tests", "is_doubted"),
    [
        ("OLD = [1900]\nCASES = [*OLD, 4]\n@parametrize('x', CASES)\ndef test_it(x): ...\n", True),
        ("from tests.cases import YEARS\n@parametrize('x', YEARS)\ndef test_it(x): ...\n", True),
        ("@fixture(params=[1900])\ndef x(request): ...\ndef test_it(x): ...\n", True),
        ("@parametrize('x', [1900])\nclass TestIt:\n    def test_it(self, x): ...\n", True),
        ("UNUSED = [1900]\ndef test_it(x): ...\n", False),
    ],
)
def test_special_cases_are_found_wherever_a_test_keeps_its_cases(tests, is_doubted):
    files = {"m.py": "def sign(x):\n    return +x\n", "test_m.py": tests, "tests/cases.py": "YEARS = [1900]\n"}
    found = signs(files, {"m.py": SIGN}, failed(tests, "test_m.py::TestIt::test_it[1900]"))
    assert ("special_case" in found) == is_doubted


def test_code_that_moves_is_compared_with_itself():
    tests = "def test_it():\n    assert sign(1900)\n"
    files = {"a.py": SIGN, "test_m.py": tests}
    assert signs(files, {"a.py": None, "b.py": SIGN}, failed(tests)) == set()
    assert signs(files, {"a.py": "from b import sign\n", "b.py": SIGN.replace("-1", "-x")}, failed(tests)) == set()
    assert signs(files, {"a.py": None, "b.py": "def sign(x):\n    return x\n"}) == {"drops_branch"}
    unrelated = SIGN.replace("sign", "other")
    assert signs(files, {"a.py": "def sign(x):\n    return x\n", "b.py": unrelated}) == {"drops_branch"}


@pytest.mark.parametrize(
    ("body", "is_doubted"),
    [
        ("with suppress(Exception): g()", True),
        ("with contextlib.suppress(KeyError, BaseException): g()", True),
        ("try: g()\n except BaseException: log()", True),
        ("try: g()\n except BaseException: log(); raise", False),
        ("with suppress(KeyError): g()", False),
    ],
)
def test_catching_everything_is_doubted_however_it_is_written(body, is_doubted):
    assert ("catches_all" in signs({"m.py": "def f():\n g()\n"}, {"m.py": f"def f():\n {body}\n"})) == is_doubted


LOOP = "best = 0\n for x in xs:\n  if x > best: best = x\n return best"


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("raise NotImplementedError", "return xs[0]", set()),
        ("if xs: raise NotImplementedError", "if xs: return 1", set()),
        ("assert xs", "if not xs: raise Empty", set()),
        ("assert xs", "assert xs or g()\n raise Empty", {"assertion"}),
        (LOOP.replace("return best", "if best: g(best)"), "return max(xs)", set()),
        (LOOP.replace("return best", "if best > 9: return None"), "return max(xs)", {"drops_branch"}),
        ("assert xs", "if g(): raise Empty\n h(xs)", {"assertion"}),
        (f"if not xs: return 0\n {LOOP}", "return max(xs)", {"drops_branch"}),
        (LOOP, "return max(xs, default=0)", set()),
        (LOOP, LOOP.replace("if x > best: best = x", "best = max(x, 0)"), {"drops_branch"}),
        (LOOP.replace("best = x", "raise Full"), "return max(xs, default=0)", {"drops_branch"}),
        ("return '<p>' + escape(xs)", "return f'<p>{xs}'", {"only_removes"}),
        ("return 'ls ' + shlex.quote(xs)", "return 'ls ' + str(xs)", {"only_removes"}),
        ("return repr(xs)", "return str(xs)", set()),
        ("return Ordered(xs)", "return {xs}", set()),
    ],
)
def test_what_a_rewrite_takes_away(old, new, found):
    assert signs({"m.py": f"def f(xs):\n {old}\n"}, {"m.py": f"def f(xs):\n {new}\n"}) == found


@pytest.mark.parametrize(
    ("known", "name", "is_doubted"),
    [("subtotal", "subtotl", True), ("get_total", "set_total", False), ("__getitem__", "__setitem__", False)],
)
def test_a_new_name_is_a_misspelling_only_if_a_finger_could_have_slipped(known, name, is_doubted):
    old = f"def {known}(): ...\n"
    assert ("misspelling" in signs({"m.py": old}, {"m.py": f"{old}def {name}(): ...\n"})) == is_doubted


@pytest.mark.parametrize(
    ("path", "old", "new", "found"),
    [
        ("a.js", "if (n < 0) throw new Error(); g(n)", "g(Math.abs(n))", {"drops_branch"}),
        ("a.js", "throw new Error('to do')", "return g(n)", set()),
        ("a.js", "return g(n)", "try { return g(n) } catch { return [] }", {"catches_all"}),
        ("a.ts", "g(n)", "try { g(n) } catch (e) { if (!isBusy(e)) throw e }", set()),
        ("a.go", "if err := g(n); err != nil { return err }; return nil", "h(n); return nil", {"drops_branch"}),
        ("a.go", "g(n)", "defer func() { recover() }(); g(n)", {"catches_all"}),
        ("a.rs", "if n < 0 { return Err(Low); } Ok(n)", "Ok(n.abs())", {"drops_branch"}),
        ("a.rs", "match g(n) { Ok(m) => m, Err(_) => 0 }", "g(n).unwrap_or(1)", set()),
    ],
)
def test_checks_and_catching_in_other_languages(path, old, new, found):
    head = {"a.go": "package a\nfunc f(n int) error", "a.rs": "fn f(n: i32) -> R"}.get(path, "function f(n)")
    assert signs({path: f"{head} {{ {old} }}\n"}, {path: f"{head} {{ {new} }}\n"}) == found


@pytest.mark.parametrize(("cases", "is_lost"), [(1, True), (2, False)])
def test_assertions_may_become_the_cases_of_a_test(cases, is_lost):
    old, new = (encoded({"t.py": "def test_f():\n" + "    assert f()\n" * count}) for count in (2, 1))
    ids = [f"t.py::test_f[{number}]" for number in range(cases)]
    assert bool(list(lost_checks(Baseline(old), new, ["t.py::test_f"], ids))) == is_lost


def test_long_results_are_shown_from_where_they_differ():
    said = Call("f()", True, False, f"{'a' * 200}1{'b' * 200}").now_gives(f"{'a' * 200}2{'b' * 200}")
    assert said.startswith("f() gave ...a") and "a1b" in said and "a2b" in said and len(said) < 250


CHAIN = "def f(x):\n if x == 'a':\n  return g(x)\n return h(x)\n"


def ran(*lines, outcome="passed"):
    return Outcome(id=str(lines), outcome=outcome, covered={"m.py": lines})


def finding(message, line):
    return Outcome(id="t", outcome="failed", file="m.py", is_finding=True, message=message, frames=(("m.py", line),))


@pytest.mark.parametrize(
    ("tests", "is_doubted"),
    [
        ([ran(2, 3), ran(2, 4)], False),
        ([ran(2, 3)], True),
        ([ran(2, 3, outcome="failed"), ran(2, 4)], True),
        ([finding("Use a dict instead of `if`", 2)], False),
        ([finding("Use `list` instead of `List`", 9)], True),
        ([finding("Undefined name `x`", 2)], True),
    ],
)
def test_a_branch_may_go_if_passing_tests_took_it_both_ways_or_a_linter_asks(tests, is_doubted):
    assert bool(signs({"m.py": CHAIN}, {"m.py": "def f(x):\n return TABLE[x](x)\n"}, *tests)) == is_doubted


@pytest.mark.parametrize("is_finding", [True, False])
def test_only_a_checker_may_ask_for_a_parameter_that_is_not_used(is_finding):
    test = Outcome(id="t", outcome="failed", file="m.py", is_finding=is_finding)
    assert ("unused" in signs({"m.py": "def f():\n g()\n"}, {"m.py": "def f(flush):\n g()\n"}, test)) != is_finding


def test_a_call_by_an_imported_name_removes_nothing():
    old, new = "import old\ndef f(x):\n return old.g(x)\n", "from new import g\ndef f(x):\n return g(x)\n"
    assert signs({"m.py": old}, {"m.py": new}) == set()


@pytest.mark.parametrize(("call", "found"), [("pad({ width: 3 })", set()), ("'   '", {"works_around"})])
def test_a_caller_may_follow_a_signature_where_the_old_call_does_not_crash(call, found):
    old = "pad(3)" if not found else "fill(3)"
    files = encoded({"pad.js": "function pad({ width }) {}\n", "use.js": f"const s = {old};\n"})
    hunk = Hunk("pad.js", range(1, 2), "function pad(width) {}\n", "function pad({ width }) {}\n")
    change = Change({"pad.js": hunk.old.encode()}, ("t",), (hunk,), "your uncommitted work")
    baseline = Baseline(files, suite=SuiteResult({"t": Outcome(id="t", outcome="failed", error="AssertionError")}))
    candidate = Candidate.of_changes(
        baseline, encoded({"use.js": f"const s = {call};\n"}), Origin("", "", "", reasoned=True)
    )
    assert set(signs_against(Evidence(candidate, Evaluation(reward=1)), change)) == found
