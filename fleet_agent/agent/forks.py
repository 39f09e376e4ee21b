"""FLEET on whole replies: one memory of the choices made in new code, and the fork that it favours."""

import math
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Literal

from fleet_agent.agent.turn import Turn
from fleet_agent.core.candidate import Fork
from fleet_agent.core.generator import Trajectory
from fleet_agent.models.chat import UNSURE, Token

if TYPE_CHECKING:
    from fleet_agent.search.memory import Memory

Likeness = Literal["hidden", "logits", "prefix"]  # what makes two steps one state
_SIMILARITY, _WIDTH = 0.9, 251  # the cosine of two states that are one; the size of a vector of probabilities
_TEMPERATURE = 1.5  # of the priors, which are otherwise nearly all on the token that was taken
_SURE_AGAIN = 0.5  # what is left of a prior for each earlier fork from the same line


@dataclass(frozen=True)
class _Point:
    turn: Turn
    index: int  # of the token
    state: int
    line: str


class Forks:
    """Lasts for the run. A choice that failed in one reply counts against the same choice in any other."""

    def __init__(self, likeness: Likeness) -> None:
        self._likeness = likeness
        self._states: dict[object, int] = {}  # a prefix keeps the state that it was first given
        self._points: list[_Point] = []
        self._taken: set[tuple[object, str]] = set()
        self._lines: dict[str, int] = {}

    def learn(self, turn: Turn, new_lines: Collection[str]) -> Trajectory:
        """Credit the turn's reward to its branching points, and return them as (position, state)."""
        points = [_Point(turn, n, self._state(turn, n), line) for n, line in _branching(turn.tokens, new_lines)]
        if points:
            self._memory.back_up([(p.state, _number(turn.tokens[p.index].text)) for p in points], turn.reward)
        self._taken.update((_prefix(turn, point.index), turn.tokens[point.index].text) for point in points)
        self._points += points if turn.following else []
        return [(point.index, point.state) for point in points]

    def forget_replies(self) -> None:
        """Keep what has been learned, for replies to a new baseline."""
        self._points = []

    @property
    def has_fork(self) -> bool:
        return any(True for _ in self._options())

    def take(self) -> Turn:
        """Return the fork that pUCT scores highest."""
        _, point, text = max(self._options(), key=lambda option: option[0])
        tokens, index = point.turn.tokens, point.index
        self._taken.add((_prefix(point.turn, index), text))
        self._lines[point.line] = self._lines.get(point.line, 0) + 1
        line = 1 + sum(token.text.count("\n") for token in tokens[:index])
        fork = Fork(position=index, length=1, line=line, old=tokens[index].text, new=text)
        start = (*tokens[:index], tokens[index].model_copy(update={"text": text}))
        return Turn(point.turn.position, "fork", start, fork, _last_closing("".join(t.text for t in tokens[index:])))

    def _options(self) -> Iterator[tuple[float, _Point, str]]:
        if not self._points:
            return
        from fleet_agent.search import puct

        for point in self._points:
            state, top = self._memory.states[point.state], point.turn.tokens[point.index].top
            weights = {text: math.exp(logprob / _TEMPERATURE) for text, logprob in top}
            share = point.turn.reward * _SURE_AGAIN ** self._lines.get(point.line, 0) / sum(weights.values())
            prefix = _prefix(point.turn, point.index)
            for text, weight in weights.items():
                # Some servers drop the space at the end of a reply's start.
                if text[-1:].strip() and "`" not in text and "#" not in text and (prefix, text) not in self._taken:
                    tried = state.tried.get(_number(text), puct.Tally())
                    yield puct.score(tried, share * weight, state.tally.visits), point, text

    def _state(self, turn: Turn, index: int) -> int:
        import torch

        if (prefix := _prefix(turn, index)) not in self._states:
            token = turn.tokens[index]
            vector = token.state if self._likeness == "hidden" and token.state else _folded(token)
            is_exact = self._likeness == "prefix"
            self._states[prefix] = len(self._states) if is_exact else self._memory.dsu.add(torch.tensor(vector).float())
        return self._states[prefix]

    @cached_property
    def _memory(self) -> "Memory":
        from fleet_agent.search.memory import Memory

        return Memory(_SIMILARITY)


def _branching(tokens: Sequence[Token], new_lines: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield the unsure tokens in lines of new code, and so none in prose, comments, markers or copied lines."""
    text = "".join(token.text for token in tokens)
    for index, (token, end) in enumerate(zip(tokens, accumulate(len(token.text) for token in tokens), strict=True)):
        if token.uncertainty >= UNSURE and token.text.strip():
            last = end - 1 - (len(token.text) - len(token.text.rstrip()))
            before, after = text[: last + 1].rpartition("\n")[2], text[last + 1 :].partition("\n")[0]
            line = (before + after).removeprefix("+").strip()
            if line in new_lines and " # " not in before and not line.startswith(("#", "//")):
                yield index, line


def _last_closing(rest: str) -> str:
    """Return the line that ends the block which `rest` starts in, if only prose comes after. A fork stops there."""
    marks = re.findall(r"\n(?:`{3,}|<{5,} SEARCH|>{5,} REPLACE|DELETE )", rest)
    return marks[-1] if "".join(mark[1] for mark in marks) in ("`", ">", ">`") else ""


def _prefix(turn: Turn, index: int) -> object:
    return hash((turn.position.messages, "".join(token.text for token in turn.tokens[:index])))


def _number(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _folded(token: Token) -> list[float]:
    """Return the roots of the probabilities in a short vector. The cosine of two is the Bhattacharyya coefficient."""
    vector = [0.0] * _WIDTH
    for text, logprob in token.top:
        vector[_number(text) % _WIDTH] += math.exp(logprob / 2)
    return vector
