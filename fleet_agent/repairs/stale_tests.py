"""Update outdated tests, in case the change that broke them was intended."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate, Edit, Origin
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import syntax
from fleet_agent.repairs.history.renames import finishing_edits, finishing_parts
from fleet_agent.repairs.repair import Repair, RepairGenerator
from fleet_agent.repo.change import Change
from fleet_agent.repo.secret_patterns import MASK
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.jobs import passes
from fleet_agent.suite.suite import Suite

UPDATES_TESTS = "test update"  # the name of its generator
_MAX_ROUNDS = 8  # a test stops at its first stale value, so each round fixes one more
_NO_VALUE = object()
_MISMATCH = re.compile(r"(?:Regex|Expected regex): (.+)\n\s*(?:Input|Actual message): (.+)")


def stale_test_fixes(suite: Suite, baseline: Baseline, change: Change) -> list[RepairGenerator]:
    """Return a generator of the one edit that updates the stale tests, if there is such an edit."""
    changes = {} if baseline.changes else stale_tests(suite, baseline, change)
    edits = Candidate.of_changes(baseline, changes, Origin(UPDATES_TESTS, "", "")).edits
    repair = Repair(0.0, "update what the tests expect", edits, certain=True)
    return [RepairGenerator(UPDATES_TESTS, lambda: [repair], change.regressed)]


def stale_tests(suite: Suite, baseline: Baseline, change: Change) -> Changes:
    """Return changes that update the tests to match the user's change, or {} if none are found."""
    if not change.regressed or suite.jobs.plain.command:
        return {}
    renames = finishing_edits(finishing_parts(baseline, change, suite.modules))
    changes = updated_tests(baseline, change.regressed, renames, lambda c, names: suite.run(baseline.suite, c, names))
    return changes if any(map(suite.workspace.is_protected, changes)) else {}


def updated_tests(
    baseline: Baseline, tests: Sequence[str], renames: Sequence[Edit], run: Callable[[Changes, Sequence[str]], Report]
) -> Changes:
    """Return changes that make the tests pass, using `renames` and new expected values, or {}."""
    edits: Sequence[Edit] = renames
    for _ in range(_MAX_ROUNDS):
        baseline = replace(baseline, changes=Candidate(baseline, tuple(edits), Origin("history", "", "")).changes)
        report = run(baseline.changes, tests)
        if all(passes(name, report) for name in tests):
            return baseline.changes
        found = (_new_expectation(baseline, outcome) for outcome in report.outcomes.values() if outcome.failing)
        edits = list({(edit.path, edit.start): edit for edit in found if edit}.values())
        if not edits:
            break
    return {}


def _new_expectation(baseline: Baseline, test: Outcome) -> Edit | None:
    """Return the edit that replaces the literal that the test expects with the actual value."""
    function, source = failures.find_test_node(baseline, test), baseline.source(test.file)
    if not isinstance(function, syntax.Function):
        return None
    if edit := _new_pattern(source, function, test):
        return edit
    if not test.compared or MASK in "".join(test.compared):
        return None
    left, right = map(_literal_value, test.compared)
    line = next((line for path, line in reversed(test.frames) if path == test.file), 0)
    simple = [node for node in ast.walk(function) if isinstance(node, ast.Assert | ast.Expr)]
    checks: list[ast.AST] = [node for node in simple if line in syntax.lines_of(node)]
    sides = [side for check in checks for side in _compared_values(check)]
    for nodes in (sides, [part for node in function.body for part in _assigned(node)], _expected_parameters(function)):
        for expected, got in ((right, left), (left, right)):
            same = [node for node in nodes if _equal(_literal_value(source.code(node)), expected)]
            if len(same) == 1 and got is not _NO_VALUE:
                return Edit.replacing(source, same[0], _as_literal(got, source, same[0]))
    return None


def _new_pattern(source: Source, function: syntax.Function, test: Outcome) -> Edit | None:
    """Return the edit that makes `pytest.raises` match the message that the code now gives."""
    found = _MISMATCH.search(test.message)
    wanted, got = map(_literal_value, found.groups()) if found and MASK not in found[0] else (None, None)
    patterns = [node.value for node in ast.walk(function) if isinstance(node, ast.keyword) and node.arg == "match"]
    same = [node for node in patterns if _equal(_literal_value(source.code(node)), wanted)]
    if len(same) != 1 or not isinstance(got, str):
        return None
    text = _as_literal(re.escape(got).replace("\\ ", " "), source, same[0])
    return Edit.replacing(source, same[0], text)


def _compared_values(check: ast.AST) -> list[ast.expr]:
    if isinstance(check, ast.Assert) and isinstance(check.test, ast.Compare):
        return [check.test.left, *check.test.comparators]
    return check.value.args[:2] if isinstance(check, ast.Expr) and isinstance(check.value, ast.Call) else []


def _assigned(statement: ast.stmt) -> list[ast.expr]:
    return [statement.value] if isinstance(statement, ast.Assign) else []


def _expected_parameters(function: syntax.Function) -> list[ast.expr]:
    """Return the last value of each of the test's parameter sets, which by custom is the expected one."""
    rows = [
        node for decorator in function.decorator_list for node in ast.walk(decorator) if isinstance(node, ast.Tuple)
    ]
    return [row.elts[-1] for row in rows if row.elts]


def _literal_value(text: str) -> Any:
    with suppress(ValueError, TypeError, SyntaxError, RecursionError):
        value = ast.literal_eval(f"({text})")
        return _NO_VALUE if "Ellipsis" in repr(value) or "..." in text else value  # it was truncated
    return _NO_VALUE


def _equal(one: Any, other: Any) -> bool:
    return one is not _NO_VALUE and type(one) is type(other) and one == other


def _as_literal(value: Any, source: Source, old: ast.expr) -> str:
    """Return the value as a literal, with the kind of quotes that the old one had."""
    text = repr(value)
    return text.replace("'", '"') if '"' in source.code(old) and '"' not in text and "\\'" not in text else text
