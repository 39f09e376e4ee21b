"""A conditional logit, cross-validated by repository: weights that make the right alternatives the cheapest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

Weights = dict[str, float]


@dataclass
class Contest:
    repo: str
    offsets: np.ndarray  # each alternative's cost before any weight
    features: np.ndarray  # [alternatives, weights]
    right: np.ndarray  # of booleans
    share: float = 1.0  # of its bug's say


def fit(contests: Sequence[Contest], start: Mapping[str, float], spread: float) -> Weights:
    """Return the likeliest weights, where each is believed to lie within `spread` of its start."""
    centre = np.array(list(start.values()))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        total, slope = ((weights - centre) ** 2).sum() / (2 * spread**2), (weights - centre) / spread**2
        for contest in contests:
            scores = -(contest.offsets + contest.features @ weights)
            total += contest.share * (logsumexp(scores) - logsumexp(scores[contest.right]))
            expected = softmax(scores) @ contest.features
            slope += contest.share * (softmax(scores[contest.right]) @ contest.features[contest.right] - expected)
        return total, slope

    found = minimize(loss, centre, jac=True, method="L-BFGS-B").x
    return {name: round(float(weight), 2) for name, weight in zip(start, found, strict=True)}


def held_out(contests: Sequence[Contest], start: Mapping[str, float], spread: float, repo: str) -> Weights:
    return fit([contest for contest in contests if contest.repo != repo], start, spread)
