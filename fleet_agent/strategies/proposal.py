"""What a strategy hands to the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from fleet_agent.repair.edits import Edit
from fleet_agent.reward.verdict import Verdict
from fleet_agent.search.step import Step
from fleet_agent.strategies.frame import Frame

MAX_DUDS = 24  # replies in a row that are repeats or no programs, after which a site counts as exhausted


@dataclass(frozen=True)
class Departure:
    """Where a reply leaves the one that it came from."""

    position: int
    old: Sequence[int]
    new: Sequence[int]
    step: Step | None = None  # for a splice: the view from which it left


@dataclass(frozen=True, eq=False)
class Proposal:
    frame: Frame
    edit: Edit
    how: str
    tokens: Sequence[int]
    steps: Sequence[Step]
    departure: Departure | None = None

    @property
    def choices(self) -> list[tuple[Step, int]]:
        """The tokens that the search chose, as against the model or the old code."""
        if self.departure and self.departure.step:
            return [(self.departure.step, self.tokens[self.departure.position])]
        return [(step, token) for step, token in zip(self.steps, self.tokens, strict=True) if token != step.greedy]


class Proposer(Protocol):
    def propose(self) -> Proposal | None:
        """A program that has not been tested, or None when there are no more."""

    def learn(self, proposal: Proposal, verdict: Verdict) -> Sequence[tuple[int, int]]:
        """Take in the verdict. Returns the attempt's trajectory, as (position, state)."""

    def reframe(self, frame: Frame) -> None:
        """Go on under a new prompt, keeping what has been learned."""


Strategy = Callable[[Frame], Proposer]


def first_departure(tokens: Sequence[int], steps: Sequence[Step]) -> Departure | None:
    """The first token that is not the greedy one."""
    for position, (token, step) in enumerate(zip(tokens, steps, strict=True)):
        if token != step.greedy:
            return Departure(position, [step.greedy], [token])
    return None
