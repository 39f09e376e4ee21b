"""Scoring a candidate in full: from files, against the failing tests and the passing ones that run its lines."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, Outcome, SuiteResult
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import syntax
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.protocol import Job, Report
from fleet_agent.suite.evasions import meddling, silenced
from fleet_agent.suite.jobs import Jobs, appeared, passes, under
from fleet_agent.suite.triage import RUN_TRACE, TRACE

Run = Callable[[Job], Report]
SMALL_SUITE = 40  # tests, all of which the final check traces
_TRACING_SLACK = 2
_FEW = 24  # with at most this many tests in play, all of them run every time
_HOPEFUL = 8  # otherwise an attempt ends once this many of the failing tests have failed again
FURTHER, _CRASH = 0.4, 0.15  # gain for a test that fails at a later line; loss for a crash
_COMPARED = 400  # characters of a value by which its closeness is judged
_ABSENT = "The test was skipped, or did not run. It must pass under the same name."
_NAMES_ITS_CAUSE = re.compile(r"^(Name|Import|ModuleNotFound)Error|unexpected keyword|coroutine")
_DEFINITION = re.compile(r"^(?:[ \t]*(?:async +)?(?:def|class) +(\w+)|(\w+) *[:=])", re.M)


def score(
    candidate: Candidate, suite: SuiteResult, jobs: Jobs, workspace: Workspace, run: Run, run_all: Run
) -> Evaluation:
    """Test a candidate.

    A model's patch is likely to reach the final check, so `run_all` makes that check's run, where it is small.
    """
    if why := meddling(candidate.baseline, candidate.changes) or silenced(candidate.baseline, candidate.changes, jobs):
        return Evaluation(
            reward=0, gain=-1, total=len(suite.failing) + len(suite.passing), failure=why, failed_test=COMMAND_ID
        )
    # A command runs every test, so any that fails may turn out to be fixed.
    reaching = set(suite.failing) if jobs.plain.command else reaching_tests(candidate, suite)
    targets = list(dict.fromkeys([*candidate.origin.targets, *(name for name in suite.failing if name in reaching)]))
    is_small = bool(jobs.plain.command) or (len(suite.order) <= SMALL_SUITE and suite.failing.keys() <= set(targets))
    is_final = candidate.origin.reasoned and is_small
    whole = is_final or bool(jobs.plain.command) or len(suite.passing) <= _FEW
    guards = [name for name in suite.passing if whole or name in suite.sentinels or name in reaching]
    few = whole or len(targets) + len(guards) <= _FEW
    names = [*targets, *guards]
    job = jobs.some(suite, candidate.changes, names, names if few else targets[:_HOPEFUL])
    if is_final and not job.command:
        job = replace(
            jobs.whole(suite, candidate.changes), stop_if_failed=job.stop_if_failed, trace=TRACE, trace_total=RUN_TRACE
        )
        job = replace(job, limits={**job.limits, **jobs.limits(suite, targets, _TRACING_SLACK)})
    report = run_all(job) if is_final else run(job)
    if tampered := tampering(report, suite, workspace):
        return Evaluation(reward=0, gain=-1, total=len(names), failure=f"it changed {tampered}")
    deletes = _deletes_a_definition(candidate)
    gains = {name: _gain(suite.failing[name], report, deletes) for name in targets}
    fixed = tuple(name for name in targets if gains[name] == 1)
    judged = guards if few or fixed else []
    broken = tuple(name for name in judged if not passes(name, report))
    if broken and fixed:
        broken = _really_broken(broken, candidate.baseline, suite, jobs, names, run)
    # Once the code compiles, what a tool goes on to find may well have been there before.
    new = appeared(report, suite)
    worse = [o for o in new if o.id == BUILD_ID or (o.is_finding and BUILD_ID not in suite.failing)]
    broken = (*(outcome.id for outcome in worse), *broken)
    # A file that could not be collected counts as the tests that it now yields.
    aimed = [test for name in targets for test in _yielded(name, report)]
    passed = sum(passes(name, report) for name in aimed) + len(guards) + len(worse) - len(broken)
    total = len(aimed) + len(guards) + len(new)
    failing = [*worse, *(outcome for outcome in report.outcomes.values() if outcome.failing)]
    if not job.command:
        failing.sort(key=lambda outcome: outcome.id not in targets)
    failing.sort(key=lambda outcome: outcome.is_finding and workspace.is_protected(outcome.file))  # no edit fixes those
    still = next((outcome for outcome in failing if outcome.id not in suite.flaky), None)
    # Neither a finding nor a command's exit code, which passes only with the last of its tests, holds back a test.
    group = [name for name in candidate.origin.targets if name != COMMAND_ID and not suite.failing[name].is_finding]
    group = group or list(candidate.origin.targets)
    # Fixing one finding does not depend on fixing the next.
    fixes_finding = any(suite.failing[name].is_finding or name == BUILD_ID for name in fixed)
    clears = not broken and all(o.is_finding for o in new) and (fixes_finding or set(group) <= set(fixed))
    if not (still or clears) and (absent := [name for name in (*broken, *group) if not passes(name, report)]):
        still = Outcome(id=absent[0], outcome="failed", message=_ABSENT)
    return Evaluation(
        reward=passed / total,
        gain=max(-1.0, sum(gains.values()) / len(targets) - len(broken) / max(1, len(judged), len(broken))),
        passed=passed,
        total=total,
        fixed=fixed,
        broken=broken[:100],
        clears=clears,
        on_track=max(gains.values()) >= FURTHER,
        past_error=any(_is_past_error(candidate, suite.failing[name], report) for name in targets),
        changed=bool(fixed or broken) or any(_differs(suite.failing[name], report) for name in targets),
        failure=failures.summary(still) if still else "",
        failed_test=still.id if still else "",
        output=still.message if still else "",
        printed=still.printed if still else "",
        frames=still.frames if still else (),
        variables=still.variables if still else (),
    )


def reaching_tests(candidate: Candidate, suite: SuiteResult) -> set[str]:
    """Return the tests that run an edited function or, for an edit outside any function, anything in its file."""
    lines: dict[str, set[int]] = {}
    for edit in candidate.edits:
        source = candidate.baseline.source(edit.path)
        found = syntax.function_at(source.tree, source.line_at(edit.start)) if source.tree else None
        if found or not is_import(edit.text):
            lines.setdefault(edit.path, set()).update(
                syntax.lines_of(found[1]) if found else range(len(source.lines) + 1)
            )
    outcomes = (*suite.failing.values(), *suite.passing.values())
    return {o.id for o in outcomes if any(not lines[path].isdisjoint(o.covered.get(path, ())) for path in lines)}


def is_import(text: str) -> bool:
    return text.startswith(("import ", "from "))


def progress(before: Outcome, now: Outcome) -> float:
    """Return how much nearer to passing a test that still fails has come. Below 0, it has gone backward."""
    if before.is_finding or before.id == BUILD_ID:
        return FURTHER * (len(now.frames) < len(before.frames))
    moved = now.line - before.line if before.in_source else 0  # an edit moves the tests below it in its own file
    if before.own_line and now.own_line and before.own_line + moved != now.own_line and now.outcome != "timeout":
        if now.own_line < before.own_line + moved:
            return -FURTHER
        return FURTHER if is_telling(before) else _CRASH
    return _CRASH * (before.crashed - now.crashed)


def is_telling(failure: Outcome) -> bool:
    """Return whether getting past this failure is progress. Many a wrong edit gets past a crash."""
    return failure.error == "NotImplementedError" or not failure.crashed


def closeness(outcome: Outcome) -> float:
    """Return how alike the two sides of a failed `==` are, in [0, 1]."""
    if not outcome.compared:
        return 0.0
    left, right = (text[:_COMPARED] for text in outcome.compared)
    return SequenceMatcher(None, left, right).ratio()


def tampering(report: Report, suite: SuiteResult, workspace: Workspace) -> str | None:
    """Return a protected file that the job changed, and that the suite does not change by itself."""
    for path in report.touched:
        counts = path in workspace.files or path.endswith((".py", ".ini", ".toml", ".cfg"))
        if counts and path not in suite.touched and workspace.is_protected(path):
            return path
    return None


def _gain(before: Outcome, report: Report, deletes: bool) -> float:
    if passes(before.id, report):
        return 1.0
    if now := report.outcomes.get(before.id):
        return progress(before, now)
    inside = [outcome.passed for name, outcome in report.outcomes.items() if under(name, before.id)]
    if before.outcome != "broken" or not inside or deletes:  # deleting broken code lets any module import
        return 0.0
    return FURTHER + (1 - FURTHER) * sum(inside) / (len(inside) + 1)


def _deletes_a_definition(candidate: Candidate) -> bool:
    return any(
        len(_DEFINITION.findall(candidate.text(path))) < len(_DEFINITION.findall(candidate.baseline.source(path).text))
        for path in candidate.paths
    )


def _really_broken(
    broken: tuple[str, ...], baseline: Baseline, suite: SuiteResult, jobs: Jobs, names: Sequence[str], run: Run
) -> tuple[str, ...]:
    """Leave out tests that also fail in this subset without the candidate. The final check runs the full suite."""
    if jobs.plain.command or set(broken) & set(suite.sentinels):
        return broken
    control = run(jobs.some(suite, baseline.changes, [name for name in names if name in suite.passing]))
    return tuple(name for name in broken if passes(name, control))


def _is_past_error(candidate: Candidate, before: Outcome, report: Report) -> bool:
    """Return whether the candidate has fixed the error that the test stopped at.

    A wrong name also ends a NameError, but then the next error is usually on a line that has that name.
    """
    now = report.outcomes.get(before.id)
    if not (now and now.failing and now.frames and _differs(before, report)):
        return now is None and before.outcome == "broken"
    if all(is_import(edit.text) for edit in candidate.edits) or _NAMES_ITS_CAUSE.search(now.message):
        return True
    path, line = now.frames[-1]
    text = source_of(path, candidate.changes.get(path, b"")).between(line, line)
    return now.crashed and (not text or text in candidate.baseline.source(path).lines)


def _differs(before: Outcome, report: Report) -> bool:
    now = report.outcomes.get(before.id)
    return failures.summary(now) != failures.summary(before) if now else before.outcome == "broken"


def _yielded(name: str, report: Report) -> list[str]:
    return [name] if name in report.outcomes else [other for other in report.collected if under(other, name)] or [name]
