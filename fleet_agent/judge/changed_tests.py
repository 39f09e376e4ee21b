"""What a patch from elsewhere does to the tests themselves, and which of its lines no test runs."""

import ast
import doctest
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import outline
from fleet_agent.repo.change import hunks_between
from fleet_agent.suite.jobs import under

Outcomes = Mapping[str, Outcome]
_CHECK = re.compile(r"\bassert(?! +(True|1)\s*$)|\braises\(|\bexpect\(|\bt\.(Error|Fatal)", re.M)
_STRING_OR_COMMENT = re.compile(
    r"""^[ \t]*(?P<block>"{3}|'{3})(?s:.*?)(?P=block)"""  # a string that stands alone is a comment too
    r"""|(?P<string>(?P<long>"{3}|'{3})(?s:.*?)(?P=long)|"(\\.|[^"\\\n])*"|'(\\.|[^'\\\n])*')"""
    r"|(#|//).*|/\*(?s:.*?)\*/",
    re.M,
)
_LISTED = 8


def weakened(old_before: Outcomes, old_after: Outcomes, new_before: Outcomes, new_after: Outcomes) -> Iterator[str]:
    """Compare the old tests and the new, each run before and after the patch's changes to the source.

    A test may be changed to expect something new. Then it passed before, and its new form fails on the old source.
    """
    old = _old_tests(old_before, old_after)
    skipped = [name for name, test in new_after.items() if test.outcome == "skipped"]
    added = {name for name, test in new_after.items() if test.passed} - old.keys()
    gone = {name for name in old.keys() - new_after.keys() if not any(under(other, name) for other in new_after)}
    for name, test in old.items():
        still_fails, shown = name not in old_after or old_after[name].failing, name or "conftest.py"
        if name in new_after and new_after[name].failing:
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


def lost_checks(
    baseline: Baseline, tests: Changes, old_ids: Collection[str] = (), new_ids: Collection[str] = ()
) -> Iterator[str]:
    """Yield a sentence for each test function that has fewer assertions than it had, unless its file gains them.

    Those of a test that has newly been given parameters count once for each case.
    """
    for path, content in tests.items():
        old, new = baseline.source(path), source_of(path, content)
        if content is not None and _checks(new.text) < _checks(old.text):
            after = {d.name: _checks(new.between(d.lines[0], d.lines[-1])) for d in outline(new)}
            for found in (found for found in outline(old) if found.kind == "function" and found.name in after):
                name = f"{path}::{found.name.replace('.', '::')}"
                cases = sum(other.startswith(f"{name}[") for other in new_ids) if name in old_ids else 0
                if after[found.name] * max(1, cases) < _checks(old.between(found.lines[0], found.lines[-1])):
                    yield f"The patch takes an assertion out of {path}::{found.name}."


def _checks(code: str) -> int:
    """Count the assertions outside comments."""
    return len(_CHECK.findall(_STRING_OR_COMMENT.sub(lambda found: found["string"] or "", code)))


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


def lines_not_run(candidate: Candidate, outcomes: Outcomes) -> str:
    """Return the changed statements inside functions that no test ran, as `path:line`.

    A trace that was cut short proves nothing, so then none is returned.
    """
    tests = [test for test in outcomes.values() if test.outcome not in ("skipped", "broken")]
    if not any(test.covered for test in tests) or not all(test.trace_is_whole for test in tests):
        return ""
    missed = []
    for path in candidate.paths:
        new = source_of(path, candidate.changes[path])
        changed = {line for hunk in hunks_between(candidate.baseline.source(path), new) for line in hunk.lines}
        ran = {line for test in outcomes.values() for line in test.covered.get(path, ())}
        ran |= {line for test in outcomes.values() for line in test.untraced.get(path, ())}
        for node in ast.walk(new.tree) if new.tree else ():
            if isinstance(node, ast.stmt) and not hasattr(node, "body") and not syntax.is_docstring(node):
                is_inside = new.tree and syntax.function_at(new.tree, node.lineno)
                if is_inside and changed.intersection(lines := syntax.lines_of(node)) and ran.isdisjoint(lines):
                    missed.append((path, node.lineno))
    listed = ", ".join(f"{path}:{line}" for path, line in sorted(missed)[:_LISTED])
    return listed + (f" and {len(missed) - _LISTED} more" if missed[_LISTED:] else "")
