"""Sharing the effort among (generator, site) pairs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Arm

_FIRST_BATCH = 4  # batches double from this, so that an early fix is seen early
_BATCH_EFFORT = 1.0
_MOMENT = 0.5  # seconds
_MODEL = 0.06  # the bound of the model's first reply, at a site that is certain
_EVEN, _USUAL_EFFORT = 6.0, 0.01  # an edit of this cost, screened with this effort, has a bound of 1


@dataclass
class _Record:
    cost: float  # of its latest candidate
    effort: float = 0.0
    asked: int = 0
    told: int = 0
    noticed: int = 0  # candidates that made some test come out differently
    best: float = 0.0  # gain


class Bandit:
    def __init__(self, arms: Sequence[Arm]) -> None:
        self._records = {arm: _Record(arm.first_cost) for leader in arms for arm in (leader, leader.follower) if arm}
        self._open = list(arms)
        self.effort, self._visits = 0.0, 0
        self._author = next((arm.author for arm in arms if arm.author), None)

    def choose(self, screened: bool, unscreened: bool) -> Arm | None:
        """Return the arm whose turn it is, among the kinds that are allowed."""
        is_writing = self._author is not None and self._author.is_busy

        def is_allowed(arm: Arm) -> bool:
            if arm.author:
                return arm.author.is_ready and (is_writing or unscreened) and arm.share() > 0
            return screened if arm.screened else unscreened and not is_writing

        allowed = list(filter(is_allowed, self._open))
        return max(allowed, key=lambda arm: math.inf if arm.author and is_writing else self._bound(arm), default=None)

    def wait_for_reply(self) -> bool:
        """Wait a moment if the model is writing, and return whether it was."""
        if self._author and self._author.is_busy:
            self._author.wait(_MOMENT)
            return True
        return False

    def close(self) -> None:
        if self._author:
            self._author.close()

    def has_started(self, arm: Arm) -> bool:
        return self._records[arm].asked > 0

    def is_promising(self, arm: Arm) -> bool:
        """Return whether the arm is new or has brought the tests nearer, so that its result may decide the turn."""
        return not self._records[arm].told or self._records[arm].best > 0

    def batch(self, arm: Arm) -> int:
        """Return how many candidates to ask for: fewer at first, and fewer where each takes long."""
        if arm.sequential:  # the goal may act on any batch, so rival readings of an error must all be in one
            return arm.batch
        record = self._records[arm]
        affordable = int(_BATCH_EFFORT * record.asked / record.effort) if record.effort else arm.batch
        return max(1, min(arm.batch, max(_FIRST_BATCH, 2 * record.asked), affordable))

    def charge(self, arm: Arm, candidates: Sequence[Candidate], evaluating: float) -> None:
        """Count a batch that has been asked for. An empty one retires its arm, unless that is writing."""
        if arm.author.is_open if arm.author else candidates:
            self._count(arm, candidates, evaluating)
        else:
            self._open = [other for other in self._open if other is not arm]

    def _count(self, arm: Arm, candidates: Sequence[Candidate], evaluating: float) -> None:
        if not candidates:
            return
        record = self._records[arm]
        effort = evaluating + len(candidates) * arm.effort + (0.0 if record.asked else arm.first_effort)
        record.effort += effort
        record.asked += len(candidates)
        record.cost = candidates[-1].origin.cost
        self.effort += effort
        self._visits += not arm.screened

    def reward(self, arm: Arm, evaluation: Evaluation) -> None:
        record = self._records[arm]
        record.told += 1
        record.noticed += evaluation.changed
        record.best = max(record.best, evaluation.gain)

    def _bound(self, arm: Arm) -> float:
        """Return how likely the arm's next effort is to find the fix.

        An arm that is screened knows that from the cost of its edits. For the model it is pUCT's bound, in which only
        the best gain counts, or one easy half-fix would keep its turn for ever.
        """
        record = self._records[arm]
        # Lower the prior of a site whose edits change no test's outcome.
        prior = arm.prior * arm.share() * math.sqrt((1 + record.noticed) / (1 + record.told))
        if arm.screened:
            each = max(_USUAL_EFFORT, record.effort / record.asked) if record.asked else _USUAL_EFFORT
            return prior * (1 + 2 * record.best) * math.exp(_EVEN - record.cost) * _USUAL_EFFORT / each
        mean = record.best / max(1, record.told)
        return _MODEL * (mean / math.sqrt(1 + self._visits) + prior / (1 + record.asked))
