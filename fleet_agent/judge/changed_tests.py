"""Finding what a patch changes in existing tests and their expected data."""

import ast
import doctest
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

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
_CHECK = re.compile(r"\bassert(?! +(True|1)$)|\braises\(|\bexpect\(|\bt\.(Error|Fatal)")
_DEMAND = re.compile(rf"{STRING}|{NUMBER}|[=!<>]=|[<>]|\b(?:not|is|in|or|None|True|False|approx|assert[A-Z]\w*)\b")


def weakened(runs: Sequence[Outcomes], renamed: Collection[str] = ()) -> Iterator[str]:
    """Compare the old tests and the new, each run before and after the patch's changes to the source.

    A test may be changed to expect something new. Then it passed before, and its new form fails on the old source.
    """
    old_before, old_after, new_before, new_after = runs
    old = _old_tests(old_before, old_after)
    skipped = [name for name, test in new_after.items() if test.outcome == "skipped"]
    added = {name for name, test in new_after.items() if test.passed} - old.keys()
    gone = {name for name in old.keys() - new_after.keys() if not any(under(other, name) for other in new_after)}
    for name, test in old.items():
        still_fails, shown = name not in old_after or old_after[name].failing, name or "conftest.py"
        is_renamed = name in gone and test.passed and bool(added) and name.partition("[")[0] in renamed
        if is_renamed or (name in new_after and new_after[name].failing):
            continue
        if name in skipped:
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


def doubts_about_tests(candidate: Candidate, new_before: Outcomes | None = None) -> Iterator[str]:
    """Yield a sentence for each test, doctest or file of expected data that the patch does more than add to."""
    baseline = candidate.baseline
    yield from weakened_doctests(candidate)
    tests = {path: candidate.changes[path] for path in candidate.paths if is_test_or_settings(path)}
    yield from lost_checks(baseline, tests, new_before)
    for test in baseline.suite.failing.values():
        # A file that a test reads is its subject, if the test runs none of the project's code.
        runs_the_project = not all(path == test.file or is_test_or_settings(path) for path in test.covered)
        for path in candidate.paths if runs_the_project else ():
            reader = test.readers.get(path, "")
            hunks = hunks_between(baseline.source(path), source_of(path, candidate.changes[path]))
            if (reader == test.file or is_test_or_settings(reader)) and any(hunk.old for hunk in hunks):
                yield f"The patch changes {path}, which {test.id} reads to compare with."


def lost_checks(baseline: Baseline, tests: Changes, new_before: Outcomes | None = None) -> Iterator[str]:
    """Yield a sentence for each test function that loses an assertion, or has one loosened or changed.

    `new_before` has the outcomes of the new tests on the old source. One that fails there may expect something new.
    The assertions of a test that is given parameters count once for each case.
    """
    for path, content in tests.items():
        old, new = _checks_by_function(baseline.source(path)), _checks_by_function(source_of(path, content))
        gone = sum(old.values(), Counter[Check]()) - sum(new.values(), Counter[Check]())
        for name in (name for name in old if name in new and old[name] - new[name] & gone):
            test_id = f"{path}::{name.replace('.', '::')}"
            runs = [test for id_, test in (new_before or {}).items() if under(test_id, id_.partition("[")[0])]
            lost, gained = old[name] - new[name], new[name] - old[name]
            is_stricter = all(map(_is_exact, gained)) and not any(map(_is_exact, lost))
            has_new_cases = len(runs) > 1 and len(runs) * new[name].total() >= old[name].total() > new[name].total()
            if gained.total() < lost.total() and not has_new_cases:
                yield f"The patch takes an assertion out of {path}::{name}."
            elif not (is_stricter or has_new_cases or any(test.failing for test in runs)):
                yield f"The patch changes an assertion of {path}::{name}, and the old code passes the new one."


def renamed_tests(baseline: Baseline, tests: Changes) -> set[str]:
    """Return the ids of the test functions that are gone, and whose assertions a new test function has."""
    old: dict[tuple[str, str], Counter[Check]] = {}
    new: dict[tuple[str, str], Counter[Check]] = {}
    for path, content in tests.items():
        old |= {(path, name): checks for name, checks in _checks_by_function(baseline.source(path)).items()}
        new |= {(path, name): checks for name, checks in _checks_by_function(source_of(path, content)).items()}
    added = [checks for (path, name), checks in new.items() if (path, name) not in old and "test" in name.lower()]
    gone = (key for key, checks in old.items() if key not in new and checks and any(checks <= other for other in added))
    return {f"{path}::{name.replace('.', '::')}" for path, name in gone}


def _checks_by_function(source: Source) -> dict[str, Counter[Check]]:
    """Return each function's assertions as their values and operators, which a rename leaves alone."""
    found = {}
    lines = code_lines(source)
    numbers = [line.number for line in lines]
    for function in (definition for definition in outline(source) if definition.kind == "function"):
        first, last = bisect_left(numbers, function.lines.start), bisect_left(numbers, function.lines.stop)
        statements: list[str] = []
        for line in lines[first:last]:
            bare = re.sub(STRING, "", statements[-1]) if statements else ""
            if bare.count("(") + bare.count("[") > bare.count(")") + bare.count("]") and _CHECK.search(bare):
                statements[-1] += f" {line.code}"
            else:
                statements.append(line.code)
        checks = (text.replace("'", '"') for text in statements if _CHECK.search(re.sub(STRING, "", text)))
        found[function.name] = Counter(tuple(_DEMAND.findall(text)) for text in checks)
    return found


def _is_exact(check: Check) -> bool:
    return any(part == "==" or "Equal" in part for part in check) and "or" not in check


def weakened_doctests(candidate: Candidate) -> Iterator[str]:
    """Yield a sentence for each doctest that is run, and that loses an example or has one changed.

    One that passed may expect something new, as any test may.
    """
    suite = candidate.baseline.suite
    for path in candidate.paths:
        tests = [o for o in (*suite.failing.values(), *suite.passing.values()) if o.file == path and not o.is_finding]
        old, new = (_examples(s) for s in (candidate.baseline.source(path), source_of(path, candidate.changes[path])))
        for name in old:
            for test in (o for o in tests if o.outcome == "broken" or o.id.endswith((f".{name}", f"::{name}"))):
                was, now = (Counter(_demand(e, test) for e in side.get(name, ())) for side in (old, new))
                if was - now:
                    yield f"The patch changes or removes an example of the doctest {test.id}."


def _demand(example: doctest.Example, test: Outcome) -> tuple[object, ...]:
    """Return what must stay as it is in an example. In one that passed, the output may change but not get vaguer."""
    want = example.want if test.failing else (bool(example.want), example.want.count("..."))
    return example.source, want, *sorted(example.options.items())


def _examples(source: Source) -> dict[str, list[doctest.Example]]:
    """Return the examples of each docstring, by the name of its module, class or function."""
    if source.tree is None or ">>>" not in source.text:
        return {}
    nodes: list[tuple[str, ast.Module | ast.ClassDef | syntax.Function]] = [
        (PurePosixPath(source.path.removesuffix("/__init__.py")).stem, source.tree)
    ]
    for owner, node in syntax.statements(source.tree):
        if isinstance(node, ast.ClassDef | syntax.Function):
            nodes.append((syntax.qualified(owner, node.name), node))
    found: dict[str, list[doctest.Example]] = {}
    for name, holder in nodes:
        with suppress(ValueError):  # doctest cannot read it either
            found.setdefault(name, []).extend(doctest.DocTestParser().get_examples(ast.get_docstring(holder) or ""))
    return found
