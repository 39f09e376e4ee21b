"""The project's tests that the task's pytest arguments or its command leave out. A patch must not break them."""

import math
import posixpath
import re
import threading
import time
from argparse import ArgumentParser
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial

from fleet_agent.core.baseline import Changes
from fleet_agent.core.file_kinds import is_auxiliary
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, Outcome, SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runners.pytest import TEST_FILE
from fleet_agent.runners.registry import detected_command
from fleet_agent.runs.messages import first_few
from fleet_agent.sandbox.pool import Pool, Worker
from fleet_agent.sandbox.protocol import Job, Report, Sandbox, SandboxFault
from fleet_agent.suite.affected import Affected, affected_tests, count_tests
from fleet_agent.suite.breakage import Batch, BatchResult, Breakage, run_until_cut
from fleet_agent.suite.jobs import Jobs, parametrized, under

_OPTIONAL_SECONDS = 5.0  # for all the optional tests
_FIRST_FILES = 3  # in each of the first optional batches, so that the likeliest finish. Each round has twice as many
_SHARE_OF_TIME = 0.7  # of what the run has left. The rest is for the runs without the patch, and for later checks
_MAX_SECONDS, _TEST_SECONDS = 60.0, 10.0  # for a run of `outcomes`, and for one test in it
_COMMANDS_AT_ONCE = 2  # since some runners use every core by themselves


@dataclass(frozen=True)
class Checked:
    ran: int = 0
    broken: Sequence[str] = ()
    notes: Sequence[str] = ()  # what was left out
    failure: Outcome | None = None  # of the first that broke
    left_out: int = 0  # tests that did not run. In a file that was never collected, test functions
    unfinished: Sequence[str] = ()  # those among them, or their files, that are required


