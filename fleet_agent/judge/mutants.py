"""Mutation testing: small changes to a patch that behave differently and still pass the tests."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Edit, Origin
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.core.source import Source
from fleet_agent.judge.behaviour import first_differences
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.judge.coverage import Coverage
from fleet_agent.languages.python import syntax
from fleet_agent.repo.change import hunks_between, replacements
from fleet_agent.runs.messages import counted
from fleet_agent.sandbox.protocol import Sandbox, Screening
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.regions import regions_of, regions_to_probe
from fleet_agent.suite.screen import run_patches

_EFFORT, _MIN_EFFORT = 3.0, 0.15  # nominal seconds for all the mutants, and for one whose tests are quick
_SHOWN = 3
_CONSTANTS = ("True", "False")
_NEIGHBOURS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">", "+": "-", "-": "+", "*": "+", "/": "//", "//": "/"}
_NEIGHBOURS |= {"and": "or", "or": "and", "min": "max", "max": "min", "any": "all", "all": "any"}


@dataclass(frozen=True)
class Mutant:
    """One that passes the tests. Its candidate's baseline has the patch."""

    candidate: Candidate
    difference: str
    tests_tried: int | None = None  # if they are only some of those that run the code

    @property
    def drops_condition(self) -> bool:
        return self.candidate.edits[0].text in _CONSTANTS

    def __str__(self) -> str:
        edit = self.candidate.edits[0]
        source = self.candidate.baseline.source(edit.path)
        old, new = (" ".join(text.split())[:80] for text in (source.text[edit.start : edit.end], edit.text))
        place = f"{edit.path}:{source.line_at(edit.start)}"
        tests = "The tests" if self.tests_tried is None else f"The {counted(self.tests_tried, 'test')} that we tried"
        return f"{tests} would not notice if `{old}` were `{new}` at {place}: {self.difference}."


def surviving_mutants(
    patch: Candidate, code: ChangedCode, coverage: Coverage, jobs: Jobs, sandbox: Sandbox
) -> list[Mutant] | None:
    """Return the first few that pass the tests which run the changed files, or None if no mutant could be tested."""
    tests = [test for test in coverage.outcomes.values() if test.passed and _runs_any(test, code)]
    before, names = patch.baseline.suite, tuple(test.id for test in tests)
    patched, origin = Baseline(patch.baseline.originals, patch.changes), Origin("mutant", "", "")
    edits = [edit for path in code.new for edit in mutations(code.old[path], code.new[path], coverage.lines_run(path))]
    mutants = {m: regions for edit in edits if (regions := regions_of(m := Candidate(patched, (edit,), origin)))}
    effort = max(_MIN_EFFORT, sum(test.seconds + test.fixture_seconds for test in tests))
    tried = list(mutants)[: int(_EFFORT / effort)]
    if not tried or not tests or before.has_threads or before.earlier:
        return None

    results = SuiteResult(passing=coverage.outcomes, order=before.order, collects_all=before.collects_all)
    screening = Screening((), names, limits=jobs.limits(results, names), alone=True)
    job = replace(jobs.whole(results, patch.changes), files=results.files_of(names), screening=screening)
    control, *screened = run_patches(job, [[], *(mutants[mutant] for mutant in tried)], sandbox)
    if control.passed < len(names) or not any(result.swapped for result in screened):
        return None
    passing = [mutant for mutant, result in zip(tried, screened, strict=True) if result.passed == len(names)]
    if not passing:
        return []
    # It does not count against a guess that it leaves some call as it was.
    original = Candidate.of_changes(patched, {path: old.content for path, old in code.old.items()}, origin)
    undoing = regions_to_probe(original) if patch.origin.is_guess else None
    patches = [*(mutants[mutant] for mutant in passing), *filter(None, [undoing])]
    probe = replace(screening, tests=(), guards=names, patches=patches, probe=True)
    differences = first_differences(sandbox.run(replace(job, screening=probe)).probed, bool(undoing))
    found = []
    for mutant, difference in zip_longest(passing, differences):
        if difference or mutant.edits[0].text in _CONSTANTS:
            why = difference or "none depends on the condition's other side"
            found.append(Mutant(mutant, why, None if coverage.has_all_tests else len(names)))
    return found[:_SHOWN] if found or differences else None


def _runs_any(test: Outcome, code: ChangedCode) -> bool:
    return any(line.number in test.covered.get(line.path, ()) for line in code.written)


def mutations(old: Source, new: Source, lines_run: set[int]) -> Iterator[Edit]:
    """Yield changes to the operators, numbers and conditions that the patch wrote, and that the tests run."""
    written = []
    for hunk in hunks_between(old, new) if new.tree else ():
        offset = new.offset(hunk.lines.start)
        written += [(offset + start, offset + end) for start, end, _ in replacements(hunk.old, hunk.new)]
    nodes = (node for node in ast.walk(new.tree) if isinstance(node, ast.expr)) if new.tree else ()
    for node in sorted((node for node in nodes if node.lineno in lines_run), key=new.start):
        for start, end, text in _alternatives(new, node):
            if any(_overlaps(start, end, span) for span in written):
                whole = new.text[new.start(node) : start] + text + new.text[end : new.end(node)]
                yield Edit(new.path, new.start(node), new.end(node), whole)


def _overlaps(start: int, end: int, span: tuple[int, int]) -> bool:
    """An empty span, where the patch deleted something, also counts at either end."""
    first, last = span
    return start <= first <= end if first == last else first < end and start < last


def _alternatives(source: Source, node: ast.expr) -> Iterator[tuple[int, int, str]]:
    """Yield a range within the expression, and other text for it."""
    start, end = source.start(node), source.end(node)
    operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    if isinstance(node, ast.Compare | ast.BinOp | ast.BoolOp):
        first, last = source.end(operands[0]), source.start(operands[1])
        between = source.text[first:last]
        if (operator := between.strip(" \n()")) in _NEIGHBOURS:
            yield first, last, between.replace(operator, _NEIGHBOURS[operator])
    elif isinstance(node, ast.Call) and source.code(node.func) in _NEIGHBOURS:
        yield start, source.end(node.func), _NEIGHBOURS[source.code(node.func)]
    elif isinstance(node, ast.Constant) and type(node.value) is int:
        yield start, end, str(node.value + 1)
    parent = syntax.parents(source.tree)[node]
    if isinstance(node, ast.Compare) or node is getattr(parent, "test", None):
        yield from ((start, end, constant) for constant in _CONSTANTS)
