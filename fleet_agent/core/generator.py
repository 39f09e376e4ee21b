"""What the loop asks of a source of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation

Trajectory = Sequence[tuple[int, int]]  # (position, state) for each of VectorDSU's states that a reply passed


class Generator(Protocol):
    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        """Return up to `count` new candidates, likeliest first, or none when there are no more."""

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        """Take in an evaluation, in the order of asking. Return the candidate's trajectory, if it has one."""


@dataclass(frozen=True, eq=False)
class Arm:
    """A generator at one site, and the terms on which the bandit gives it a turn.

    Effort is in nominal seconds. They are constants, so that the clock decides nothing.
    """

    name: str
    generator: Generator
    prior: float  # its weight, while nothing has been learned
    batch: int = 1
    screened: bool = False  # its candidates are screened, and only the promising ones become attempts
    sequential: bool = False  # it must be told of one batch before it is asked for the next
    effort: float = 0.0  # of making one candidate
    first_cost: float = 0.0  # what its first candidate is expected to cost
    first_effort: float = 0.0  # of getting ready
    follower: "Arm | None" = None  # is asked right after it, and has no turn of its own
