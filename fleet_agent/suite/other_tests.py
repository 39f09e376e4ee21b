"""The project's tests that the task's pytest arguments or its command leave out. A patch must not break them."""

import os
import re
import time
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Changes
from fleet_agent.core.outcome import COMMAND_ID, Outcome, SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runners.pytest import TEST_FILE
from fleet_agent.runners.registry import detected_command
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Report, Sandbox, SandboxFault
from fleet_agent.suite.jobs import Jobs, passes, run_whole
from fleet_agent.suite.repeats import flaky_among
from fleet_agent.suite.triage import suite_of

_MOST_SECONDS, _LEAST_SECONDS = 60.0, 10.0  # for the run without the patch
_SLOWDOWN = 2  # the run with the patch may take this many times as long
_TEST_SECONDS = 10.0


@dataclass(frozen=True)
class Checked:
    ran: int = 0
    broken: Sequence[str] = ()
    notes: Sequence[str] = ()  # what was left out
    failure: Outcome | None = None  # of the first that broke
    left_out: int = 0  # tests that there was no time for
    unfinished: Sequence[str] = ()  # those among them that name the changed code or its callers


@dataclass(frozen=True)
class _Control:
    """A run without the patch."""

    job: Job
    suite: SuiteResult
    is_cut: bool  # it ended at its limit on time


