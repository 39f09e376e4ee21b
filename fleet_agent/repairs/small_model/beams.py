"""The likeliest different replies to each of a frame's prompts, found side by side."""

import builtins
import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from fleet_agent.models.backend import Reply
from fleet_agent.repairs.small_model.site_prompt import SitePrompt

_CHOICES, _UNLIKELY = 6, -6.0
_NAME = re.compile(r"(?<![\w.\"'])[A-Za-z_]\w*")


@dataclass(frozen=True)
class _Row:
    tokens: tuple[int, ...] = ()
    logprob: float = 0.0


class _Beam:
    """Rows that differ only in comments, spacing or new names count once. Each new program narrows it by one."""

    def __init__(self, frame: SitePrompt, prompt: Sequence[int], width: int, found: dict[str, Reply]) -> None:
        self.prompt, self.rows = prompt, [_Row()]
        self._frame, self._width, self._found = frame, width, found
        self._known = {*keyword.kwlist, *dir(builtins), *_NAME.findall(_without_docstrings(frame.head))}

    def advance(self, read: Sequence[Reply]) -> None:
        frame = self._frame
        options = [
            (_Row((*row.tokens, token), row.logprob + logprob), reply)
            for row, reply in zip(self.rows, read, strict=True)
            for rank, (token, logprob) in enumerate(islice(reply.steps[-1].choices.items(), _CHOICES))
            if not rank or (logprob > _UNLIKELY and not frame.in_comment(frame.model.vocabulary.piece(token)))
        ]
        kept: dict[str, _Row] = {}
        for row, reply in sorted(options, key=lambda option: -option[0].logprob):
            if len(kept) >= self._width:
                break
            tokens = list(row.tokens)
            if not frame.finished(tokens):
                kept.setdefault(self._shape(frame.text(tokens)), row)
            elif (edit := frame.edit(tokens)) and frame.is_new(edit) and edit.key not in self._found:
                self._found[edit.key] = Reply(self.prompt, frame.finished, tokens, steps=reply.steps)
                self._width -= 1
        self.rows = list(kept.values())

    def _shape(self, text: str) -> str:
        numbers: dict[str, str] = {}
        text = re.sub(r"\n\s*\n", "\n", re.sub(r"(?<=\s)#.*", "", text)).replace("'", '"')
        text = _NAME.sub(lambda m: m[0] if m[0] in self._known else numbers.setdefault(m[0], f"${len(numbers)}"), text)
        return re.sub(r"(?<=\S) +", "", text)


def likeliest(frame: SitePrompt, room: int) -> list[Reply]:
    """New programs of at most `room` tokens."""
    found: dict[str, Reply] = {}
    beams = [_Beam(frame, prompt, width, found) for prompt, width in frame.views]
    for _ in range(room):
        # The last token is never fed: it only asks for the step before it.
        reads = [[Reply(beam.prompt, lambda _: True, [*row.tokens, 0]) for row in beam.rows] for beam in beams]
        if not any(reads):
            break
        frame.model.engine.generate([reply for read in reads for reply in read])
        with frame.meter.timing("search"):
            for beam, read in zip(beams, reads, strict=True):
                frame.meter.tokens_emitted += len(read)
                beam.advance(read)
    return list(found.values())


def _without_docstrings(code: str) -> str:
    return re.sub(r"(\"\"\"|''').*?\1", "", code, flags=re.S)
