"""The sandbox jobs that a task's tests need, with time limits taken from their first run."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Changes
from fleet_agent.core.files import Changed
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, Outcome, SuiteResult
from fleet_agent.languages.registry import is_test_file
from fleet_agent.runners.new_tests import command_for
from fleet_agent.runners.output import Files
from fleet_agent.runners.pytest import TEST_FILE
from fleet_agent.runners.registry import Plan, plan_for
from fleet_agent.sandbox.protocol import Job, Report, Sandbox

_SLOWDOWN = 10  # a test may take this many times as long as it did at first
_MIN_FOR_PASSING, _MIN_FOR_FAILING = 1.0, 3.0  # seconds
_MIN_FOR_TOOL, _MIN_FOR_BUILD, _SLOWDOWN_WITH_BUILD = 10.0, 30.0, 3
_NEW_TEST_SECONDS = 10.0
_MAX_RESTARTS = 8


@dataclass(frozen=True)
class Jobs:
    task: Task
    holdout: tuple[str, ...] = ()  # ids that only the final check may run
    files: Files = field(default_factory=dict, repr=False)  # the project's, which say what a command stands for

    @cached_property
    def plan(self) -> Plan:
        return plan_for(self.task.command, self.files)

    @property
    def plain(self) -> Job:
        task, plan = self.task, self.plan
        timeout = task.sandbox.timeout or (300.0 if plan.runner.compiles else 120.0 if task.command else 30.0)
        return Job(tuple(task.tests or ()), plan.script, plan.runner, skip=self.holdout, timeout=timeout)

    def whole(self, suite: SuiteResult, changes: Changes) -> Job:
        """Return the job that runs every test, with room to spare."""
        hung = [name for name, outcome in suite.failing.items() if outcome.outcome == "timeout"]
        job = self._with(suite, changes, self.limits(suite, suite.passing, 5) | self.limits(suite, hung, 3))
        return replace(job, skip=(*job.skip, *suite.blocked))

    def some(
        self, suite: SuiteResult, changes: Changes, names: Sequence[str], stop_if_failed: Sequence[str] = ()
    ) -> Job:
        """Return the job that runs these tests, and ends early once all of `stop_if_failed` have failed."""
        job = self._with(suite, changes, self.limits(suite, names))
        if job.command:
            return replace(job, timeout=self._command_limit(suite))
        only = tuple(dict.fromkeys(names))
        if suite.earlier:
            wanted = {*suite.earlier, *names}
            only = tuple(dict.fromkeys([*filter(wanted.__contains__, suite.order), *names]))
        timeout = self.task.sandbox.timeout or 2 * _MIN_FOR_FAILING  # for tests not yet seen to run
        job = replace(job, limits=self.limits(suite, only), timeout=timeout)
        return replace(job, only=only, files=suite.files_of(only), stop_if_failed=tuple(stop_if_failed))

    def of_files(self, tests: Sequence[str], changes: Changes) -> Job:
        """Return the job that runs these test files. A command that cannot choose them runs whole."""
        if not self.task.command:
            return replace(self.plain, edits=changes, files=tuple(tests), timeout=_NEW_TEST_SECONDS)
        files = Changed(self.files, changes)
        plan = plan_for(command_for(files, tests, self.task.command) or self.task.command, files)
        return replace(self.plain, command=plan.script, runner=plan.runner, edits=changes)

    def of_added(self, paths: Sequence[str], changes: Changes, ran: Mapping[str, Outcome]) -> Job | None:
        """Return the job for the tests in a patch's files that the task's own run may have left out, if any."""
        seen = {test.file for test in ran.values()}
        if self.task.command:
            files = Changed(self.files, changes)
            new = [path for path in paths if is_test_file(path) and path not in self.files and path not in seen]
            runnable = [path for path in new if command_for(files, [path], self.task.command)]
            return self.of_files(runnable, changes) if runnable else None
        tests = tuple(path for path in paths if TEST_FILE.search(path) and not path.endswith("conftest.py"))
        if not tests or (not self.task.tests and seen.issuperset(tests)):
            return None
        return replace(self.plain, arguments=(), edits=changes, files=tests, skip=(*self.holdout, *ran))

    def held_out(self, changes: Changes) -> Job:
        return Job(tuple(self.task.holdout), edits=changes, timeout=self.plain.timeout)

    def limits(self, suite: SuiteResult, names: Iterable[str], slack: float = 1.0) -> dict[str, float]:
        """Return seconds for each test, from its first run. A failing test stopped early, so it gets more room."""
        slowest = max((outcome.seconds for outcome in suite.passing.values()), default=0.0)
        limits = {}
        for name in names:
            if name in suite.passing:
                limit = max(_MIN_FOR_PASSING, _SLOWDOWN * suite.passing[name].seconds)
            else:
                outcome = suite.failing.get(name)
                took = outcome.seconds if outcome and outcome.outcome != "timeout" else 0.0
                limit = self.task.sandbox.timeout or max(_MIN_FOR_FAILING, _SLOWDOWN * took, 2 * slowest)
            limits[name] = min(self.plain.timeout, slack * limit)
        return limits

    def _command_limit(self, suite: SuiteResult) -> float:
        """Return the command's time limit. A run that stopped at a compiler error says nothing about it."""
        took = suite.passing.get(COMMAND_ID) or suite.failing.get(COMMAND_ID)
        runner = self.plan.runner
        if BUILD_ID in suite.failing or not took or (self.task.sandbox.timeout and runner.program):
            return self.plain.timeout
        if runner.compiles:
            return min(self.plain.timeout, _MIN_FOR_BUILD + _SLOWDOWN_WITH_BUILD * took.seconds)
        limit = self.limits(suite, [COMMAND_ID])[COMMAND_ID]
        return min(self.plain.timeout, max(limit, _MIN_FOR_TOOL)) if took.passed else limit

    def _with(self, suite: SuiteResult, changes: Changes, limits: dict[str, float]) -> Job:
        seen = (*suite.passing.values(), *suite.failing.values(), *suite.skipped.values())
        ran = [outcome for outcome in seen if outcome.outcome != "timeout"]
        # Run in another order, any test may have to set up all the shared fixtures.
        all_fixtures = sum(outcome.fixture_seconds for outcome in ran if outcome.fixture_seconds > 0.1)
        fixtures = 3 * max(all_fixtures, suite.fixture_seconds)
        known = parametrized(suite.order)
        return replace(
            self.plain, edits=changes, limits=limits, fixtures=fixtures, known=known, findings=suite.findings
        )


