import json

import pytest

from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID
from fleet_agent.runners.chain import Chain
from fleet_agent.runners.output import Output
from fleet_agent.runners.registry import plan_for
from fleet_agent.runners.results import command_outcomes
from tests.runners.conftest import need, with_node_tools

IS_TWO = 'require("node:test")("is two", () => require("node:assert").equal(require("../m").%s, 2));\n'
NODE = {"m.js": "exports.x = 1;\nexports.y = 1;\n", "test/x.js": IS_TWO % "x", "test/y.js": IS_TWO % "y"}
X, Y = "test/x.js::is two", "test/y.js::is two"
FINDING = "a.py::F821 Undefined name `nope`"


def test_every_step_runs_so_no_fix_is_blamed_for_a_later_failure(repo, opened):
    scripts = {
        "test": "npm run unit && eslint 'src/**' --max-warnings 0 && npm run e2e",
        "unit": "node --test test/x.js",
        "e2e": "node --test test/y.js",
    }
    files = {
        "package.json": json.dumps({"scripts": scripts}),
        "eslint.config.mjs": 'export default [{ rules: { "no-undef": "error", "prefer-const": "warn" } }];',
        "src/a.js": "export const a = nope;\n",
        "src/b.js": "let b = 1;\nexport { b };\n",
    }
    project = opened(with_node_tools(repo(NODE | files)))
    first, error, warning, last = project.failing
    assert (first, last) == (X, Y) and "prefer-const" in warning
    for name, edit in [(X, ("m.js", "1", "2")), (error, ("src/a.js", "nope", "1"))]:
        patched = project.judge(*edit)
        assert (patched.fixed, patched.broken) == ((name,), ())
    assert "silences" in project.judge("src/a.js", "nope;", "nope; // eslint-disable-line").failure


def test_a_runner_that_starts_twice_keeps_both_reports(repo, opened):
    need("node")
    assert list(opened(repo(NODE), command="node --test test/x.js; node --test test/y.js").failing) == [X, Y]


def test_findings_and_tests_are_fixed_apart_though_one_finding_is_in_a_test(repo, opened):
    tests = "import os\nfrom a import f\nclass TestF:\n  def test_it(self): assert f([]) == 0\n"
    files = {"a.py": "def f(items):\n    return items[0]\n\n\nB = nope if f is None else 0\n", "test_a.py": tests}
    project = opened(repo(files), command="ruff format --check . && ruff check --select F . && python -m pytest -qx")
    unformatted, undefined, unused, test = project.failing.values()
    assert (unformatted.file, unused.file, test.id) == ("test_a.py", "test_a.py", "test_a.py::TestF::test_it")
    assert (test.error, test.frames) == ("IndexError", (("test_a.py", 4), ("a.py", 2)))
    fixed = project.judge("a.py", "nope", "1")
    assert (fixed.fixed, fixed.broken, fixed.clears, fixed.failed_test) == ((undefined.id,), (), True, test.id)
    right = project.judge("a.py", "items[0]", "sum(items)")
    assert (right.fixed, right.clears) == ((test.id,), True)


def test_an_unknown_step_that_fails_stops_the_rest_as_a_build_does(repo, opened):
    need("node")
    files = NODE | {"build.js": "throw new Error('not yet');\n"}
    project = opened(repo(files), command="node build.js && node --test test/x.js")
    assert {name: test.frames for name, test in project.failing.items()} == {BUILD_ID: (("build.js", 1),)}
    built = project.judge("build.js", "throw ", "")
    assert (built.fixed, built.broken, built.failed_test) == ((BUILD_ID,), (), X)


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("cd web && eslint 'a&&b' \"$(ls)\" 2>&1 && jest | cat", 3),
        ("sh -c 'eslint . && jest'", 0),
        ("(cd web && jest)", 0),
        ("eslint . && jest || true", 0),
        ("eslint . & jest", 0),
        ("jest # && eslint .", 0),
    ],
)
def test_only_a_plain_chain_is_taken_apart(command, steps):
    runner = plan_for(command, {}).runner
    assert (len(runner.steps) if isinstance(runner, Chain) else 0) == steps


def test_own_fixes_run_no_tests():
    assert plan_for("cd web && eslint . && jest", {}).fix_script == "cd web ; eslint --fix ."


@pytest.mark.parametrize(
    ("codes", "code", "passed"),
    [
        ((0, 0), 0, {FINDING, COMMAND_ID}),
        ((0, 1), 1, {FINDING}),  # the other tests fail
        ((2, 1), 2, set()),  # the linter has crashed
        ((0,), None, set()),  # time has run out
        ((0, 0), 1, set()),  # the lines came from the tested code
    ],
)
def test_a_finding_passes_only_if_its_linter_ran_to_its_end(codes, code, passed):
    runner = plan_for("ruff check . && mocha", {}).runner
    printed = "".join(f"\n(step ended with code {one})\n" for one in codes)
    outcomes = command_outcomes(runner, Output(printed, code, ["next step"] * 2), [FINDING])
    assert {name for name, outcome in outcomes.items() if outcome.passed} == passed
