"""What the search has learned: its states, the tokens taken at each, and the rewards that followed."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fleet_agent.search.arrays import ArrayLike
from fleet_agent.search.dsu import VectorDSU
from fleet_agent.search.puct import Tally
from fleet_agent.search.step import Step

# What makes two steps one state: similar hidden vectors, similar probabilities, or an equal prefix.
Likeness = Literal["hidden", "logits", "prefix"]
NEUTRAL = 0.5  # the reward that says nothing either way
_FOLDED_WIDTH = 509


@dataclass(slots=True)
class State:
    tally: Tally = field(default_factory=Tally)
    tried: dict[int, Tally] = field(default_factory=dict)  # by token


class Memory:
    def __init__(self, similarity: float, likeness: Likeness = "hidden") -> None:
        """`similarity` is the least cosine of two vectors that are one state."""
        self.dsu = VectorDSU(similarity)
        self.states: defaultdict[int, State] = defaultdict(State)
        self._likeness = likeness
        self._by_prefix: dict[Hashable, int] = {}

    def state_of(self, prefix: Hashable, step: Step) -> int:
        """Return the state of the step after `prefix`, which may be new. A prefix keeps its first state."""
        if prefix not in self._by_prefix:
            self._by_prefix[prefix] = self._assign(step)
        return self._by_prefix[prefix]

    def recall(self, hidden: ArrayLike) -> State | None:
        """Return what is known about the state of `hidden`. Changes nothing."""
        state = self.dsu.find(hidden)
        return None if state is None else self.states.get(state)

    def back_up(self, trajectory: Sequence[tuple[int, int]], reward: float) -> None:
        """Credit `reward` to each (state, token) of a trajectory: once, however often a cycle passes it."""
        for state in dict.fromkeys(state for state, _ in trajectory):
            self.states[state].tally.add(reward)
        for state, token in dict.fromkeys(trajectory):
            self.states[state].tried.setdefault(token, Tally()).add(reward)

    def advantage(self, state: int) -> float:
        """Return how well attempts through this state have done: above 0 is good. It grows with the evidence."""
        if state not in self.states:
            return 0.0
        tally = self.states[state].tally
        return 2 * (tally.mean - NEUTRAL) * math.log1p(tally.visits)

    def _assign(self, step: Step) -> int:
        if self._likeness == "prefix":
            return len(self._by_prefix)
        if self._likeness == "hidden" and len(step.hidden):
            return self.dsu.add(step.hidden)
        return self.dsu.add(_folded(step))


def _folded(step: Step) -> list[float]:
    """Return the roots of the probabilities in a short vector. The cosine of two is the Bhattacharyya coefficient."""
    vector = [0.0] * _FOLDED_WIDTH
    for token, logprob in step.choices.items():
        vector[token % _FOLDED_WIDTH] += math.exp(logprob / 2)
    return vector
