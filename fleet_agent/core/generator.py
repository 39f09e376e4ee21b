"""The interface of a candidate generator."""

from collections.abc import Sequence
from typing import Protocol

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation

Trajectory = Sequence[tuple[int, int]]  # (position, state) for each of VectorDSU's states that a reply passed


class Generator(Protocol):
    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        """Return up to `count` new candidates, likeliest first, or none when there are no more."""

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        """Receive a candidate's evaluation, in the order of `ask`. Return its trajectory, if it has one."""
