"""One site as the model sees it: a prompt in tokens, the old code as a reply, and when a reply is over."""

import re
from collections.abc import Callable, Sequence

from fleet_agent.diagnosis.site import Site
from fleet_agent.models.backend import Reply, greedy
from fleet_agent.models.local.loading import Model
from fleet_agent.repairs.small_model.editor import FENCE, Editor, SpanEdit
from fleet_agent.repairs.small_model.prompts import compose
from fleet_agent.search.priors import Priors
from fleet_agent.search.step import Step

_MAX_PROMPT = 3072  # tokens; more costs time, and small models make no use of it
_MIN_ROOM, _ROOM_FOR_FILE = 192, 512  # tokens for a reply
_STRING = re.compile(r"""(["']).*?(\1|$)""")
_LOOP = 24  # a reply that ends in one stretch, repeated over this many tokens and three times, is looping


class TooLong(Exception):
    """The span and the least that must be said about it do not fit the model's context."""


class SitePrompt:
    def __init__(self, model: Model, site: Site, tested: set[str], priors: Priors | None = None) -> None:
        """`tested` is shared by every frame of a run, and holds the keys of the programs tried."""
        self.model, self.site, self._tested = model, site, tested
        self.priors = priors or Priors(model.calibration.similarity)
        self.editor = Editor(site.span)
        span, vocabulary = site.span, model.vocabulary
        old = "" if span.blank else span.old
        for scale in (1.0, 0.5, 0.2, 0.0):
            # The line break that ends the old code is part of it: a fix may go on where it stopped.
            self.request, self.head = compose(span, site.context, scale)
            self.prompt, self.old, self._lead = vocabulary.frame(self.request, self.head, old and old + FENCE)
            self.room = max(_ROOM_FOR_FILE if span.kind == "file" else _MIN_ROOM, len(self.old) * 3 // 2)
            if len(self.prompt) <= min(_MAX_PROMPT, model.context - self.room):
                break
        self.room = min(self.room, model.context - len(self.prompt) - 32)
        if self.room < max(32, len(self.old)):
            size = len(self.prompt) + len(self.old)
            raise TooLong(f"{span.label} and its prompt take {size} tokens, and the model reads {model.context}")
        self.meter = model.engine.meter
        self._comment = "" if span.is_prose else "#" if span.source.is_python else "//"
        model.engine.expect([*self.prompt, *self.old])

    def in_comment(self, line: str) -> bool:
        """Whether what follows the start of a line is part of a comment."""
        return bool(self._comment) and self._comment in _STRING.sub("", line)

    def is_code(self, token: int) -> bool:
        """False for a token that ends the reply or starts a comment."""
        piece = self.model.vocabulary.piece(token)
        return bool(piece) and "``" not in piece and not self.in_comment(piece)

    def text(self, tokens: Sequence[int]) -> str:
        return self._lead + self.model.vocabulary.text(tokens)

    def line(self, tokens: Sequence[int], position: int) -> int:
        """The line of the file on which a reply's token ends."""
        return self.site.span.first_line + self.text(tokens[: position + 1]).count("\n")

    def reply(self, tokens: Sequence[int] = (), choose: Callable[[Step], int] = greedy) -> Reply:
        return Reply(self.prompt, self.finished, list(tokens), choose)

    def finished(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.room or _loops(tokens) or self.body(tokens) is not None

    def body(self, tokens: Sequence[int]) -> str | None:
        """The span's new text, if the reply has reached its end."""
        text = self.text(tokens)
        stopped = bool(tokens) and tokens[-1] in self.model.vocabulary.stop_tokens
        return self.editor.cut(text + FENCE if stopped else text)

    def edit(self, tokens: Sequence[int]) -> SpanEdit | None:
        """The reply as an edit. One that was cut short keeps its whole lines, which may be a program."""
        body = self.body(tokens)
        return self.editor.edit(self.editor.trim(self.text(tokens).rpartition("\n")[0]) if body is None else body)

    def is_new(self, edit: SpanEdit) -> bool:
        return edit.key != self.editor.old_key and edit.key not in self._tested

    def admit(self, edit: SpanEdit | None) -> SpanEdit | None:
        """The edit, if it is worth an attempt: a program, and not one already tested."""
        if edit is None:
            self.meter.unusable += 1
        elif not self.is_new(edit):
            self.meter.repeats += 1
        else:
            self._tested.add(edit.key)
            return edit
        return None


def _loops(tokens: list[int]) -> bool:
    for period in range(1, len(tokens) // 3 + 1):
        size = max(2 * period, _LOOP)
        if tokens[-1] == tokens[-1 - period] and tokens[-size:] == tokens[-size - period : -period]:
            return True
    return False