def run_whole(sandbox: Sandbox, job: Job) -> Report:
    """Run every test of the job. After one that takes the process down with it, carry on with the rest.

    A job with `stop_if_failed` tests is meant to end early.
    """
    end = time.monotonic() + job.total
    report = last = sandbox.run(job)
    known = job.known or parametrized(report.collected)
    for _ in range(_MAX_RESTARTS):
        remaining = tuple(name for name in report.collected if name not in report.outcomes)
        if not remaining or not last.outcomes or job.stop_if_failed or time.monotonic() >= end:
            break
        last = sandbox.run(replace(job, only=remaining, known=known, total=end - time.monotonic()))
        outcomes, touched = {**report.outcomes, **last.outcomes}, report.touched + last.touched
        report = replace(report, outcomes=outcomes, touched=touched, stopped=last.stopped or report.stopped)
    return report


def parametrized(ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in ids if "[" in name)


def passes(name: str, report: Report) -> bool:
    """Return whether a test passes. A file that could not be collected passes once all its tests do."""
    if name in report.outcomes:
        return report.outcomes[name].passed
    inside = [report.outcomes.get(other) for other in {*report.collected, *report.outcomes} if under(other, name)]
    return all(outcome and not outcome.failing for outcome in inside) and any(o and o.passed for o in inside)


def under(name: str, collector: str) -> bool:
    return name == collector or not collector or name.startswith((collector + "::", collector + "/"))


def passing_among(names: Collection[str], report: Report) -> list[str]:
    return [name for name in names if passes(name, report)]


def of_new_files(report: Report, tests: Collection[str], suite: SuiteResult) -> dict[str, Outcome]:
    """Return the results that these new test files account for. A command may have run other tests with them."""
    if COMMAND_ID not in report.outcomes:
        return dict(report.outcomes)
    found = {}
    for name, outcome in report.outcomes.items():
        if name in (COMMAND_ID, BUILD_ID):
            is_theirs = outcome.failing
        else:  # not every runner names the file of a test that passes
            is_theirs = outcome.file in tests if outcome.file else name not in suite.order
        if is_theirs and not outcome.is_finding:
            found[name] = outcome
    return found


def appeared(report: Report, suite: SuiteResult) -> list[Outcome]:
    """Return a command's failures that are new to the suite: new findings, or tests that could not run before."""
    known = {*suite.passing, *suite.failing, *suite.flaky, *suite.blocked}
    return [o for o in report.outcomes.values() if o.failing and o.id not in known and COMMAND_ID in report.outcomes]
