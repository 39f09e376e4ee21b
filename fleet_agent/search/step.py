"""What the search sees of one position in a reply."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fleet_agent.search.arrays import Array, ArrayLike, as_array, is_tensor, log_softmax

TOP_K = 32
# A token outside the top k is taken to be this many nats less likely than the last one inside.
_BEYOND_TOP_K = 1.5


class Uncertainty(NamedTuple):
    """Entropy scaled by 1/ln V, and varentropy scaled by 4/ln² V."""

    entropy: float
    varentropy: float


def uncertainties(logits: ArrayLike) -> list[Uncertainty]:
    """Return one pair for each row of `logits`, [n, V]."""
    scale, pairs = math.log(logits.shape[-1]), []
    for row in as_array(logits):  # a row fits the processor's cache
        logprobs = log_softmax(row).clip(min=-80.0)  # masked tokens would give 0 * -inf
        probs = np.exp(logprobs)
        entropy = -float((probs * logprobs).sum())
        varentropy = float((probs * np.square(logprobs + entropy)).sum())
        pairs.append(Uncertainty(entropy / scale, 4 * varentropy / scale**2))
    return pairs


def top_k(logits: ArrayLike) -> tuple[list[list[int]], Array, Array]:
    """Return the likeliest tokens of each row of `logits`, their logits, and their log-probabilities."""
    k = min(TOP_K, logits.shape[-1])
    if is_tensor(logits):  # reduced on its own device, since a vocabulary is slow to copy from a GPU
        logits = logits.float()
        values, tokens = logits.topk(k)
        return tokens.tolist(), as_array(values), as_array(values - logits.logsumexp(-1, keepdim=True))
    logits = as_array(logits)
    tokens = np.argsort(-logits)[:, :k]
    return tokens.tolist(), np.take_along_axis(logits, tokens, -1), np.take_along_axis(log_softmax(logits), tokens, -1)


@dataclass(slots=True, eq=False)
class Step:
    """The model's view of the next token."""

    choices: dict[int, float]  # the top k tokens, likeliest first, with their log-probabilities
    top_logit: float
    hidden: Array  # [width], from the lens layer. Empty where only probabilities can be read
    uncertainty: Uncertainty | None = None  # under the lens: filled in only where it can matter

    def __post_init__(self) -> None:
        self.hidden = as_array(self.hidden)

    @property
    def greedy(self) -> int:
        return next(iter(self.choices))

    @property
    def doubt(self) -> float:
        """1 less the probability of the likeliest token."""
        return 1 - math.exp(self.choices[self.greedy])

    @property
    def seen(self) -> Uncertainty:
        if self.uncertainty is None:
            raise ValueError("This step has not been under the lens: pass lens logits to Step.batch.")
        return self.uncertainty

    def logprob(self, token: int) -> float:
        if token in self.choices:
            return self.choices[token]
        return next(reversed(self.choices.values())) - _BEYOND_TOP_K

    def priors(self, temperature: float) -> dict[int, float]:
        """Return the softmax of the top k at `temperature`."""
        top = self.choices[self.greedy]
        weights = {token: math.exp((logprob - top) / temperature) for token, logprob in self.choices.items()}
        total = sum(weights.values())
        return {token: weight / total for token, weight in weights.items()}

    @staticmethod
    def batch(logits: ArrayLike, hidden: ArrayLike, lens: ArrayLike | None = None) -> list["Step"]:
        """Make steps from final logits [n, V], hidden states [n, width] and, optionally, lens logits [n, V]."""
        tokens, values, logprobs = top_k(logits)
        seen = [None] * len(logits) if lens is None else uncertainties(lens)
        columns = (tokens, logprobs.tolist(), values[:, 0].tolist(), as_array(hidden).copy(), seen)
        return [
            Step(dict(zip(ids, scores, strict=True)), top, state, uncertainty)
            for ids, scores, top, state, uncertainty in zip(*columns, strict=True)
        ]
