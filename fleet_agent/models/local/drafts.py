"""Drafts for speculative decoding, copied from where the same tokens appear in a prompt or in another reply."""

from collections.abc import Sequence
from typing import NamedTuple

# The chance that a copied token is right, by the length of the match that led to it.
_CHANCE = {1: 0.25, 2: 0.45, 3: 0.6, 5: 0.75, 8: 0.85, 16: 0.92, 32: 0.96}
_CHANCE_WITHOUT_MATCH, _MIN_CHANCE = 0.01, 1e-7
LONGEST_MATCH = max(_CHANCE)
MAX_DRAFT = 24


class Draft(NamedTuple):
    tokens: list[int]
    chances: list[float]  # that the draft is right up to and including each token


class Drafts:
    def __init__(self) -> None:
        self._following: dict[int, int] = {}  # by the hash of an n-gram

    def learn(self, tokens: Sequence[int], start: int = 1) -> None:
        """Record what followed each n-gram, from `tokens[start]` on. The latest occurrence wins."""
        for index in range(max(start, 1), len(tokens)):
            for size in _CHANCE:
                if size <= index:
                    self._following[hash(tuple(tokens[index - size : index]))] = tokens[index]

    def guess(self, tokens: Sequence[int]) -> Draft:
        """Return a continuation. It always has a few tokens, since a pass may have rows to spare."""
        recent, draft, chance = tuple(tokens[-LONGEST_MATCH:]), Draft([], []), 1.0
        while len(draft.tokens) < MAX_DRAFT:
            token, its_chance = self._next(recent)
            chance *= its_chance
            if chance < _MIN_CHANCE:
                break
            draft.tokens.append(token)
            draft.chances.append(chance)
            recent = (*recent, token)[-LONGEST_MATCH:]
        return draft

    def _next(self, recent: tuple[int, ...]) -> tuple[int, float]:
        for size in reversed(_CHANCE):
            if size <= len(recent) and (key := hash(recent[-size:])) in self._following:
                return self._following[key], _CHANCE[size]
        return recent[-1], _CHANCE_WITHOUT_MATCH