class OtherTests:
    def __init__(self, jobs: Jobs, workspace: Workspace, pool: Pool) -> None:
        task, self._workspace, self._pool = jobs.task, workspace, pool
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--deselect", action="append", nargs="?", const="", default=[])
        self._deselected: list[str] = parser.parse_known_args(task.tests or [])[0].deselect
        command = detected_command(jobs.files) if task.command else ""
        arguments = None if command else [f"--deselect={name}" for name in self._deselected]
        plain = task.model_copy(update={"tests": arguments, "command": command or None})
        self._jobs = Jobs(plain, jobs.holdout, jobs.files)
        has_tests = bool(command) or any(map(TEST_FILE.search, workspace.files))
        self._exist = bool(task.tests) or (bool(task.command) and has_tests and self._jobs.plan != jobs.plan)
        self._control: _Control | None = None

    def check(self, known: SuiteResult, changes: Changes) -> Checked:
        with closing(self._pool.open()) as sandbox:
            return self._check(sandbox, known, changes, self._pool.seconds_left)

    def outcomes(self, versions: Sequence[Changes], touched: Sequence[str]) -> list[Mapping[str, Outcome]]:
        return self._pool.run(lambda sandbox: self._outcomes(sandbox, versions, touched))

    def _check(self, sandbox: Sandbox, known: SuiteResult, changes: Changes, seconds_left: float) -> Checked:
        """Run the project's tests, less the `known` ones and the holdout. Only those that passed before count."""
        if not self._exist:
            return Checked()
        settings = self._jobs.task.sandbox
        if settings.ports or settings.network:
            return Checked(notes=["No test but those that you chose was run, since it could change your service."])
        try:
            control = self._run_control(sandbox, known, changes, seconds_left)
        except SandboxFault:
            raise
        except EnvironmentFault as error:
            return Checked(notes=[f"The project's pytest tests were not run: {str(error).partition('. ')[0]}."])
        before, notes = control.suite, self._left_out(control)
        if not before.passing:
            return Checked(notes=notes)
        ended = before.passing.keys() | {name for name, test in before.failing.items() if test.outcome == "failed"}
        job = replace(
            self._jobs.whole(before, changes),
            skip=control.job.skip,
            only=tuple(name for name in before.order if name in ended),
            timeout=control.job.timeout,
            total=_SLOWDOWN * control.job.total,
        )
        report, is_cut = _run(sandbox, job)
        lost = [name for name in before.passing if not passes(name, report)]
        unreached = [name for name in lost if name not in report.outcomes] if is_cut else []
        if unreached:
            notes.append(f"With the patch, {_some(unreached)} did not run within {job.total:.0f} s.")
        lost = [name for name in lost if name not in unreached]
        if flaky := flaky_among(sandbox, self._jobs, before, {}, lost):
            notes.append(f"The final check left out what is flaky without the patch: {_some(sorted(flaky))}.")
        broken = [name for name in lost if name not in flaky]
        failure = next(
            (test for test in report.outcomes.values() if test.failing and test.id not in before.failing), None
        )
        return Checked(len(before.passing.keys() - {COMMAND_ID}) - len(unreached), broken, notes, failure)

    def _outcomes(
        self, sandbox: Sandbox, versions: Sequence[Changes], touched: Sequence[str]
    ) -> list[Mapping[str, Outcome]]:
        """Run the tests that the `touched` files bear on, held out or not, with each version of the project.

        What the first run has no time for is left out of all. There are no runs where the task leaves no test out.
        """
        settings = self._jobs.task.sandbox
        if not (self._exist or self._jobs.task.holdout) or settings.ports or settings.network:
            return []
        job = self._jobs.plain
        timeout = settings.timeout or (_MOST_SECONDS if job.command else _TEST_SECONDS)
        # Settings, helpers and data may bear on any test.
        are_tests = all(TEST_FILE.search(path) and not path.endswith("conftest.py") for path in touched)
        job = replace(job, skip=(), first=tuple(touched), only=tuple(touched) if are_tests else None, timeout=timeout)
        first, _ = _run(sandbox, replace(job, edits=versions[0], total=_MOST_SECONDS))
        if not first.outcomes or (job.command and first.stopped):
            return []
        late = tuple(name for name in first.collected if name not in first.outcomes)
        job = replace(job, skip=late, known=tuple(name for name in first.collected if "[" in name))
        return [first.outcomes, *(run_whole(sandbox, replace(job, edits=edits)).outcomes for edits in versions[1:])]

    def _run_control(self, sandbox: Sandbox, known: SuiteResult, changes: Changes, seconds_left: float) -> _Control:
        """It is run once or, if time did not allow all of it, again for a patch that other tests bear on."""
        first, task = self._files_that_name(changes), self._jobs.task
        if self._control is None or (self._control.is_cut and self._control.job.first != first):
            share = min(task.time_limit or seconds_left, seconds_left) / (_SLOWDOWN + 2)
            job = replace(
                self._jobs.plain,
                skip=(*self._jobs.holdout, *filter(None, (*known.order, *known.failing, *known.skipped))),
                known=tuple(name for name in known.order if "[" in name),
                first=first,
                timeout=task.sandbox.timeout or (_MOST_SECONDS if task.command else _TEST_SECONDS),
                total=min(_MOST_SECONDS, max(_LEAST_SECONDS, share)),
            )
            report, is_cut = _run(sandbox, job)
            usual = (0, 1, 5) if known.failing else (0, 5)  # a known file may fail to load, and so have no outcome
            if not report.outcomes and report.code not in usual and not report.stopped:
                raise EnvironmentFault(f"plain `pytest` ended with code {report.code} before it ran a test")
            unknown = {name: test for name, test in report.outcomes.items() if test.passed or name not in job.skip}
            self._control = _Control(job, suite_of(replace(report, outcomes=unknown)), is_cut)
        return self._control

    def _files_that_name(self, changes: Changes) -> tuple[str, ...]:
        """Return the test files that mention a changed module, which are the likeliest to break."""
        names = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in changes}
        pattern = re.compile(rb"\b(%b)\b" % b"|".join(re.escape(os.fsencode(name)) for name in names))
        files = self._workspace.files.items()
        return tuple(path for path, file in files if TEST_FILE.search(path) and pattern.search(file.content))

    def _left_out(self, control: _Control) -> list[str]:
        suite, notes = control.suite, []
        if control.is_cut:
            ended = {*suite.passing, *suite.failing, *suite.skipped}
            late = [name for name in suite.order if name not in ended]
            what = _some(late) if late else "those that had not ended by then"
            notes.append(f"The project's other tests had {control.job.total:.0f} s, which left out {what}.")
        if failing := [name or "conftest.py" for name in suite.failing]:
            notes.append(f"The final check left out what does not pass without the patch: {_some(failing)}.")
        if self._deselected:
            notes.append(f"The final check left out what you deselected: {_some(self._deselected)}.")
        return notes


def _run(sandbox: Sandbox, job: Job) -> tuple[Report, bool]:
    """Return the report, and whether the job's time ran out. The test that was then running has no outcome."""
    end = time.monotonic() + job.total
    report = run_whole(sandbox, job)
    if time.monotonic() < end or report.stopped != "time":
        return report, False
    ended = {name: test for name, test in report.outcomes.items() if test.outcome != "timeout" or test.error}
    return replace(report, outcomes=ended), True


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