class OtherTests:
    def __init__(self, jobs: Jobs, workspace: Workspace, pool: Pool) -> None:
        task, self._workspace, self._pool = jobs.task, workspace, pool
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--deselect", action="append", nargs="?", const="", default=[])
        self._deselected: list[str] = parser.parse_known_args(task.tests or [])[0].deselect
        self._arguments = task.tests or []
        self._own_jobs = jobs
        command = self._command_for(()) if task.command else ""
        arguments = None if command else [f"--deselect={name}" for name in self._deselected]
        plain = task.model_copy(update={"tests": arguments, "command": command or None})
        self._jobs = Jobs(plain, jobs.holdout, jobs.files)
        has_tests = bool(command) or any(map(TEST_FILE.search, workspace.files))
        self._exist = bool(task.tests) or (bool(task.command) and has_tests and self._jobs.plan != jobs.plan)
        self._workers = min(pool.size, _COMMANDS_AT_ONCE) if command else pool.size
        self._breakage = Breakage()
        self._checked: dict[tuple[object, ...], Checked] = {}

    def check(self, known: SuiteResult, changes: Changes, cancelled: threading.Event | None = None) -> Checked:
        """Run the project's tests, less the `known` ones and the holdout. Only those that passed before can break."""
        if not self._exist:
            return Checked()
        settings = self._jobs.task.sandbox
        if settings.ports or settings.network:
            return self._none_run("No test but those that you chose was run, since it could change your service.")
        skip = (*self._jobs.holdout, *filter(None, (*known.order, *known.failing, *known.skipped)))
        key = (frozenset(changes.items()), frozenset(skip))
        if key not in self._checked:
            cancelled = cancelled or threading.Event()
            baseline = replace(self._workspace.baseline, suite=known)
            affected = affected_tests(baseline, changes, self._test_files(changes))
            start_up = known.start_seconds + known.fixture_seconds
            schedule = _Schedule(self._pool, self._breakage, self._optional_seconds(), start_up, cancelled)
            try:
                results = schedule.run(self._batches(affected, skip, changes), self._workers)
            except SandboxFault:
                raise
            except EnvironmentFault as error:
                return self._none_run(f"The project's pytest tests were not run: {str(error).partition('. ')[0]}.")
            if cancelled.is_set():
                return Checked()
            self._checked[key] = self._summary(results)
        return self._checked[key]

    def outcomes(self, versions: Sequence[Changes], touched: Sequence[str]) -> list[Mapping[str, Outcome]]:
        """Run the tests that the `touched` files affect, held out or not, with each version of the project.

        What the first run has no time for is left out of all. There are no runs where the task leaves none of them out.
        """
        task = self._jobs.task
        are_tests = all(map(self._is_test_file, touched))  # settings, helpers and data may affect any test
        are_chosen = not self._exist or (are_tests and all(map(self._is_chosen, touched)))
        if (are_chosen and not task.holdout) or task.sandbox.ports or task.sandbox.network:
            return []
        timeout = task.sandbox.timeout or (_MAX_SECONDS if task.command else _TEST_SECONDS)
        job = replace(self._jobs.plain, skip=(), first=tuple(touched), timeout=timeout)

        def run(edits: Changes, job: Job, worker: Worker) -> Report:
            job = replace(job, edits=edits)
            if are_tests:
                files = [path for path in touched if edits.get(path, self._workspace.original(path)) is not None]
                if not files:
                    return Report({})
                job = self._batch_of(job, files, required=True).job
            return run_until_cut(worker.for_files, job)[0]

        first = self._pool.submit(partial(run, versions[0], replace(job, total=_MAX_SECONDS))).result()
        if not first.outcomes or (task.command and first.stopped):
            return []
        late = tuple(name for name in first.collected if name not in first.outcomes)
        job = replace(job, skip=late, known=parametrized(first.collected))
        later = [self._pool.submit(partial(run, edits, job)) for edits in versions[1:]]
        return [first.outcomes, *(future.result().outcomes for future in later)]

    def _optional_seconds(self) -> float:
        """Return the time for the tests that are not required. High confidence needs them all."""
        return math.inf if self._jobs.task.min_confidence == "high" else _OPTIONAL_SECONDS

    def _batches(self, affected: Affected, skip: tuple[str, ...], changes: Changes) -> Iterator[Batch]:
        """Yield the batches in the order in which they should start."""
        jobs, workers = self._jobs, self._workers
        job = replace(jobs.plain, edits=changes, skip=skip, known=parametrized(skip))
        if not jobs.plan.runner.test_file:
            yield Batch(jobs, job, (), required=True)
            return
        unrelated_tests = {} if job.command else affected.unrelated_tests  # a command runs whole files
        for files in _round_robin(affected.required, workers):
            later = [name for path in files for name in unrelated_tests.get(path, ())]
            yield self._batch_of(replace(job, skip=(*skip, *later)), files, required=True)
        optional = [path for path in affected.optional if path in unrelated_tests or path not in affected.required]
        waiting, size = optional, workers * _FIRST_FILES
        while waiting:
            for files in _round_robin(waiting[:size], workers):
                only = tuple(name for path in files for name in unrelated_tests.get(path, [path]))
                is_partial = not unrelated_tests.keys().isdisjoint(files)
                yield self._batch_of(replace(job, only=only if is_partial else None), files, required=False)
            waiting, size = waiting[size:], 2 * size
        # The runner may know of more, such as doctests, or files that are named in another way.
        yield Batch(jobs, replace(job, skip=(*skip, *affected.required, *optional)), (), required=False)

    def _batch_of(self, job: Job, files: Sequence[str], required: bool) -> Batch:
        jobs = self._jobs
        if not jobs.task.command:
            return Batch(jobs, replace(job, files=tuple(files)), files, required)
        task = jobs.task.model_copy(update={"command": self._command_for(files)})
        jobs = replace(jobs, task=task)
        return Batch(jobs, replace(job, command=jobs.plan.script, runner=jobs.plan.runner), files, required)

    def _command_for(self, files: Sequence[str]) -> str:
        """Return the command that runs these test files or, with none, all of the project's tests."""
        jobs = self._own_jobs
        return jobs.plan.runner.for_files(jobs.task.command or "", files) or detected_command(jobs.files, files)

    def _test_files(self, changes: Changes) -> list[str]:
        """Return the test files, less the examples and those that the task runs whole."""
        files = (path for path in self._workspace.files if changes.get(path, b"") is not None)
        tests = filter(self._is_test_file, files)
        return sorted(path for path in tests if not _is_example(path) and not self._is_chosen(path))

    def _is_test_file(self, path: str) -> bool:
        """Return whether it is one that the runner can be asked to run."""
        pattern = self._jobs.plan.runner.test_file
        return bool(pattern and re.search(pattern, path))

    def _is_chosen(self, path: str) -> bool:
        """Return whether the task runs the whole file. Any option may leave some of it out."""
        if any(argument.startswith("-") for argument in self._arguments):
            return False
        return any(under(path, posixpath.normpath(argument)) for argument in self._arguments)

    def _none_run(self, reason: str) -> Checked:
        return Checked(notes=[reason], left_out=self._count(self._test_files({})))

    def _count(self, names: Iterable[str]) -> int:
        """Count the tests, given by their ids or their files."""
        return sum(1 if "::" in name else count_tests(self._workspace.original(name) or b"") for name in names)

    def _summary(self, results: Sequence[BatchResult]) -> Checked:
        outcomes = {name: test for result in results for name, test in result.outcomes.items()}
        passed = sum(test.passed for test in outcomes.values() if test.id not in (COMMAND_ID, BUILD_ID))
        for result in results:
            if result.broken:
                failing = [test for test in result.outcomes.values() if test.failing]
                failure = next((test for test in failing if under(result.broken[0], test.id)), None)
                return Checked(passed + len(result.broken), result.broken, failure=failure)

        left_out, late, unfinished = 0, [], []
        for result in results:
            names, count = self._not_run(result)
            left_out += count
            late += names
            if result.batch.required:
                unfinished += names
                unfinished += [name for name, test in result.outcomes.items() if test.outcome == "timeout"]
        notes = []
        if left_out:
            notes.append(f"There was no time for about {left_out} of the project's other tests, from {late[0]} on.")
        elif late:
            notes.append("There was no time to run all of the project's other tests.")
        flaky = sorted(name for result in results for name in result.flaky)
        if flaky:
            notes.append(f"The final check left out what is flaky without the patch: {first_few(flaky, 1)}.")
        red = sorted(name or "conftest.py" for name, test in outcomes.items() if test.failing and name not in flaky)
        if red:
            notes.append(f"The final check left out what does not pass without the patch: {first_few(red, 1)}.")
        if self._deselected:
            notes.append(f"The final check left out what you deselected: {first_few(self._deselected, 1)}.")
        return Checked(passed, notes=notes, left_out=left_out, unfinished=unfinished)

    def _not_run(self, result: BatchResult) -> tuple[list[str], int]:
        """Return the tests or files of a batch that time did not reach, and how many tests that is."""
        if not result.is_cut:
            return [], 0
        if result.collected:
            names = [name for name in result.collected if name not in result.outcomes]
            return names, len(names)
        names = list(result.batch.job.only or result.batch.files)
        return names or [self._jobs.task.command or "pytest"], self._count(names)


