"""The search graph: VectorDSU's states, the tokens taken at each, and the rewards that followed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch

from fleet_agent.search.dsu import VectorDSU
from fleet_agent.search.puct import Tally


@dataclass(slots=True)
class State:
    """Statistics of one state. Different prefixes can reach it, so `successors` may form cycles."""

    tally: Tally = field(default_factory=Tally)
    tried: dict[int, Tally] = field(default_factory=dict)
    successors: Counter[tuple[int, int]] = field(default_factory=Counter)  # (token, next state)


class Memory:
    def __init__(self, similarity: float) -> None:
        self.dsu = VectorDSU(similarity)
        self.states: defaultdict[int, State] = defaultdict(State)

    def recall(self, hidden: torch.Tensor) -> State | None:
        """What is known about the state of `hidden`. Changes nothing."""
        state = self.dsu.find(hidden)
        return None if state is None else self.states.get(state)

    def back_up(self, trajectory: Sequence[tuple[int, int]], reward: float) -> None:
        """Credit `reward` to each (state, token) of a trajectory: once, however often a cycle passes it."""
        for state in dict.fromkeys(state for state, _ in trajectory):
            self.states[state].tally.add(reward)
        for state, token in dict.fromkeys(trajectory):
            self.states[state].tried.setdefault(token, Tally()).add(reward)
        for (state, token), (following, _) in pairwise(trajectory):
            self.states[state].successors[token, following] += 1
