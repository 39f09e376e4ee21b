"""The interface of a decoding strategy, and the proposals that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.backend import Reply
from fleet_agent.repairs.small_model.editor import SpanEdit
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.step import Step

MAX_USELESS_REPLIES = 24  # a site is exhausted after this many repeated or invalid replies in a row


@dataclass(frozen=True)
class ForkPoint:
    """Where a reply branches off the one that it came from."""

    position: int
    old: Sequence[int]
    new: Sequence[int]
    step: Step | None = None  # for a splice: the decoding step at which it branched


@dataclass(frozen=True, eq=False)
class Proposal:
    site_prompt: SitePrompt
    edit: SpanEdit
    how: str
    tokens: Sequence[int]
    steps: Sequence[Step]
    fork_point: ForkPoint | None = None

    @property
    def choices(self) -> list[tuple[Step, int]]:
        """The tokens that the search chose, rather than the model or the old code."""
        if self.fork_point and self.fork_point.step:
            return [(self.fork_point.step, self.tokens[self.fork_point.position])]
        return [(step, token) for step, token in zip(self.steps, self.tokens, strict=True) if token != step.greedy]


class Proposer(Protocol):
    def propose(self) -> Proposal | None:
        """Return a program that has not been tested, or None when there are no more."""

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        """Receive the proposal's evaluation. Return its trajectory, as (position, state) pairs."""


@runtime_checkable
class HasSpares(Protocol):
    """A proposer that finds more programs than it has attempts for."""

    def spares(self, count: int) -> list[Proposal]:
        """Return up to `count` further programs, to be screened. `learn` takes their verdicts too."""


Strategy = Callable[[SitePrompt], Proposer]


def proposal_of(site_prompt: SitePrompt, reply: Reply, how: str, fork: ForkPoint | None = None) -> Proposal | None:
    """Return a whole reply as a proposal, if it is a new program. `how` names it unless it is the greedy one."""
    edit = site_prompt.admit(site_prompt.edit(reply.tokens))
    if edit is None:
        return None
    fork = fork or first_fork(reply.tokens, reply.steps)
    return Proposal(site_prompt, edit, how if fork else "greedy", reply.tokens, reply.steps, fork)


def first_fork(tokens: Sequence[int], steps: Sequence[Step]) -> ForkPoint | None:
    """Return the first position whose token is not the greedy one."""
    for position, (token, step) in enumerate(zip(tokens, steps, strict=True)):
        if token != step.greedy:
            return ForkPoint(position, [step.greedy], [token])
    return None
