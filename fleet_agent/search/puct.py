"""pUCT: which action deserves the next visit, and the penalty that makes a decoder take it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from fleet_agent.search.step import Step

NO_TASK_PRIOR = 0.5


@dataclass(slots=True)
class Tally:
    """Visits and the reward that they brought."""

    visits: int = 0
    total: float = 0.0

    @property
    def mean(self) -> float:
        return self.total / self.visits if self.visits else 0.0

    def add(self, reward: float) -> None:
        self.visits += 1
        self.total += reward


def score(tally: Tally, prior: float, all_visits: int) -> float:
    """Return the mean reward plus a bonus that falls with visits, weighted by the prior."""
    return prior * (tally.mean + math.sqrt(all_visits) / (1 + tally.visits))


def bound(prior: float, tally: Tally, all_visits: int) -> float:
    """Return the additive form of the score, for sharing a budget: with equal rewards, visits follow the priors."""
    return tally.mean + prior * math.sqrt(all_visits) / (1 + tally.visits)


def select(
    tried: Mapping[int, Tally], priors: Mapping[int, float], task: Mapping[int, float] | None = None
) -> int | None:
    """Return the tried token to take again, or None if exploration wins. `task` has the task priors."""
    task = task or {}
    visits = sum(tally.visits for tally in tried.values())
    untried = [
        prior * task.get(token, NO_TASK_PRIOR) / NO_TASK_PRIOR for token, prior in priors.items() if token not in tried
    ]
    winner, best = None, sum(untried) * math.sqrt(visits) / (1 + visits) if untried else -math.inf
    for token, tally in tried.items():
        value = task.get(token, NO_TASK_PRIOR) * score(tally, priors.get(token, 0.0), visits)
        if token in priors and value > best:
            winner, best = token, value
    return winner


def penalised(step: Step, tried: Mapping[int, Tally], winner: int | None) -> dict[int, float]:
    """The top k log-probabilities, with λ taken from every tried token but the winner.

    λ is the largest logit, but never less than the spread of the top k: where logits are small or
    negative, the raw value would be no penalty, or a bonus.
    """
    penalty = max(step.top_logit, max(step.choices.values()) - min(step.choices.values()) + 1.0)
    return {
        token: logprob - penalty if token in tried and token != winner else logprob
        for token, logprob in step.choices.items()
    }
