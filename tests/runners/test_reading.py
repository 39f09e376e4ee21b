import json

import pytest

from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID
from fleet_agent.runners.findings import KNOWN_FORMATS, parse_findings
from fleet_agent.runners.node import javascript_outcome
from fleet_agent.runners.output import Output
from fleet_agent.runners.registry import RUNNERS, plan_for
from fleet_agent.runners.results import command_outcomes

CARGO = """
     Running unittests src/lib.rs (target/debug/deps/c-0123456789abcdef)
test tests::bad ... FAILED

failures:

---- tests::bad stdout ----
"""
BLOCKED = "a.py:1: error: No parent module  [misc]\nFound 1 error in 1 file (errors prevented further checking)\n"


WORKSPACE = """\
{"reason":"compiler-artifact","manifest_path":"/copy/a/Cargo.toml","executable":"/cache/api-000000000000000a"}
{"reason":"compiler-artifact","manifest_path":"/copy/b/Cargo.toml","executable":"/cache/api-000000000000000b"}
     Running tests/api.rs (/cache/api-000000000000000a)

running 2 tests
test works ... FAILED to connect, so trying again
ok
INFO donetest waits ... ignored

test result: ok. 1 passed; 0 failed; 1 ignored

     Running tests/api.rs (/cache/api-000000000000000b)

running 1 test
test works ... INFO padded
FAILED

failures:

---- works stdout ----
thread 'works' panicked at b/src/lib.rs:2:5:
too narrow
   3: api::works
             at ./tests/api.rs:3:5

failures:
    works

test result: FAILED. 0 passed; 1 failed

   Doc-tests b

running 1 test
test b/src/lib.rs - pad (line 4) ... FAILED

failures:

failures:
    b/src/lib.rs - pad (line 4)

test result: FAILED. 0 passed; 1 failed


running 1 test
test b/src/lib.rs - pad (line 8) - compile fail ... ok

test result: ok. 1 passed; 0 failed
"""
PROJECTS = """\
 FAIL  |web| src/a.test.js > db
RangeError: no rows
 ❯ open src/a.js:2:9

⎯⎯⎯[1/2]⎯

 FAIL   api  src/a.test.js > adds
AssertionError: expected 1 to be 2

- Expected
+ Received
 ❯ src/a.test.js:3:5
      3| expect(one()).toBe(2);

⎯⎯⎯[2/2]⎯
"""  # noqa: RUF001


def failing(command, printed, files):
    outcomes = command_outcomes(plan_for(command, {}).runner, Output(printed, 1, files=files), ())
    return {name: outcome for name, outcome in outcomes.items() if outcome.failing}


@pytest.mark.parametrize(
    ("command", "printed", "name"),
    [
        ("mypy .", BLOCKED, BUILD_ID),
        ("go vet ./...", "# shop\nvet: ./a.go:3:2: missing return\n", BUILD_ID),
        ("go vet ./...", "# shop\n./a.go:3:2: undefined: x\n", BUILD_ID),
        ("go vet ./...", "# shop\n./a.go:3:2: unreachable code\n", "a.go::unreachable code"),
        ("black --check .", "would reformat a.py\n", "a.py::unformatted: File would be reformatted"),
        (
            "prettier --check .",
            "[warn] a.go\n[warn] Code style issues found.\n",
            "a.go::unformatted: File would be reformatted",
        ),
        ("ruff check .; pytest", "a.py:5: \na.py:4: in f\na.py:2: AssertionError\n", COMMAND_ID),
    ],
)
def test_what_a_line_counts_as(command, printed, name):
    assert list(failing(command, printed, {"a.py": b"", "a.go": b""})) == [name]


def test_cargo_is_read_across_crates_garbled_lines_and_two_runs_of_doc_tests():
    files = {f"{crate}/{path}": b"#[test]\nfn works() {}" for crate in "ab" for path in ("src/lib.rs", "tests/api.rs")}
    read = {o.id: o for o in plan_for("cargo test", {}).runner.read(Output(WORKSPACE, 101, (), "/copy", files))}
    assert {name: test.outcome for name, test in read.items()} == {
        "a/api::works": "passed",
        "a/api::waits": "skipped",
        "b/api::works": "failed",
        "b::b/src/lib.rs pad (example 1)": "failed",
        "b::b/src/lib.rs pad (example 2)": "passed",
    }
    assert read["b/api::works"].frames == (("b/tests/api.rs", 3), ("b/src/lib.rs", 2))


def test_vitest_keeps_the_error_of_a_hook_and_the_difference_in_each_project():
    def suite(project, title, status):
        test = {"ancestorTitles": [], "title": title, "status": status, "failureMessages": []}
        return {"name": f"/copy/{project}/src/a.test.js", "status": "failed", "message": "", "assertionResults": [test]}

    report = json.dumps({"testResults": [suite("web", "reads", "skipped"), suite("api", "adds", "failed")]})
    files = {f"{project}/src/{name}": b"" for project in ("web", "api") for name in ("a.js", "a.test.js")}
    _, hook, test = plan_for("vitest", {}).runner.read(Output(PROJECTS, 1, [report], "/copy", files))
    assert (hook.outcome, hook.error, hook.frames[-1]) == ("broken", "RangeError", ("web/src/a.js", 2))
    assert "+ Received" in test.message and test.frames == (("api/src/a.test.js", 3),)


def test_pyright_keeps_the_lines_that_it_indents_with_no_break_spaces():
    printed = '  a.py:2:12 - error: Type "str" is wrong\n  \xa0\xa0"str" is not "int" (reportReturnType)\n1 error\n'
    (finding,) = failing("pyright", printed, {"a.py": b""}).values()
    assert finding.message.endswith("(reportReturnType)")


def test_a_rust_test_is_found_after_many_cases():
    cases = '#[case("#ff0001", 1)]\n' * 200
    code = f"#[rstest]\n{cases}fn parses() {{}}\n#[test] fn good() {{}}\n#[test]\n\n#[should_panic]\nfn bad() {{}}\n"
    (test,) = failing("cargo test", CARGO, {"src/lib.rs": code.encode()}).values()
    assert (test.file, test.line) == ("src/lib.rs", 204)


@pytest.mark.parametrize("noise", ["x" * 100_000 + "\n", "\n" * 100_000], ids=["a long line", "blank lines"])
def test_a_failure_is_found_in_long_output(noise):
    event = json.dumps({"Action": "fail", "Package": "p", "Test": "T", "Output": noise})
    output = Output(CARGO + noise + event, 1)
    for runner in RUNNERS:
        assert any(outcome.failing for outcome in command_outcomes(runner, output, ()).values())
        assert not runner.lacks(output)
    assert [name.rpartition("::")[2] for name in failing("cargo test", output.printed, {})] == ["bad"]
    assert javascript_outcome(output, "t", "failed", "", noise).failing


def test_a_note_on_the_settings_of_mypy_is_no_part_of_a_finding():
    printed = "a.py:1: error: Wrong\na.py:1: note: Try this\npyproject.toml: note: unused section(s)\n"
    [found] = parse_findings(Output(printed, files={"a.py": b"x = 1\n"}), KNOWN_FORMATS)
    assert found.more.strip() == "a.py:1: note: Try this"


def test_the_end_of_a_long_output_starts_with_a_whole_line():
    assert set(Output("a whole line.\n" * 1000).tail.splitlines()) == {"a whole line."}
    assert len(Output("x" * 9000 + "\n").tail) > 1000
