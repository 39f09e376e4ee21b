"""A reply as the decode loop sees it, and the ways to choose its tokens."""

import random
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fleet_agent.search.step import Step

_TOP_P = 0.95


@dataclass(frozen=True)
class SamplingSettings:
    """A model's sampling settings, named as in its generation_config.json."""

    temperature: float | None = None
    top_p: float = _TOP_P
    top_k: int | None = None


def greedy(step: "Step") -> int:
    return step.greedy


def sampler(seed: int, temperature: float, top_p: float = _TOP_P, top_k: int | None = None) -> Callable[["Step"], int]:
    """Return a seeded way to choose tokens by nucleus sampling."""
    dice = random.Random(seed)

    def choose(step: "Step") -> int:
        tokens, shares = zip(*list(step.priors(temperature).items())[:top_k], strict=True)
        sums = list(accumulate(shares))
        size = bisect_left(sums, top_p * sums[-1]) + 1  # the token that reaches top_p keeps its whole share
        return dice.choices(tokens[:size], cum_weights=sums[:size])[0]

    return choose


@dataclass(eq=False)
class Reply:
    """One reply being decoded. `tokens` may start non-empty: those are fed, not chosen."""

    prompt: Sequence[int]
    finished: Callable[[list[int]], bool]
    tokens: list[int] = field(default_factory=list)
    choose: Callable[["Step"], int] = greedy
    steps: list["Step"] = field(default_factory=list)  # tokens[i] was chosen from steps[i]

    @property
    def is_done(self) -> bool:
        return len(self.steps) == len(self.tokens) and self.finished(self.tokens)
