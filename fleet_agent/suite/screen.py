"""Screening: rejecting candidates in milliseconds each. A screen never accepts: what passes is scored from files."""

import ast
from collections.abc import Sequence
from dataclasses import replace

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Edit
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.diagnosis.failures import summary
from fleet_agent.languages.python import syntax
from fleet_agent.sandbox.protocol import Job, Region, Sandbox, Screened, Screening
from fleet_agent.suite.jobs import Jobs, passes, under
from fleet_agent.suite.regions import regions_of
from fleet_agent.suite.score import FURTHER, closeness, is_telling, progress, reaching_tests

_TESTS, _GUARDS = 40, 150  # the most that a screen runs
_MIN_SPIN, _SLOWDOWN = 0.3, 5
_CLOSER = 0.1  # gain for making the two sides of a failed `==` wholly alike
_A_GUARD = ("a passing test",)  # which one a screen meets first depends on what it has seen before


def can_swap(candidate: Candidate, suite: SuiteResult, jobs: Jobs) -> bool:
    """Return whether the candidate's effect on its tests shows without importing the project again."""
    tests = [suite.failing[name] for name in candidate.origin.targets]
    if jobs.plain.command or any(test.outcome == "broken" for test in tests) or regions_of(candidate) is None:
        return False
    # A function that the tests never ran can matter only through what it did at import, as a decorator does.
    return any(_runs_in(tests, candidate.baseline, edit.path, edit.start) for edit in candidate.edits)


def is_screened_by_swapping(candidate: Candidate, suite: SuiteResult, jobs: Jobs) -> bool:
    """Return whether it can be swapped in, and a fork would show what a new process does."""
    if suite.has_threads or not can_swap(candidate, suite, jobs):
        return False
    return not any(_ran_at_import(candidate.baseline, edit) for edit in candidate.edits)


def _ran_at_import(baseline: Baseline, edit: Edit) -> bool:
    """Return whether the innermost function around the edit did. A module may have kept the old code's result."""
    source = baseline.source(edit.path)
    first, last = source.line_at(edit.start), source.line_at(edit.end)
    found = syntax.function_at(source.tree, first) if source.tree else None
    if found is None or not baseline.suite.import_calls:
        return False
    functions = (node for node in ast.walk(found[1]) if isinstance(node, syntax.Function))
    around = [node for node in functions if node.body[0].lineno <= first and last <= syntax.last_line(node)]
    innermost = max(around, key=syntax.first_line, default=found[1])
    return (edit.path, syntax.first_line(innermost)) in baseline.suite.import_calls


def by_swapping(
    candidates: Sequence[Candidate], suite: SuiteResult, jobs: Jobs, sandbox: Sandbox
) -> list[Evaluation | None]:
    """Screen candidates that share their targets. None stands for one that has to be screened from files."""
    patches = [regions_of(candidate) or [] for candidate in candidates]
    job = screening_job(candidates, suite, jobs)
    assert job.screening is not None
    tests = job.screening.tests
    control, *results = run_patches(job, [[], *patches], sandbox)
    before = suite.failing[tests[0]]
    # The unpatched code must fail in a fork as it did from files, or the fork says nothing about any patch.
    if not control.failure or control.passed or _kind(control.failure) != _kind(before):
        return [None] * len(candidates)
    known = {**suite.failing, tests[0]: control.failure}
    return [_evaluation(result, tests, known) if result.swapped else None for result in results]


def from_files(candidate: Candidate, suite: SuiteResult, jobs: Jobs, sandbox: Sandbox) -> Evaluation:
    tests = candidate.origin.targets[:_TESTS]
    report = sandbox.run(jobs.some(suite, candidate.changes, tests, tests[:1]))
    count = next((n for n, name in enumerate(tests) if not passes(name, report)), len(tests))
    if count == len(tests):
        return _evaluation(Screened(passed=count), tests, dict(suite.failing))
    failure = report.outcomes.get(tests[count])
    if failure is None and any(under(name, tests[count]) for name in report.collected):  # a broken file now imports
        return Evaluation(reward=0.0, gain=(count + FURTHER) / len(tests), on_track=True, screened=True)
    failure = failure or next((o for o in report.outcomes.values() if o.failing), Outcome(id="", outcome="broken"))
    return _evaluation(Screened(passed=count, failure=failure), tests, dict(suite.failing))


