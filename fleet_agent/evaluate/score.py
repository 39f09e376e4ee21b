"""Tests as the judge: cheaply for each attempt, then whole and in a fresh sandbox before anything is kept."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.code.workspace import Changes, Workspace
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.evaluate.triage import TRACE, SuiteResult, check_usable, files_of, run_whole, triage
from fleet_agent.localize import failures
from fleet_agent.localize.locate import Site
from fleet_agent.meter import Meter
from fleet_agent.sandbox.protocol import Job, Outcome, Report, Sandbox
from fleet_agent.sandbox.reports import COMMAND_ID
from fleet_agent.task import Task

_FEW = 24  # with at most this many tests in play, all of them run every time
_HOPEFUL = 8  # otherwise an attempt ends once this many of the failing tests have failed again
_SLOWDOWN = 10  # a test may take this many times as long as it did at first
_LEAST_FOR_PASSING, _LEAST_FOR_FAILING = 1.0, 3.0  # seconds
_FURTHER, _CRASH = 0.4, 0.15  # gain for a test that fails at a later line; loss for a crash


@dataclass(frozen=True)
class Verification:
    """A whole run in a fresh sandbox."""

    standing: SuiteResult
    objection: str = ""  # why the changes may not be kept


class TestJudge:
    __test__ = False

    def __init__(
        self, task: Task, workspace: Workspace, sandbox: Sandbox, fresh: Callable[[], Sandbox], meter: Meter
    ) -> None:
        self._task, self._workspace, self._sandbox, self._fresh, self._meter = (task, workspace, sandbox, fresh, meter)
        timeout = task.sandbox.timeout or (120.0 if task.command else 30.0)
        self._job = Job(tuple(task.tests or ()), task.command or "", timeout=timeout)
        self._holdout: tuple[str, ...] = ()
        self._sentinels: dict[str, None] = {}  # tests that caught an attempt which their lines did not predict
        self.standing = self.first = SuiteResult({}, {})

    def begin(self) -> None:
        """Run the suite on the code as it is."""
        if self._task.holdout:
            report = run_whole(self._sandbox, self._holdout_job({}))
            check_usable(report, self._holdout_job({}))
            self._holdout = tuple(name for name, outcome in report.outcomes.items() if outcome.outcome != "skipped")
            self._job = replace(self._job, skip=tuple(filter(None, report.outcomes)))
            self._protect(report.outcomes.values())
        self.standing = self.first = triage(_Bounded(self._sandbox, self._meter), self._job)
        self._protect([*self.first.failing.values(), *self.first.passing.values()])

    def score(self, site: Site, changes: Changes) -> Evaluation:
        standing, path, lines = self.standing, site.span.source.path, site.span.lines

        def reached(outcome: Outcome) -> bool:
            return any(line in lines for line in outcome.covered.get(path, ()))

        targets = list(dict.fromkeys([*site.group, *(name for name, o in standing.failing.items() if reached(o))]))
        whole = bool(self._job.command) or len(standing.passing) <= _FEW
        guards = [n for n, o in standing.passing.items() if whole or n in self._sentinels or reached(o)]
        few = whole or len(targets) + len(guards) <= _FEW
        report = self._run(changes, targets, guards, [*targets, *guards] if few else targets[:_HOPEFUL])
        progress = {name: self._progress(name, report) for name in targets}
        fixed = tuple(name for name in targets if progress[name] == 1)
        judged = guards if few or fixed else []
        broken = tuple(name for name in judged if not _passes(name, report))
        if tampered := self._tampered(report):
            return Evaluation(reward=0, gain=-1, total=len(targets) + len(guards), failure=f"it changed {tampered}")
        # A file that could not be collected counts as the tests that it now yields.
        aimed = [test for name in targets for test in _yielded(name, report)]
        passed = sum(_passes(name, report) for name in aimed) + len(guards) - len(broken)
        total = len(aimed) + len(guards)
        still = next((o for o in report.outcomes.values() if o.failing and o.id not in standing.flaky), None)
        # A command's exit code passes only with the last of its tests, so it does not hold back the others.
        group = [name for name in site.group if name != COMMAND_ID] or site.group
        return Evaluation(
            reward=passed / total,
            gain=max(-1.0, sum(progress.values()) / len(targets) - len(broken) / max(1, len(judged))),
            passed=passed,
            total=total,
            fixed=fixed,
            broken=broken[:100],
            clears=not broken and set(group) <= set(fixed),
            on_track=max(progress.values()) >= _FURTHER,
            changed=bool(fixed or broken) or any(self._differs(name, report) for name in targets),
            failure=failures.summary(still) if still else "",
            failed_test=still.id if still else "",
            output=still.message if still else "",
        )

    def suffices(self, changes: Changes, goal: SuiteResult) -> bool:
        """Whether the tests that `goal` has fixed, and those that run the changed files, pass with `changes`."""
        known = {*self.standing.passing, *self.standing.failing}
        wanted = [name for name in self.first.failing if name not in goal.failing and name in known]
        wanted += [name for name in self.standing.failing if name not in goal.failing]
        guards = [name for name, o in self.standing.passing.items() if o.covered.keys() & changes.keys()]
        report = self._run(changes, wanted, guards, wanted[:1])
        return all(_passes(name, report) for name in (*wanted, *guards))

    def verify(self, changes: Changes) -> Verification:
        """Every test that passed still passes, nothing protected changed, and the holdout tests agree."""
        before = self.standing
        with self._meter.timing("verification"), closing(self._fresh()) as sandbox:
            report = run_whole(
                sandbox, replace(self._job, edits=changes, trace=TRACE, limits=self._limits(before.passing, 5))
            )
            lost = [name for name in before.passing if not _passes(name, report)]
            flaky = before.flaky | self._flaky(sandbox, lost)
            lost = [name for name in lost if name not in flaky]
            seen = {name: outcome for name, outcome in report.outcomes.items() if name not in flaky}
            failing = {name: outcome for name, outcome in seen.items() if outcome.failing}
            # A test that is skipped or gone has not been fixed.
            failing |= {
                name: outcome
                for name, outcome in before.failing.items()
                if not _passes(name, report) and not any(_under(other, name) for other in failing)
            }
            after = replace(before, failing=failing, passing={n: o for n, o in seen.items() if o.passed}, flaky=flaky)
            self.standing = replace(
                before, passing={n: o for n, o in before.passing.items() if n not in flaky}, flaky=flaky
            )
            self._sentinels |= dict.fromkeys(lost[:_HOPEFUL])
            if lost:
                return Verification(after, f"it breaks {lost[0]}")
            if tampered := self._tampered(report):
                return Verification(after, f"it changes {tampered}")
            if self._holdout and not failing:
                held = run_whole(sandbox, self._holdout_job(changes))
                if not all(_passes(name, held) for name in self._holdout):
                    return Verification(after, "it fails a holdout test")
        return Verification(after)

    def _run(self, changes: Changes, targets: Sequence[str], guards: Sequence[str], hopeful: Sequence[str]) -> Report:
        standing = self.standing
        names = tuple(dict.fromkeys([*targets, *guards]))
        job = replace(self._job, edits=changes, limits=self._limits(names, 1))
        if job.command:
            job = replace(job, timeout=self._limits([COMMAND_ID], 1)[COMMAND_ID])
        elif not standing.ordered:
            files = files_of({**standing.failing, **standing.passing}, names)
            timeout = self._task.sandbox.timeout or 2 * _LEAST_FOR_FAILING  # for tests not yet seen to run
            job = replace(job, only=names, files=files, hopeful=tuple(hopeful), timeout=timeout)
        with self._meter.timing("tests"):
            return _Bounded(self._sandbox, self._meter).run(job)

    def _limits(self, names: Collection[str], slack: float) -> dict[str, float]:
        """Seconds for each test, from its first run. A failing test stopped early, so it gets more room."""
        standing, most = self.standing, self._job.timeout
        slowest = max((outcome.seconds for outcome in standing.passing.values()), default=0.0)
        limits = {}
        for name in names:
            if name in standing.passing:
                limit = max(_LEAST_FOR_PASSING, _SLOWDOWN * standing.passing[name].seconds)
            else:
                outcome = standing.failing[name]
                took = 0.0 if outcome.outcome == "timeout" else outcome.seconds
                limit = self._task.sandbox.timeout or max(_LEAST_FOR_FAILING, _SLOWDOWN * took, 2 * slowest)
            limits[name] = min(most, slack * limit)
        return limits

    def _progress(self, name: str, report: Report) -> float:
        """1 for a pass. Less for coming nearer, and below 0 for going backward."""
        before, now = self.standing.failing[name], report.outcomes.get(name)
        if _passes(name, report):
            return 1.0
        if before.outcome == "broken" and now is None:
            inside = [outcome.passed for other, outcome in report.outcomes.items() if _under(other, name)]
            return _FURTHER + (1 - _FURTHER) * sum(inside) / (len(inside) + 1) if inside else 0.0
        if now is None:
            return 0.0
        was, is_now = (next((line for path, line in o.frames if path == o.file), 0) for o in (before, now))
        if was and is_now and was != is_now and now.outcome != "timeout":
            return -_FURTHER if is_now < was else _FURTHER if _is_telling(before) else _CRASH
        return _CRASH * (_crashed(before) - _crashed(now))

    def _differs(self, name: str, report: Report) -> bool:
        now = report.outcomes.get(name)
        return now is not None and failures.summary(now) != failures.summary(self.standing.failing[name])

    def _flaky(self, sandbox: Sandbox, names: Sequence[str]) -> frozenset[str]:
        """Those of the tests that also fail, now and then, without the attempt."""
        job = replace(self._job, edits=self._workspace.kept, only=tuple(names[:_HOPEFUL]))
        reports = [
            sandbox.run(replace(job, files=files_of(self.standing.passing, job.only or ())))
            for _ in range(4 if names else 0)
        ]
        return frozenset(
            name for name in job.only or () if {_passes(name, report) for report in reports} == {True, False}
        )

    def _tampered(self, report: Report) -> str | None:
        protected = (
            path for path in report.touched if path not in self.first.touched and self._workspace.is_protected(path)
        )
        return next(
            (
                path
                for path in protected
                if path in self._workspace.files or path.endswith((".py", ".ini", ".toml", ".cfg"))
            ),
            None,
        )

    def _holdout_job(self, changes: Changes) -> Job:
        return Job(tuple(self._task.holdout), edits=changes, timeout=self._job.timeout)

    def _protect(self, outcomes: Collection[Outcome]) -> None:
        """Whatever pytest collects is a test, unless it is a doctest inside the source."""
        self._workspace.protect(o.file for o in outcomes if o.file and not _is_doctest(o))


class _Bounded:
    """A sandbox whose jobs end at the time limit. A job cut short gives no report."""

    def __init__(self, sandbox: Sandbox, meter: Meter) -> None:
        self._sandbox, self._meter = sandbox, meter
        self.description, self.close = sandbox.description, sandbox.close

    def run(self, job: Job) -> Report:
        report = self._sandbox.run(replace(job, total=min(job.total, self._meter.deadline - time.monotonic())))
        if report.stopped == "time":
            self._meter.check_deadline()
        return report


def _under(name: str, collector: str) -> bool:
    return name == collector or not collector or name.startswith((collector + "::", collector + "/"))


def _yielded(name: str, report: Report) -> list[str]:
    return [name] if name in report.outcomes else [other for other in report.collected if _under(other, name)] or [name]


def _passes(name: str, report: Report) -> bool:
    """A test passed by id. A file that could not be collected passes when it yields tests and they all do."""
    if name in report.outcomes:
        return report.outcomes[name].passed
    inside = [report.outcomes.get(other) for other in {*report.collected, *report.outcomes} if _under(other, name)]
    return all(outcome and not outcome.failing for outcome in inside) and any(o and o.passed for o in inside)


def _crashed(outcome: Outcome) -> bool:
    return outcome.outcome == "timeout" or outcome.error not in ("AssertionError", "Failed", "DocTestFailure", "")


def _is_telling(outcome: Outcome) -> bool:
    """Whether getting past this failure is progress. Many a wrong edit gets past a crash."""
    return outcome.outcome == "broken" or outcome.error == "NotImplementedError" or not _crashed(outcome)


def _is_doctest(outcome: Outcome) -> bool:
    """A doctest's id is a dotted name that starts with its package or module. A test's is not."""
    name = outcome.id.partition("::")[2].partition("[")[0]
    return outcome.outcome == "broken" or name.split(".")[0] in outcome.file.removesuffix(".py").split("/")
