"""FLEET on a conversation's replies: where they may be forked, and a fork as a new turn."""

import json
import math
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

from fleet_agent.agent.actions import Define, Edit, EditAction, Write
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.agent.edits.draft import Texts
from fleet_agent.agent.state import Turn
from fleet_agent.core.candidate import Fork
from fleet_agent.core.generator import Trajectory
from fleet_agent.models.chat import UNSURE, Reply, Token
from fleet_agent.search.arrays import as_array
from fleet_agent.search.calibration import Calibration
from fleet_agent.search.frontier import PRIOR_TEMPERATURE, BranchingPoint, Frontier
from fleet_agent.search.memory import Likeness, Memory
from fleet_agent.search.step import Step

_SIMILARITY = 0.9  # the least cosine of two steps that are one state, where there is no calibration
_MIN_LOGPROB = math.log(0.01)  # of a fork's token. A restart is a better use of tokens than a less likely fork
_ATTEMPT_COST = 32  # what testing a fork costs, in tokens
_PROSE = re.compile(r"""(?ms)^[ \t]*(?:\"{3}.*?\"{3}|'{3}.*?'{3}|/\*.*?\*/)""")  # docstrings and block comments


class Forks:
    """Lasts for the run. A choice that failed in one reply counts against the same choice in any other."""

    def __init__(self, likeness: Likeness, calibration: Callable[[], Calibration | None] = lambda: None) -> None:
        """`calibration` may load the model, so it is not called until there is a reply. A server has none."""
        self._likeness, self._calibration = likeness, calibration

    @cached_property
    def _frontier(self) -> Frontier[Turn]:
        calibration = self._calibration()
        if calibration and self._likeness == "hidden":
            return Frontier(Memory(calibration.similarity, "hidden"))
        return Frontier(Memory(_SIMILARITY, self._likeness))

    def learn(self, turn: Turn, lines: Collection[str]) -> Trajectory:
        """Credit the turn's reward to its branching points, and return them as (position, state)."""
        unsure = list(_branching(turn.tokens, lines))
        if self._calibration():  # a stored reply may lack some hidden states, and nothing else compares with those
            unsure = [(index, line) for index, line in unsure if turn.tokens[index].state]
        return self._frontier.learn([self._point(turn, index, line) for index, line in unsure], turn.reward)

    def forget_replies(self) -> None:
        """Keep what has been learned, for replies to a new baseline."""
        if "_frontier" in vars(self):
            self._frontier.forget_replies()

    @property
    def has_fork(self) -> bool:
        return self._frontier.has_fork

    def take(self) -> Turn:
        """Return the fork that pUCT scores highest."""
        point, chosen = self._frontier.take()
        tokens, index = point.reply.tokens, point.position
        text = next(text for text, _ in tokens[index].top if _number(text) == chosen)
        line = 1 + sum(token.text.count("\n") for token in tokens[:index])
        fork = Fork(position=index, length=1, line=line, old=tokens[index].text, new=text)
        start = (*tokens[:index], tokens[index].model_copy(update={"text": text}))
        return point.reply.forked(start, fork, _last_closing("".join(t.text for t in tokens[index:])))

    def _point(self, turn: Turn, index: int, line: str) -> BranchingPoint[Turn]:
        token = turn.tokens[index]
        choices = {_number(text): logprob for text, logprob in token.top}
        step = Step(choices, max(choices.values()), as_array(token.state))
        calibration = self._calibration()
        priors = step.priors(calibration.temperature if calibration else PRIOR_TEMPERATURE)
        allowed = [_number(text) for text, logprob in token.top if logprob >= _MIN_LOGPROB and _may_fork_to(text)]
        cost = _ATTEMPT_COST + len(turn.tokens) - index  # a fork writes the rest of the reply again
        worth = {number: priors[number] / math.sqrt(cost) for number in allowed} if turn.has_failed else {}
        prefix = hash((turn.state.messages, "".join(earlier.text for earlier in turn.tokens[:index])))
        state = self._frontier.memory.state_of(prefix, step)
        return BranchingPoint(turn, index, prefix, state, _number(token.text), worth, line)


def forkable_tokens(reply: Reply) -> tuple[Token, ...]:
    """Return the reply's tokens, if their text alone asks for the same actions. A fork in a call is read as text."""
    if not reply.calls:
        return reply.tokens
    tokens = (*reply.tokens, *reply.call_tokens)
    asked = [replace(action, call_id="") for action in actions_in(reply.text, reply.calls)]
    return tokens if actions_in("".join(token.text for token in tokens)) == asked else ()


def code_lines(edits: Sequence[EditAction], texts: Texts) -> frozenset[str]:
    """Return the lines of code that the edits write, without their indentation. `texts` are the files afterwards.

    A definition that is written whole counts whole, since the bug may be in a line that the model copied. A line that
    an edit also quotes as old text does not count: a fork in the quotation would only get the edit refused.
    """
    if not edits:
        return frozenset()
    written = [edit.new for edit in edits if isinstance(edit, Edit)]
    written += [edit.text for edit in edits if isinstance(edit, Define | Write)]
    quoted = [edit.old for edit in edits if isinstance(edit, Edit)]
    prose = [block for text in (*written, *texts.values()) for block in _PROSE.findall(text or "")]
    lines = _lines_in(written) - _lines_in(quoted) - _lines_in(prose)
    return frozenset(line for line in lines if line and not line.startswith(("#", "//")))


def _lines_in(texts: Sequence[str]) -> set[str]:
    return {line.strip() for text in texts for line in text.split("\n")}


def _may_fork_to(text: str) -> bool:
    """Refuse a token that closes the block, starts a comment, or ends in a space, which some servers drop."""
    return bool(text[-1:].strip()) and "`" not in text and "#" not in text


def _branching(tokens: Sequence[Token], lines: Collection[str]) -> Iterator[tuple[int, str]]:
    """Yield the position and the line of each unsure token in these lines of code, leaving out trailing comments."""
    text = "".join(token.text for token in tokens)
    spans = list(_spans(text, lines))
    for index, (token, end) in enumerate(zip(tokens, accumulate(len(token.text) for token in tokens), strict=True)):
        if token.uncertainty >= UNSURE and token.text.strip():
            last = end - 1 - (len(token.text) - len(token.text.rstrip()))
            for start, stop, line in spans:
                if start <= last < stop and " # " not in text[start : last + 1]:
                    yield index, line
                    break


def _spans(text: str, lines: Collection[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the start and the end of each of the lines: on a line of the text, or in a call's JSON string."""
    for line in sorted(lines):
        escaped = re.escape(json.dumps(line, ensure_ascii=False)[1:-1])
        on_a_line = rf"^\+?[ \t]*({re.escape(line)})[ \t\r]*$"
        in_json = rf'(?:\\n|": ?")\+?(?: |\\t)*({escaped})(?=\\n|")'
        for found in re.finditer(f"{on_a_line}|{in_json}", text, re.M):
            yield *found.span(found.lastindex or 0), line


def _last_closing(rest: str) -> str:
    """Return the line that ends the block which `rest` starts in, if only prose comes after. A fork stops there."""
    marks = re.findall(r"\n(?:`{3,}|<{5,} SEARCH|>{5,} REPLACE|DELETE )", rest)
    return marks[-1] if "".join(mark[1] for mark in marks) in ("`", ">", ">`") else ""


def _number(text: str) -> int:
    """Return an id for a token. Not every server gives its own."""
    return zlib.crc32(text.encode(errors="replace"))
