"""One conversation's steps: sizing a request, and reading a reply as an edit or as something to answer."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from fleet_agent.agent.context.lookups import requests_in
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.edits.applying import apply
from fleet_agent.agent.edits.blocks import Block, EditError, blocks_in
from fleet_agent.agent.edits.draft import Draft, Texts
from fleet_agent.agent.edits.limits import Refusal, check_text
from fleet_agent.agent.prompter import Prompter, Said, render
from fleet_agent.agent.turn import Position
from fleet_agent.core.candidate import edits_of
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import (
    Chat,
    ContextExceeded,
    Message,
    Reply,
    Request,
    conversation_tokens,
    estimate_tokens,
    is_capable,
)
from fleet_agent.models.thinking import answer_of

_VIEW, _SMALL_VIEW, _LEAST_VIEW = 8000, 3000, 300  # tokens of a first message, and for a small model
_REPLY, _SMALL_REPLY, _LEAST_REPLY = 8192, 1536, 384
_VIEW_SHARE, _WIDEST_SHARE = 0.45, 0.7  # of the context
_DETOURS, _SMALL_DETOURS = 6, 2
_CUT_OFF = {
    "length": "Your reply was cut off at the limit on its length. Think less, and change only the lines that need it.",
    "loop": "Your reply began to repeat itself, so I stopped it.",
}


class NoRoom(EnvironmentFault):
    """No first message is short enough for the model."""


class Exchange:
    def __init__(
        self, brief: Brief, chat: Chat, refusal: Refusal, template: str = "fix", values: Mapping[str, Any] | None = None
    ) -> None:
        """`template` names the first message, and `values` are any further ones that it needs."""
        self._brief, self._chat, self._refusal, self._first = (
            brief,
            chat,
            refusal,
            partial(render, template, **(values or {})),
        )
        self._is_small = not is_capable(chat.billions)
        self._context = chat.context
        self._may_think = True
        self._openings: dict[int, Said] = {}
        self._prompter = Prompter(brief, self._view, self._first, self._is_small)

    def opening(self, width: int = 1) -> Position:
        """Return a new conversation, which shows `width` times the usual amount if the context allows."""
        tokens = min(width * self._view, int(_WIDEST_SHARE * self._context))
        if tokens not in self._openings:
            self._openings[tokens] = self._prompter.opening(tokens)
        text, shown = self._openings[tokens]
        return Position((self._ours(text),), shown)

    def request(self, position: Position, seed: int, temperature: float, start: str = "", until: str = "") -> Request:
        room = max(_LEAST_REPLY, self._context - conversation_tokens(position.messages))
        return Request(
            messages=position.messages,
            most_tokens=min(room, _SMALL_REPLY if self._is_small else _REPLY),
            seed=seed,
            temperature=temperature,
            start=start,
            until=until,
            may_think=self._may_think and not start,
        )

    def block(self) -> tuple[str, str] | None:
        """Return how a reply may be begun and ended for a small model, which is apt to ramble or copy the prompt."""
        only = self._prompter.only_file
        if only is None or estimate_tokens(only.block) > _SMALL_REPLY // 2:
            return None
        opening, *_, closing = only.block.rstrip().split("\n")
        return f"{only.path}\n{opening}", f"\n{closing}"

    def begin(self, asker: Asker, seed: int, temperature: float) -> tuple[Position, Reply]:
        """Open a conversation, and wait for the reply. Ask again if that needs a shorter prompt or less thought."""
        while True:
            position = self.opening()
            request = self.request(position, seed, temperature)
            try:
                reply = asker.ask(request)
            except ContextExceeded as error:
                self.narrow(request, str(error))
                continue
            self._limit_thought(reply)
            if request.may_think == self._may_think:
                return position, reply

    def narrow(self, refused: Request, said: str) -> None:
        """Show and ask for less from now on. Some servers count the longest allowed reply, and others do not."""
        size = conversation_tokens(refused.messages) + refused.most_tokens
        is_opening = not refused.messages[1:]
        is_shortest = is_opening and refused.most_tokens == _LEAST_REPLY  # and so would be sent again as it is
        self._context = min(self._context, (min(self._context, size) if is_shortest else size) * 3 // 4)
        if is_opening and self._view < _LEAST_VIEW:
            raise NoRoom(
                f"Even the shortest prompt is too long for the context of {self._chat.name}: {said}\n"
                "Give the model a longer context, or shorten the task's prompt."
            )
        self._prompter, self._openings = Prompter(self._brief, self._view, self._first, self._is_small), {}

    def read(self, position: Position, reply: Reply, answer: str) -> Draft | Position | None:
        """Return the edit, or else the conversation with our answer, or None if that may not go on."""
        draft = self.draft(position, position.texts)
        self._limit_thought(reply)
        try:
            if reply.ending != "stop":
                raise EditError(_CUT_OFF[reply.ending])
            requests = requests_in(answer)
            with suppress(*[EditError] * bool(requests)):
                if edited := self._edit(position, blocks_in(answer)):
                    return edited
            is_last = position.detours + 1 >= self._detours
            said = self._prompter.answer(requests, draft, self._room(position, answer), is_last)
        except EditError as error:
            said = render("unusable", reason=str(error)), position.shown
            answer = answer if reply.ending == "stop" else f"{answer[:600]} [cut off]"
        if position.detours >= self._detours:
            return None
        return self.continued(replace(position, detours=position.detours + 1), answer, said)

    def after_failure(self, position: Position, answer: str, draft: Draft, evaluation: Evaluation) -> Position | None:
        """An edit is kept if it helps, or is too large to ask for again. Otherwise the next starts afresh."""
        is_kept = not evaluation.broken and (evaluation.gain > 0 or len(draft.texts) > 1)
        said = self._prompter.failure(evaluation, draft, is_kept, self._room(position, answer) // 4)
        texts, undone = (draft.texts, position.texts) if is_kept else (position.texts, draft.texts)
        return self.continued(Position(position.messages, {}, texts, undone, position.depth + 1), answer, said)

    def after_objection(self, position: Position, answer: str, draft: Draft, reasons: list[str]) -> Position | None:
        said = render("objection", reasons=reasons), position.shown
        following = Position(position.messages, {}, position.texts, draft.texts, position.depth + 1)
        return self.continued(following, answer, said)

    def draft(self, position: Position, texts: Texts) -> Draft:
        named = {path for path, _ in self._brief.scope.entries}
        return Draft(self._brief.visible, texts, position.shown, named.pop() if len(named) == 1 else "")

    def _limit_thought(self, reply: Reply) -> None:
        """Stop the thinking once a reply is cut off before its thoughts are seen to end. They may have no tag."""
        if reply.ending != "stop":
            answer = answer_of(reply.text)
            self._may_think &= bool(answer.strip()) and (bool(reply.thinking) or answer != reply.text)

    def _edit(self, position: Position, blocks: list[Block]) -> Draft | None:
        """Models lose track of which edits stand, so blocks that fit only the other state are made on that."""
        if not blocks:
            return None
        try:
            return self._made(blocks, self.draft(position, position.texts))
        except EditError:
            if position.undone is not None:
                with suppress(EditError):
                    return self._made(blocks, self.draft(position, position.undone))
            raise

    def _made(self, blocks: list[Block], draft: Draft) -> Draft:
        baseline = self._brief.visible.baseline
        apply(blocks, draft, self._refusal)
        for path in draft.texts:
            check_text(baseline.source(path), draft.source(path), self._brief.scope, self._brief.visible.mask)
        if not edits_of(draft.texts, baseline)[0]:
            raise EditError(" ".join([*draft.notes, "The code that you gave is the same as the code that is there."]))
        return draft

    def continued(self, position: Position, answer: str, said: Said) -> Position | None:
        theirs = Message(role="assistant", content=answer.strip() or "(no answer)")
        messages = (*position.messages, theirs, self._ours(said[0]))
        if conversation_tokens(messages) + _LEAST_REPLY > self._context:
            return None
        return replace(position, messages=messages, shown=said[1])

    def _ours(self, text: str) -> Message:
        return Message(role="user", content=self._brief.visible.mask(text))

    def _room(self, position: Position, answer: str) -> int:
        """Return how many tokens of code the next message may show."""
        used = conversation_tokens([*position.messages, Message(role="assistant", content=answer)])
        return min(self._view, (self._context - used - _LEAST_REPLY) * 2 // 3)

    @property
    def _view(self) -> int:
        return min(_SMALL_VIEW if self._is_small else _VIEW, int(_VIEW_SHARE * self._context))

    @property
    def _detours(self) -> int:
        return _SMALL_DETOURS if self._is_small else _DETOURS