def screening_job(candidates: Sequence[Candidate], suite: SuiteResult, jobs: Jobs) -> Job:
    """Return a job with no patches yet. All but its `screening` is the same for every site, so collection is shared."""
    baseline, tests = candidates[0].baseline, candidates[0].origin.targets[:_TESTS]
    files = suite.files_of((*suite.failing, *suite.earlier, *suite.sentinels))
    reaching = set().union(*(reaching_tests(c, suite) for c in {functions_of(c): c for c in candidates}.values()))
    near = [name for name, o in suite.passing.items() if name in reaching and (not files or o.file in files)]
    guards = tuple(dict.fromkeys([*suite.sentinels, *near]))[:_GUARDS]
    earlier = tuple(name for name in suite.earlier if name not in tests)
    limits = jobs.limits(suite, (*earlier, *tests, *guards))
    ran = [suite.failing.get(name) or suite.passing[name] for name in limits]
    longest = max((o.seconds + o.fixture_seconds for o in ran if o.outcome != "timeout"), default=0.0)
    lines = {o.id: o.own_line for o in map(suite.failing.__getitem__, tests) if o.own_line and is_telling(o)}
    job = replace(jobs.whole(suite, baseline.changes), files=files, limits={})
    alone = bool(earlier) or suite.failing[tests[0]].outcome == "timeout"
    spin, stops_at = max(_MIN_SPIN, _SLOWDOWN * longest), suite.failing[tests[0]].own_line
    return replace(job, screening=Screening((), tests, guards, earlier, lines, limits, spin, stops_at, alone))


def run_patches(job: Job, patches: Sequence[Sequence[Region]], sandbox: Sandbox) -> list[Screened]:
    """Return a result for each patch. One that takes the whole job down has failed, and the rest start again."""
    assert job.screening is not None
    results: list[Screened] = []
    screening = job.screening
    while len(results) < len(patches):
        left = patches[len(results) :]
        report = sandbox.run(replace(job, screening=replace(screening, patches=left)))
        results += report.screened[: len(left)]
        if len(results) < len(patches) and not screening.alone:  # any patch in a shared fork may be the one
            screening = replace(screening, alone=True)
            continue
        if not results:  # it cannot even collect
            return [Screened(swapped=False)] * len(patches)
        if len(results) < len(patches):
            results.append(Screened(failure=Outcome(id="", outcome="timeout", message="the test process ended")))
    return results


def _evaluation(result: Screened, tests: Sequence[str], known: dict[str, Outcome]) -> Evaluation:
    failure, step, changed = result.failure, 0.0, True
    if failure and result.passed < len(tests):
        before = known[tests[result.passed]]
        step = progress(before, failure) if failure.id else -FURTHER
        changed = bool(result.passed) or (summary(failure), failure.compared) != (summary(before), before.compared)
        if not step and failure.compared and before.compared:
            step = _CLOSER * (closeness(failure) - closeness(before))
    return Evaluation(
        reward=result.passed / len(tests),
        gain=0.0 if result.broken else (result.passed + step) / len(tests),
        passed=result.passed,
        total=len(tests),
        broken=_A_GUARD if result.broken else (),
        clears=result.passed == len(tests) and not result.broken,
        on_track=not result.broken and (result.passed > 0 or step >= FURTHER),
        changed=changed,
        failure=summary(failure)[:200] if failure else "",
        screened=True,
    )


def _kind(outcome: Outcome) -> object:
    return "timeout" if outcome.outcome == "timeout" else (outcome.error, outcome.own_line)


def functions_of(candidate: Candidate) -> frozenset[object]:
    """Return something that is equal for candidates which edit the same functions."""
    places = [(candidate.baseline.source(edit.path), edit.start) for edit in candidate.edits]
    found = (source.tree and syntax.function_at(source.tree, source.line_at(at)) for source, at in places)
    return frozenset(filter(None, found))


def _runs_in(tests: Sequence[Outcome], baseline: Baseline, path: str, offset: int) -> bool:
    """Return whether the tests run the innermost function at the offset."""
    source = baseline.source(path)
    line = source.line_at(offset)
    found = syntax.function_at(source.tree, line) if source.tree else None
    if found is None:
        return False
    own = syntax.own_lines(found[1], line)
    return any(not own.isdisjoint(test.covered.get(path, ())) for test in tests)
