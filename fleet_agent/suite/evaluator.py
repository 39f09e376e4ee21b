"""Tests as the evaluator: screening and scoring, spread over the pool."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import groupby

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import Meter
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.diagnosis.failures import summary
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool, Worker
from fleet_agent.suite import screen
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.other_tests import OtherTests
from fleet_agent.suite.score import score

_SWAP_EFFORT, _FILES_EFFORT = 0.01, 0.5  # nominal seconds for one candidate
_LEAST_CHUNK = 16  # fewer are not worth another worker's collecting the tests
_SLOW_TEST, _HANG = 0.5, 0.25  # seconds


class TestEvaluator:
    __test__ = False

    def __init__(self, jobs: Jobs, workspace: Workspace, pool: Pool, meter: Meter) -> None:
        self._jobs, self._workspace, self._pool, self._meter = jobs, workspace, pool, meter
        self._others, self._one_at_a_time = OtherTests(jobs, workspace, pool), threading.Lock()

    def effort(self, candidate: Candidate, suite: SuiteResult, screened: bool) -> float:
        return effort_of(candidate, suite, self._jobs, screened)

    def start(
        self, candidates: Sequence[Candidate], suite: SuiteResult, screened: bool
    ) -> Callable[[], list[Evaluation]]:
        if screened:
            futures = [
                self._pool.submit(lambda worker, chunk=chunk: self._screen(chunk, suite, worker))  # type: ignore[misc]
                for chunk in self._chunks(candidates, suite)
            ]
        else:
            futures = [
                self._pool.submit(lambda worker, one=one: [self._score(one, suite, worker)])  # type: ignore[misc]
                for one in candidates
            ]

        def results() -> list[Evaluation]:
            with self._meter.timing("screening" if screened else "tests"):
                return [evaluation for future in futures for evaluation in future.result()]

        return results

    def _score(self, candidate: Candidate, suite: SuiteResult, worker: Worker) -> Evaluation:
        """A linter says nothing of behaviour, so an edit that satisfies one must pass the project's tests too."""
        evaluation = score(candidate, suite, self._jobs, self._workspace, worker.for_files)
        if not (evaluation.clears and self._jobs.plan.runner.lints):
            return evaluation
        with self._one_at_a_time:
            others = self._others.check(suite, candidate.changes)
        if not others.broken:
            return evaluation
        test = others.failure or Outcome(id=others.broken[0], outcome="failed", message="it no longer runs")
        said = {"failure": f"it breaks {test.id}: {summary(test)}", "failed_test": test.id, "output": test.message}
        lost = {"reward": 0.0, "gain": -1.0, "clears": False, "on_track": False, "broken": tuple(others.broken[:100])}
        return evaluation.model_copy(update=said | lost)

    def _chunks(self, candidates: Sequence[Candidate], suite: SuiteResult) -> list[list[Candidate]]:
        """Split into runs that are screened alike. No result may depend on the split, so a run has one place."""

        def manner(candidate: Candidate) -> object:
            swaps = screen.is_screened_by_swapping(candidate, suite, self._jobs)
            return (candidate.origin.targets, screen.functions_of(candidate)) if swaps else candidate

        runs = [list(run) for _, run in groupby(candidates, manner)]
        size = max(_LEAST_CHUNK, math.ceil(len(candidates) / self._pool.size))
        return [run[start : start + size] for run in runs for start in range(0, len(run), size)]

    def _screen(self, chunk: list[Candidate], suite: SuiteResult, worker: Worker) -> list[Evaluation]:
        found: Sequence[Evaluation | None] = [None] * len(chunk)
        if screen.is_screened_by_swapping(chunk[0], suite, self._jobs):
            found = screen.by_swapping(chunk, suite, self._jobs, worker.for_screening)
        return [
            evaluation or screen.from_files(candidate, suite, self._jobs, worker.for_files)
            for candidate, evaluation in zip(chunk, found, strict=True)
        ]


def effort_of(candidate: Candidate, suite: SuiteResult, jobs: Jobs, screened: bool) -> float:
    """A slow test counts by the power of four nearest its time, so that the clock's noise decides nothing."""
    test = suite.failing[candidate.origin.targets[0]]
    seconds = test.seconds + test.fixture_seconds
    slowness = 4.0 ** round(math.log(seconds, 4)) if seconds > _SLOW_TEST else 0.0
    slowness = _HANG if test.outcome == "timeout" else slowness
    return slowness + (
        _SWAP_EFFORT if screened and screen.is_screened_by_swapping(candidate, suite, jobs) else _FILES_EFFORT
    )
