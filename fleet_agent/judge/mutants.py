"""Mutation testing: small changes to a patch that behave differently and still pass the tests."""

import ast
from collections.abc import Iterator, Set
from dataclasses import replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate, Edit, Origin
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.core.source import Source
from fleet_agent.judge.behaviour import probe
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.judge.coverage import Coverage
from fleet_agent.languages.python import syntax
from fleet_agent.repo.change import written_ranges
from fleet_agent.sandbox.protocol import Sandbox, Screening
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.regions import regions_of, regions_to_probe
from fleet_agent.suite.screen import run_patches

_EFFORT, _MIN_EFFORT = 3.0, 0.15  # nominal seconds for all the mutants, and for one whose tests are quick
_SHOWN = 3
_CONSTANTS = ("True", "False")
_NEIGHBOURS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "+": "-", "-": "+", "*": "+", "/": "//", "//": "/"}
_NEIGHBOURS |= {"and": "or", "or": "and", "min": "max", "max": "min", "any": "all", "all": "any"}


def surviving_mutants(
    patch: Candidate, code: ChangedCode, coverage: Coverage, jobs: Jobs, sandbox: Sandbox
) -> dict[str, Changes]:
    """Return a few that pass the tests of the changed lines, by their descriptions."""
    passed = (test for test in coverage.outcomes.values() if test.passed)
    tests = [test for test in passed if any(n.number in test.covered.get(n.path, ()) for n in code.written)]
    before, names = patch.baseline.suite, tuple(test.id for test in tests)
    patched, origin = Baseline(patch.baseline.originals, patch.changes), Origin("mutant", "", "")
    edits = [edit for path in code.new for edit in mutations(code.old[path], code.new[path], coverage.lines_run(path))]
    mutants = {m: regions for edit in edits if (regions := regions_of(m := Candidate(patched, (edit,), origin)))}
    effort = max(_MIN_EFFORT, sum(test.seconds + test.fixture_seconds for test in tests))
    tried = list(mutants)[: int(_EFFORT / effort)]
    if not tried or not tests or before.has_threads or before.earlier:
        return {}

    results = SuiteResult(passing=coverage.outcomes, order=before.order, collects_all=before.collects_all)
    screening = Screening((), names, limits=jobs.limits(results, names), alone=True)
    job = replace(jobs.whole(results, patch.changes), files=results.files_of(names), screening=screening)
    control, *screened = run_patches(job, [[], *(mutants[mutant] for mutant in tried)], sandbox)
    if control.passed < len(names) or not any(result.swapped for result in screened):
        return {}
    passing = [mutant for mutant, result in zip(tried, screened, strict=True) if result.passed == len(names)]
    if not passing:
        return {}
    # It does not count against a guess that it leaves some call as it was, so its undoing is run too.
    undoing = Candidate.of_changes(patched, {path: old.content for path, old in code.old.items()}, origin)
    job = replace(job, screening=replace(screening, tests=(), guards=names))
    own, original, *others = probe(job, [regions_to_probe(undoing) or [], *map(mutants.__getitem__, passing)], sandbox)
    untouched = original.unchanged if original and patch.origin.is_guess else ()
    found: dict[str, Changes] = {}
    for mutant, seen in zip(passing, others, strict=True):
        difference = own.difference(seen, untouched) if own and seen else ""
        if (difference or mutant.edits[0].text in _CONSTANTS) and len(found) < _SHOWN:
            found[_described(mutant, difference, coverage.has_all_tests)] = mutant.changes
    return found


def _described(mutant: Candidate, difference: str, has_all_tests: bool) -> str:
    edit = mutant.edits[0]
    source = mutant.baseline.source(edit.path)
    old, new = (" ".join(text.split())[:80] for text in (source.text[edit.start : edit.end], edit.text))
    tests = "The tests" if has_all_tests else "The tests that we tried"
    why = difference or "none depends on the condition's other side"
    return f"{tests} would not notice if `{old}` were `{new}` at {edit.path}:{source.line_at(edit.start)}: {why}."


def mutations(old: Source, new: Source, lines_run: Set[int]) -> Iterator[Edit]:
    """Yield changes to the operators, numbers and conditions that the patch wrote, and that the tests run."""
    written = written_ranges(old, new)
    for node in sorted((node for node in new.nodes(ast.expr) if node.lineno in lines_run), key=new.start):
        for start, end, text in _alternatives(new, node):
            # An empty range, where the patch deleted something, also counts at either end.
            if any(start <= first <= end if first == last else first < end and start < last for first, last in written):
                yield Edit.replacing(
                    new, node, new.text[new.start(node) : start] + text + new.text[end : new.end(node)]
                )


def _alternatives(source: Source, node: ast.expr) -> Iterator[tuple[int, int, str]]:
    """Yield a range within the expression, and other text for it."""
    start, end = source.start(node), source.end(node)
    operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    if isinstance(node, ast.Compare | ast.BinOp | ast.BoolOp):
        first, last = source.end(operands[0]), source.start(operands[1])
        if (operator := source.text[first:last].strip(" \n()")) in _NEIGHBOURS:
            yield first, last, source.text[first:last].replace(operator, _NEIGHBOURS[operator])
    elif isinstance(node, ast.Call) and source.code(node.func) in _NEIGHBOURS:
        yield start, source.end(node.func), _NEIGHBOURS[source.code(node.func)]
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        yield start, end, str(node.value + 1)
    if isinstance(node, ast.Compare) or node is getattr(syntax.parents(source.tree)[node], "test", None):
        yield from ((start, end, constant) for constant in _CONSTANTS)
