"""One site's prompt in tokens, its old code as a reply, and the rules for when a reply is finished."""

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
_MIN_REPLY, _MIN_REPLY_FOR_FILE = 192, 512  # tokens for a reply
_STRING = re.compile(r"""(["']).*?(\1|$)""")
_LOOP_TOKENS = 24  # a reply is looping if it ends with three or more repeats that span this many tokens


class TooLong(Exception):
    """The span and the shortest possible prompt do not fit the model's context."""


class SitePrompt:
    def __init__(self, model: Model, site: Site, tested: set[str], priors: Priors | None = None) -> None:
        """`tested` has the keys of the programs already tried. All sites share it."""
        self.model, self.site, self._tested = model, site, tested
        self.priors = priors or Priors(model.calibration.similarity)
        self.editor = Editor(site.span)
        span, vocabulary = site.span, model.vocabulary
        old = "" if span.blank else span.old
        for scale in (1.0, 0.5, 0.2, 0.0):
            # The line break that ends the old code is part of it: a fix may go on where it stopped.
            self.request, self.head = compose(span, site.context, scale)
            self.prompt, self.old, self._lead = vocabulary.frame(self.request, self.head, old and old + FENCE)
            self.max_reply = max(_MIN_REPLY_FOR_FILE if span.kind == "file" else _MIN_REPLY, len(self.old) * 3 // 2)
            if len(self.prompt) <= min(_MAX_PROMPT, model.context - self.max_reply):
                break
        self.max_reply = min(self.max_reply, model.context - len(self.prompt) - 32)
        if self.max_reply < max(32, len(self.old)):
            size = len(self.prompt) + len(self.old)
            raise TooLong(f"{span.label} and its prompt take {size} tokens, and the model reads {model.context}")
        self.meter = model.engine.meter
        comment = "#" if span.source.is_python else "//"
        self._comment = "" if span.is_prose else comment
        model.engine.expect([*self.prompt, *self.old])

    def in_comment(self, line: str) -> bool:
        """Return whether a line that starts with this text continues inside a comment."""
        return bool(self._comment) and self._comment in _STRING.sub("", line)

    def is_code(self, token: int) -> bool:
        """Return False for a token that ends the reply or starts a comment."""
        piece = self.model.vocabulary.piece(token)
        return bool(piece) and "``" not in piece and not self.in_comment(piece)

    def text(self, tokens: Sequence[int]) -> str:
        return self._lead + self.model.vocabulary.text(tokens)

    def line(self, tokens: Sequence[int], position: int) -> int:
        """Return the line of the file on which the token at `position` ends."""
        return self.site.span.first_line + self.text(tokens[: position + 1]).count("\n")

    def reply(self, tokens: Sequence[int] = (), choose: Callable[[Step], int] = greedy) -> Reply:
        return Reply(self.prompt, self.finished, list(tokens), choose)

    def finished(self, tokens: list[int]) -> bool:
        return len(tokens) >= self.max_reply or _is_looping(tokens) or self.body(tokens) is not None

    def body(self, tokens: Sequence[int]) -> str | None:
        """Return the span's new text, or None if the reply has not reached its end."""
        text = self.text(tokens)
        stopped = bool(tokens) and tokens[-1] in self.model.vocabulary.stop_tokens
        return self.editor.cut(text + FENCE if stopped else text)

    def edit(self, tokens: Sequence[int]) -> SpanEdit | None:
        """Return the reply as an edit. If it was truncated, its complete lines are used."""
        body = self.body(tokens)
        return self.editor.edit(self.editor.trim(self.text(tokens).rpartition("\n")[0]) if body is None else body)

    def is_new(self, edit: SpanEdit) -> bool:
        return edit.key != self.editor.old_key and edit.key not in self._tested

    def admit(self, edit: SpanEdit | None) -> SpanEdit | None:
        """Return the edit if it is valid and not yet tested, and mark it as tested."""
        if edit is None:
            self.meter.unusable += 1
        elif not self.is_new(edit):
            self.meter.repeats += 1
        else:
            self._tested.add(edit.key)
            return edit
        return None


def _is_looping(tokens: list[int]) -> bool:
    for period in range(1, len(tokens) // 3 + 1):
        size = max(2 * period, _LOOP_TOKENS)
        if tokens[-1] == tokens[-1 - period] and tokens[-size:] == tokens[-size - period : -period]:
            return True
    return False
