"""What rewards have said about states, for a search that forks once per attempt."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from fleet_agent.search.memory import Memory
from fleet_agent.search.step import Step

# What makes two steps one state: VectorDSU on the lens layer, VectorDSU on the output alone, or an equal prefix.
Likeness = Literal["hidden", "logits", "prefix"]
NEUTRAL = 0.5  # the reward that says nothing either way
_LOGIT_WIDTH, _LOGIT_SIMILARITY = 509, 0.995


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A reply, with the step before each token and the state of each step."""

    tokens: Sequence[int]
    steps: Sequence[Step]
    states: Sequence[int]


class Experience:
    def __init__(self, similarity: float, likeness: Likeness = "hidden") -> None:
        self.memory = Memory(_LOGIT_SIMILARITY if likeness == "logits" else similarity)
        self._likeness = likeness
        self._known: dict[Hashable, int] = {}  # a prefix keeps the state that it was first given

    def trajectory(self, prompt: Sequence[int], tokens: Sequence[int], steps: Sequence[Step]) -> Trajectory:
        prefix, states = hash(tuple(prompt)), []
        for token, step in zip(tokens, steps, strict=True):
            if prefix not in self._known:
                self._known[prefix] = self._state(step)
            states.append(self._known[prefix])
            prefix = hash((prefix, token))
        return Trajectory(tokens, steps, states)

    def advantage(self, state: int, token: int | None = None) -> float:
        """Above 0 where forking at this state, or to this token, has paid. It grows with the evidence."""
        known = self.memory.states.get(state)
        tally = known and (known.tally if token is None else known.tried.get(token))
        return 2 * (tally.mean - NEUTRAL) * math.log1p(tally.visits) if tally else 0.0

    def _state(self, step: Step) -> int:
        if self._likeness == "prefix":
            return len(self._known)
        return self.memory.dsu.add(step.hidden if self._likeness == "hidden" else _folded(step))


def _folded(step: Step) -> torch.Tensor:
    """Roots of the probabilities, folded into a short vector: their cosine is the Bhattacharyya coefficient."""
    vector = [0.0] * _LOGIT_WIDTH
    for token, logprob in step.choices.items():
        vector[token % _LOGIT_WIDTH] += math.exp(logprob / 2)
    return torch.tensor(vector)
