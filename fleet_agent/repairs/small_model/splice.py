"""A splice: one small edit of a known reply, with the features that rank it.

A score is the log-odds that the edit is the fix: fitted weights times features, plus a bonus that is not fitted.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.repairs.small_model.editor import SpanEdit
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.search.step import Step

Features = dict[str, float]
_OPERATORS = {*"<>=+-*/%", "<=", ">=", "==", "!=", "+=", "-=", "*=", "/=", "**", "//", "and", "or", "is", "in"}
_LEXEME = re.compile(r"\w+|[<>=!+\-*/]=|\*\*|//|\S")


@dataclass(eq=False, slots=True)
class Splice:
    """`seed.tokens[start:end]` become `new`. While it is a branch that is still growing, `end` is None."""

    seed: Seed
    start: int
    new: tuple[int, ...]
    score: float
    features: Features = field(default_factory=dict)
    end: int | None = None
    steps: Sequence[Step] = ()  # before each new token, and after the last
    edit: SpanEdit | None = None

    @property
    def tokens(self) -> list[int]:
        return [*self.seed.tokens[: self.start], *self.new, *self.seed.tokens[self.end :]]

    @property
    def checked(self) -> bool:
        """Whether the old code after it has been scored."""
        return "ahead" in self.features

    def add(self, features: Mapping[str, float], bonus: float = 0.0) -> "Splice":
        self.score += bonus + sum(WEIGHTS["splices"][name] * value for name, value in features.items())
        self.features = self.features | {name: self.features.get(name, 0.0) + value for name, value in features.items()}
        return self

    def longer(self, token: int, logprob: float, bonus: float = 0.0) -> "Splice":
        return Splice(self.seed, self.start, (*self.new, token), self.score, self.features).add({"new": logprob}, bonus)


def shape(old: str, new: str) -> Features | None:
    """Return features of the edit's size and kind, or None if only spacing differs."""
    before, after = _LEXEME.findall(old), _LEXEME.findall(new)
    removed = (Counter(before) - Counter(after)).total()
    if before == after:
        indents = [re.findall(r"\n( *)(?!\s)", text) for text in (old, new)]
        if indents[0] == indents[1] and not {'"', "'"} & set(before):
            return None
    if len(before) == len(after):
        changed = {lexeme for pair in zip(before, after, strict=True) if pair[0] != pair[1] for lexeme in pair}
        return {"same_size": 1.0, "removed": math.log1p(max(removed, 1)), "operator": changed <= _OPERATORS}
    return {"removed": math.log1p(removed), "deletion": removed == len(before) - len(after)}