class _Schedule:
    """Runs batches in order on all the cores, until they are done, their time is up, or one shows a break."""

    def __init__(
        self, pool: Pool, breakage: Breakage, optional_seconds: float, start_up: float, cancelled: threading.Event
    ) -> None:
        """Optional batches start for `optional_seconds`, and then have the time of one `start_up` in which to end."""
        self._pool, self._breakage, self._cancelled = pool, breakage, cancelled
        self._waiting: deque[Batch] = deque()
        self._results: list[BatchResult] = []
        self._lock = threading.Lock()
        self._end = time.monotonic() + _SHARE_OF_TIME * pool.seconds_left
        self._optional_seconds, self._optional_end = optional_seconds, math.inf
        self._start_up = start_up

    def run(self, batches: Iterable[Batch], workers: int) -> list[BatchResult]:
        """Use threads of our own, since the caller may be holding one of the pool's."""
        self._waiting.extend(batches)
        workers = min(workers, len(self._waiting))
        # The sandboxes close first, which ends the jobs that the threads are waiting for.
        with ThreadPoolExecutor(workers) as threads, ExitStack() as stack:
            sandboxes = [stack.enter_context(closing(self._pool.open())) for _ in range(workers)]
            for future in as_completed([threads.submit(self._work, sandbox) for sandbox in sandboxes]):
                if breaking := future.result():
                    return [*self._results, breaking]
        return self._results

    def _work(self, sandbox: Sandbox) -> BatchResult | None:
        """Run batches until none is left, or return the first result that shows a break."""
        while taken := self._take():
            batch, seconds = taken
            if seconds <= 0:
                self._results.append(BatchResult(batch))
                continue
            result = self._breakage.run(sandbox, batch, min(seconds, batch.job.total))
            if result.broken:
                return result
            parts = _by_folder(batch)
            if result.outcomes and not result.collected and len(parts) > 1:
                # One folder's conftest.py may have kept the others from being collected.
                self._waiting.extendleft(parts)
            else:
                self._results.append(result)
        return None

    def _take(self) -> tuple[Batch, float] | None:
        """Return the next batch, and the seconds that it has."""
        with self._lock:
            if not self._waiting or self._cancelled.is_set():
                return None
            batch, now = self._waiting.popleft(), time.monotonic()
            if batch.required:
                return batch, self._end - now
            self._optional_end = min(self._optional_end, now + self._optional_seconds)
            if now >= self._optional_end:
                return batch, 0.0
            return batch, min(self._end, self._optional_end + self._start_up) - now


def _round_robin(files: Sequence[str], workers: int) -> list[Sequence[str]]:
    """Share the files out in turn, so that each worker starts with one of the first."""
    return [files[worker::workers] for worker in range(min(workers, len(files)))]


def _is_example(path: str) -> bool:
    """Return whether the test file is in docs, examples or fixtures. Some projects keep their tests in `testing`."""
    return is_auxiliary(path.removeprefix("testing/"))


def _by_folder(batch: Batch) -> list[Batch]:
    folders: dict[str, list[str]] = {}
    for path in batch.files:
        folders.setdefault(posixpath.dirname(path), []).append(path)
    return [replace(batch, job=replace(batch.job, files=tuple(files)), files=files) for files in folders.values()]
