"""Screen a batch of candidates in parallel. A screen is a quick test run that can only reject."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.sandbox.pool import Worker
from fleet_agent.suite import screen
from fleet_agent.suite.suite import Suite

SWAP_EFFORT, _FILES_EFFORT = 0.01, 0.5  # nominal seconds for one candidate
_MIN_CHUNK = 16  # fewer are not worth another worker's collecting the tests
_SLOW_TEST_SECONDS, _TIMEOUT_EFFORT = 0.5, 0.25


class Screener:
    def __init__(self, suite: Suite) -> None:
        self._suite, self._jobs = suite, suite.jobs

    def screen(self, candidates: Sequence[Candidate]) -> list[Evaluation]:
        """Return a quick verdict for each of the candidates, which share a baseline."""
        if not candidates:
            return []
        results = self._suite.with_sentinels(candidates[0].baseline.suite)
        chunks = self._chunks(candidates, results)
        futures = [self._suite.pool.submit(partial(self._screen, chunk, results)) for chunk in chunks]
        return [evaluation for future in futures for evaluation in future.result()]

    def effort(self, candidates: Sequence[Candidate]) -> float:
        """Return the nominal seconds that screening them takes."""
        return sum(map(self._effort, candidates))

    def _effort(self, candidate: Candidate) -> float:
        """Return the nominal seconds. A slow test's time is rounded to a power of four, to remove noise."""
        results = candidate.baseline.suite
        effort = SWAP_EFFORT if screen.is_screened_by_swapping(candidate, results, self._jobs) else _FILES_EFFORT
        test = results.failing[candidate.origin.targets[0]]
        seconds = test.seconds + test.fixture_seconds
        if test.outcome == "timeout":
            return effort + _TIMEOUT_EFFORT
        return effort + 4.0 ** round(math.log(seconds, 4)) if seconds > _SLOW_TEST_SECONDS else effort

    def _chunks(self, candidates: Sequence[Candidate], results: SuiteResult) -> list[list[Candidate]]:
        """Split into chunks that edit the same functions, so that no result depends on how they are split."""

        def group_key(candidate: Candidate) -> object:
            swaps = screen.is_screened_by_swapping(candidate, results, self._jobs)
            return (candidate.origin.targets, screen.functions_of(candidate)) if swaps else candidate

        groups = [list(group) for _, group in groupby(candidates, group_key)]
        size = max(_MIN_CHUNK, math.ceil(len(candidates) / self._suite.pool.size))
        return [group[start : start + size] for group in groups for start in range(0, len(group), size)]

    def _screen(self, chunk: list[Candidate], results: SuiteResult, worker: Worker) -> list[Evaluation]:
        found: Sequence[Evaluation | None] = [None] * len(chunk)
        if screen.is_screened_by_swapping(chunk[0], results, self._jobs):
            found = screen.by_swapping(chunk, results, self._jobs, worker.for_screening)
        return [
            evaluation or screen.from_files(candidate, results, self._jobs, worker.for_files)
            for candidate, evaluation in zip(chunk, found, strict=True)
        ]
