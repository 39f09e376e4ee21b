"""What the search sees of one position in a reply."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch

TOP_K = 32
# A token outside the top k is taken to be this many nats less likely than the last one inside.
_BEYOND_TOP_K = 1.5


class Uncertainty(NamedTuple):
    """Entropy scaled by 1/ln V, and varentropy scaled by 4/ln² V."""

    entropy: float
    varentropy: float


def uncertainties(logits: torch.Tensor) -> list[Uncertainty]:
    """One pair for each row of `logits`, [n, V]."""
    logprobs = logits.float().log_softmax(-1).clamp_(min=-80.0)  # masked tokens would give 0 * -inf
    probs = logprobs.exp()
    entropy = -(probs * logprobs).sum(-1, keepdim=True)
    varentropy = logprobs.add_(entropy).square_().mul_(probs).sum(-1, keepdim=True)
    scale = math.log(logits.shape[-1])
    pairs = torch.cat([entropy / scale, 4 * varentropy / scale**2], dim=-1)
    return [Uncertainty(*pair) for pair in pairs.tolist()]


@dataclass(slots=True, eq=False)
class Step:
    """The model's view of the next token."""

    choices: dict[int, float]  # the top k tokens, likeliest first, with their log-probabilities
    top_logit: float
    hidden: torch.Tensor  # [width], from the lens layer
    uncertainty: Uncertainty | None = None  # under the lens: filled in only where it can matter

    @property
    def greedy(self) -> int:
        return next(iter(self.choices))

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
        """The softmax of the top k at `temperature`."""
        top = self.choices[self.greedy]
        weights = {token: math.exp((logprob - top) / temperature) for token, logprob in self.choices.items()}
        total = sum(weights.values())
        return {token: weight / total for token, weight in weights.items()}

    @staticmethod
    def batch(logits: torch.Tensor, hidden: torch.Tensor, lens: torch.Tensor | None = None) -> list["Step"]:
        """Steps from final logits [n, V], hidden states [n, width] and, if wanted, lens logits [n, V]."""
        logits = logits.float()
        values, tokens = logits.topk(min(TOP_K, logits.shape[-1]))
        logprobs = values - logits.logsumexp(-1, keepdim=True)
        seen = [None] * len(logits) if lens is None else uncertainties(lens)
        states = hidden.to("cpu", torch.float32, copy=True)
        columns = (tokens.tolist(), logprobs.tolist(), values[:, 0].tolist(), states, seen)
        return [
            Step(dict(zip(ids, scores, strict=True)), top, state, uncertainty)
            for ids, scores, top, state, uncertainty in zip(*columns, strict=True)
        ]
