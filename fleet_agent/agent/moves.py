"""Whether to fork a reply, refine it or restart: one pUCT over the three, with graded rewards."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

from fleet_agent.agent.turn import Move
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.chat import is_capable
from fleet_agent.search.memory import Likeness

_NO_GAIN, _SAME_FAILURE = 0.4, 0.5  # the reward of an edit that changes nothing; the share left to a repeated failure


@dataclass(frozen=True)
class Plan:
    priors: Mapping[Move, float]
    rounds: int  # how many failures in a row are answered at once
    likeness: Likeness = "hidden"


def plan_for(strategy: str, billions: float | None) -> Plan:
    if strategy == "sampling":
        return Plan({"restart": 1.0}, rounds=0)
    if strategy == "refining":
        return Plan({"refine": 0.99, "restart": 0.01}, rounds=10**6)
    likeness: Likeness = (
        "logits" if strategy == "fleet-logits" else "prefix" if strategy == "fleet-prefixes" else "hidden"
    )
    if not is_capable(billions):
        return Plan({"restart": 0.45, "fork": 0.45, "refine": 0.1}, 0, likeness)
    return Plan({"restart": 0.35, "fork": 0.3, "refine": 0.35}, 2, likeness)


class Moves:
    """A move's visits are counted in tokens, so a fork that writes a tenth of a reply is a tenth of a visit."""

    def __init__(self, priors: Mapping[Move, float]) -> None:
        self._priors = priors
        self._under_way: Counter[Move] = Counter()  # each counts as a whole reply, so that requests side by side differ
        self._tokens: Counter[Move] = Counter()
        self._whole_replies: list[int] = []
        self._rewards: dict[Move, list[float]] = {move: [] for move in priors}
        self._failures: set[str] = set()

    def choose(self, possible: Collection[Move]) -> Move:
        whole = max(1.0, fmean(self._whole_replies or [1]))
        visits = {move: self._under_way[move] + self._tokens[move] / whole for move in self._priors}

        def bound(move: Move) -> float:
            mean = (_NO_GAIN + sum(self._rewards[move])) / (1 + len(self._rewards[move]))
            return mean + self._priors[move] * math.sqrt(1 + sum(visits.values())) / (1 + visits[move])

        return max((move for move in self._priors if move in possible), key=bound)

    def begin(self, move: Move) -> None:
        self._under_way[move] += 1

    def charge(self, move: Move, tokens: int) -> None:
        self._under_way[move] -= 1
        self._tokens[move] += max(1, tokens)
        self._whole_replies += [tokens] * (move != "fork")

    def grade(self, evaluation: Evaluation) -> float:
        """Return a reward in [0, 1], from the tests gained and lost. A failure that is known already earns less."""
        reward = _NO_GAIN + evaluation.gain * (1 - _NO_GAIN if evaluation.gain > 0 else _NO_GAIN * 0.9)
        is_repeat = bool(evaluation.failure) and (evaluation.failure in self._failures or not evaluation.changed)
        self._failures.add(evaluation.failure)
        return reward * (_SAME_FAILURE if is_repeat else 1.0)

    def credit(self, move: Move, reward: float) -> None:
        self._rewards.setdefault(move, []).append(reward)
