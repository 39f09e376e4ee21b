"""Finding what a patch changes in existing tests and their expected data."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.judge.changed_code import NUMBER, STRING, code_lines
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import is_test_or_settings, outline
from fleet_agent.repo.change import hunks_between
from fleet_agent.suite.jobs import under

Outcomes = Mapping[str, Outcome]
Check = tuple[str, ...]  # what an assertion demands
Checks = Mapping[str, Counter[Check]]  # by the id of their test
_EXAMPLE = re.compile(r">>> (.*)((?:\n *(?!>>>)\S.*)*)")  # of a doctest, with its output
_CHECK = re.compile(r"\bassert(?! +(True|1)$)|\braises\(|\bexpect\(|\bt\.(Error|Fatal)")
_DEMAND = re.compile(rf"{STRING}|{NUMBER}|[=!<>]=|[<>]|\b(?:not|is|in|or|None|True|False|approx|assert[A-Z]\w*)\b")


def weakened(runs: Sequence[Outcomes], renamed: Collection[str] = ()) -> Iterator[str]:
    """Compare the old tests and the new, each run before and after the patch's changes to the source.

    A test may be changed to expect something new. Then it passed before, and its new form fails on the old source.
    """
    old_before, old_after, new_before, new_after = runs
    old = _old_tests(old_before, old_after)
    added = {name for name, test in new_after.items() if test.passed} - old.keys()
    gone = {name for name in old.keys() - new_after.keys() if not any(under(other, name) for other in new_after)}
    for name, test in old.items():
        still_fails, shown = name not in old_after or old_after[name].failing, name or "conftest.py"
        is_renamed = name in gone and test.passed and bool(added) and name.partition("[")[0] in renamed
        if is_renamed or (name in new_after and new_after[name].failing):
            continue
        if name in new_after and new_after[name].outcome == "skipped":
            yield f"The patch makes {shown} skip."
        elif name in gone and (still_fails or len(gone) > len(added)):
            yield f"The patch removes {shown}{', which fails with it' * still_fails}."
        elif still_fails and (test.failing or (name in new_before and new_before[name].passed)):
            yield f"The patch weakens {shown}: as it was, that test fails with the patch."


def _old_tests(before: Outcomes, after: Outcomes) -> Outcomes:
    """Return the tests that ran. A file that could not be loaded counts as what it yields with the patch."""
    unloaded = {name for name, test in before.items() if test.outcome == "broken"}
    unloaded |= {name for name, test in before.items() if test.outcome == "skipped" and name == test.file}
    found = {name: test for name, test in after.items() if any(under(name, file) for file in unloaded)}
    found |= {name: test for name, test in before.items() if name not in unloaded}
    return {name: test for name, test in found.items() if test.outcome != "skipped"}


def changed_expectations(candidate: Candidate) -> Iterator[str]:
    """Yield a sentence for each file of doctests or of expected data that the patch does more than add to."""
    baseline = candidate.baseline
    tests = (*baseline.suite.passing.values(), *baseline.suite.failing.values())
    is_failing = {test.file: test.failing for test in tests if test.in_source and not test.is_finding}
    for path in filter(is_failing.__contains__, candidate.paths):
        old, new = baseline.source(path), source_of(path, candidate.changes[path])
        if _examples(old, is_failing[path]) - _examples(new, is_failing[path]):
            yield f"The patch changes or removes an example of the doctests in {path}."
    for test in baseline.suite.failing.values():
        # A file that a test reads is its subject, if the test runs none of the project's code.
        runs_the_project = not all(path == test.file or is_test_or_settings(path) for path in test.covered)
        for path in candidate.paths if runs_the_project else ():
            reader = test.readers.get(path, "")
            hunks = hunks_between(baseline.source(path), source_of(path, candidate.changes[path]))
            if (reader == test.file or is_test_or_settings(reader)) and any(hunk.old for hunk in hunks):
                yield f"The patch changes {path}, which {test.id} reads to compare with."


def lost_checks(baseline: Baseline, tests: Changes, new_before: Outcomes) -> Iterator[str]:
    """Yield a sentence for each test function that loses an assertion, or has one loosened or changed.

    `new_before` has the outcomes of the new tests on the old source. One that fails there may expect something new.
    The assertions of a test that is given parameters count once for each case.
    """
    old, new = _checks_by_test(baseline, tests)
    gone = sum(old.values(), Counter[Check]()) - sum(new.values(), Counter[Check]())
    for name in (name for name in old if name in new and old[name] - new[name] & gone):
        runs = [test for test_id, test in new_before.items() if under(test_id.partition("[")[0], name)]
        lost, gained = old[name] - new[name], new[name] - old[name]
        is_stricter = gained.total() >= lost.total() and all(map(_is_exact, gained)) and not any(map(_is_exact, lost))
        has_new_cases = len(runs) * new[name].total() >= old[name].total() > new[name].total()
        if not (is_stricter or has_new_cases or (gained and any(test.failing for test in runs))):
            yield f"The patch takes an assertion out of {name}, or changes it to one that the old code passes."


def renamed_tests(baseline: Baseline, tests: Changes) -> set[str]:
    """Return the ids of the test functions that are gone, and whose assertions a new function has."""
    old, new = _checks_by_test(baseline, tests)
    added = [checks for name, checks in new.items() if name not in old]
    return {name for name in old.keys() - new.keys() if old[name] and any(old[name] <= other for other in added)}


def _checks_by_test(baseline: Baseline, tests: Changes) -> tuple[Checks, Checks]:
    """Return the assertions before and after the changes."""
    old = dict(found for path in tests for found in _checks(baseline.source(path)))
    return old, dict(found for path, content in tests.items() for found in _checks(source_of(path, content)))


def _checks(source: Source) -> Iterator[tuple[str, Counter[Check]]]:
    """Yield each function's id, and its assertions as their values and operators, which a rename leaves alone."""
    lines = {line.number: line.code for line in code_lines(source)}
    for function in (definition for definition in outline(source) if definition.kind == "function"):
        statements: list[str] = []
        for line in filter(None, map(lines.get, function.lines)):
            bare = re.sub(STRING, "", statements[-1]) if statements else ""
            if bare.count("(") + bare.count("[") > bare.count(")") + bare.count("]") and _CHECK.search(bare):
                statements[-1] += f" {line}"
            else:
                statements.append(line)
        checks = (text.replace("'", '"') for text in statements if _CHECK.search(re.sub(STRING, "", text)))
        yield f"{source.path}::{function.name.replace('.', '::')}", Counter(tuple(_DEMAND.findall(c)) for c in checks)


def _is_exact(check: Check) -> bool:
    return any(part == "==" or "Equal" in part for part in check) and "or" not in check


def _examples(source: Source, is_failing: bool) -> Counter[tuple[str, str]]:
    """Return what must stay in a file's doctests. While they all pass, an output may change but not get vaguer."""
    nodes = ast.walk(source.module)
    texts = [ast.get_docstring(node) for node in nodes if isinstance(node, ast.Module | ast.ClassDef | syntax.Function)]
    examples = _EXAMPLE.findall("\n\n".join(filter(None, texts)))
    return Counter((code, output if is_failing else "..." * output.count("...")) for code, output in examples)
