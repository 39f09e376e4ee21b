"""Sharing the effort among (generator, site) pairs, by pUCT."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Arm

_VISIT = 3.0  # effort that counts as one visit
_FIRST_BATCH = 8  # batches double from this, so that an early fix is seen early
_BATCH_EFFORT = 2.0


@dataclass
class _Record:
    effort: float = 0.0
    asked: int = 0
    told: int = 0
    noticed: int = 0  # candidates that made some test come out differently
    best: float = 0.0  # gain


class Bandit:
    def __init__(self, arms: Sequence[Arm]) -> None:
        self._records = {arm: _Record() for arm in arms}
        self._open = list(arms)
        self.effort = 0.0

    def choose(self, screened: bool, unscreened: bool) -> Arm | None:
        """Return the arm whose turn it is, among the kinds that are allowed."""
        allowed = [arm for arm in self._open if (screened if arm.screened else unscreened)]
        return max(allowed, key=self._bound, default=None)

    def has_started(self, arm: Arm) -> bool:
        return self._records[arm].asked > 0

    def batch(self, arm: Arm) -> int:
        """Return how many candidates to ask for: fewer at first, and fewer where each takes long."""
        record = self._records[arm]
        affordable = int(_BATCH_EFFORT * record.asked / record.effort) if record.effort else arm.batch
        return max(1, min(arm.batch, max(_FIRST_BATCH, record.asked), affordable))

    def charge(self, arm: Arm, count: int, evaluating: float) -> None:
        """Count a batch that has been asked for. An empty one retires its arm."""
        record = self._records[arm]
        effort = evaluating + count * arm.effort + (0.0 if record.asked or not count else arm.first_effort)
        record.effort += effort
        record.asked += count
        self.effort += effort
        if not count:
            self._open.remove(arm)

    def reward(self, arm: Arm, evaluation: Evaluation) -> None:
        record = self._records[arm]
        record.told += 1
        record.noticed += evaluation.changed
        record.best = max(record.best, evaluation.gain)

    def _bound(self, arm: Arm) -> float:
        """Only an arm's best gain counts, spread over its visits, or one easy half-fix would keep its turn for ever."""
        record = self._records[arm]
        visits = (record.effort if record.asked else arm.first_effort) / _VISIT
        # Lower the prior of a site whose edits change no test's outcome.
        prior = arm.prior * math.sqrt((1 + record.noticed) / (1 + record.told))
        return record.best / max(1.0, visits) + prior * math.sqrt(1 + self.effort / _VISIT) / (1 + visits)
