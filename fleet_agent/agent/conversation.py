"""The steps of a conversation: opening it, making a request, and doing what a reply asks."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from fleet_agent.agent.actions import Action, EditAction, Malformed, Stop
from fleet_agent.agent.context import failures
from fleet_agent.agent.context.opening import Opening, opening
from fleet_agent.agent.context.relevance import Brief, ranked_pieces
from fleet_agent.agent.context.window import fitted
from fleet_agent.agent.dialects.reply import actions_in
from fleet_agent.agent.render import render
from fleet_agent.agent.state import State
from fleet_agent.agent.tools.edit import edit
from fleet_agent.agent.tools.registry import PERFORMERS, TOOLS
from fleet_agent.agent.tools.session import Session, Shell
from fleet_agent.agent.tools.stop import blames_the_test, lacks_code, says_it_cannot
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.asker import Asker
from fleet_agent.models.chat import (
    ContextExceeded,
    Message,
    Reply,
    Request,
    Tool,
    conversation_tokens,
    is_capable,
    request_tokens,
    tool_tokens,
)

# In tokens. The first message is longer where no failure points to the code, or where the user has named files.
_SMALL_OPENING, _OPENING, _LONG_OPENING, _OPENING_SHARE = 2800, 3500, 5500, 0.4
_RESULT, _MIN_RESULT, _WIDENING = 6000, 300, 4000
_REPLY, _SMALL_REPLY, _MIN_REPLY, _MIN_CONTEXT = 8192, 1536, 384, 700
_CUT_OFF = {
    "length": "Your reply was cut off at the limit on its length, so none of it was used. Think less, and write less.",
    "loop": "Your reply began to repeat itself, so I stopped it and used none of it.",
}
_BLOCKS = re.compile(
    r"(?ms)(^\S+\n)?(^ *(`{3,}).*?^ *\3|^<{5,} SEARCH.*?^>{5,} REPLACE|^\*\*\* Begin Patch.*?^\*\*\* End Patch)"
    r"|<tool_call>.*?</tool_call>|^(READ|FIND|SEARCH|LIST|DELETE|RUN|STOP):? [^\n]*"
)


class NoRoom(EnvironmentFault):
    """No first message is short enough for the model."""


@dataclass(frozen=True)
class Setup:
    """What every conversation about one baseline needs."""

    brief: Brief
    asker: Asker
    shell: Shell
    log: Callable[[str], None]  # for --verbose


@dataclass(frozen=True)
class Response:
    """The result of acting on a reply."""

    state: State  # with the reply and the results of its actions
    actions: Sequence[Action]
    words: str  # the reply's prose, and its reason for stopping
    has_read: bool = False  # a look-up or a command gave something that the conversation did not have
    has_edited: bool = False
    applied: Sequence[EditAction] = ()  # the edits that were not refused, whether or not they changed anything

    @property
    def has_calls(self) -> bool:
        return any(action.is_call for action in self.actions)

    @property
    def is_final(self) -> bool:
        """Whether the model expects no answer."""
        return not self.actions or any(isinstance(action, Stop) for action in self.actions)

    @property
    def gives_up(self) -> bool:
        """Whether the model has ended its work. A lack of code is no reason, since we can show more."""
        if blames_the_test(self.words):
            return self.is_final or not self.has_read
        has_stopped = self.is_final and (bool(self.actions) or says_it_cannot(self.words))
        return has_stopped and not lacks_code(self.words)


class Conversation:
    """Holds no messages, only what is known of the model's limits. The messages are in each `State`."""

    def __init__(
        self,
        setup: Setup,
        template: str = "fix",
        values: Mapping[str, Any] | None = None,
        tools: Sequence[Tool] = TOOLS,
    ) -> None:
        """`template` names the first message, and `values` are any further ones that it needs."""
        self._setup, self._brief, chat = setup, setup.brief, setup.asker.chat
        self.is_small = not is_capable(chat.billions)
        self._tools = tuple(tools) if chat.supports_tools and not self.is_small else ()
        self._render = partial(render, template, has_tools=bool(self._tools), is_small=self.is_small, **(values or {}))
        self._context, self._may_think = chat.context, True

    @cached_property
    def opening(self) -> Opening:
        brief = self._brief
        most = min(_SMALL_OPENING if self.is_small else _LONG_OPENING, int(_OPENING_SHARE * self._context))
        is_guided = brief.failing and not brief.context and not brief.scope.entries
        return opening(brief, min(_OPENING, most) if is_guided else most, most, self._render)

    def first_state(self) -> State:
        message = Message(role="user", content=self._brief.visible.mask(self.opening.text))
        return State((message,), self.opening.shown)

    def fitted(self, state: State) -> State:
        """Return the state with room for a reply."""
        return replace(state, messages=fitted(state.messages, self._prompt_limit))

    def request(self, state: State, seed: int, start: str = "", until: str = "", thinking: str = "") -> Request:
        size = conversation_tokens(state.messages) + tool_tokens(self._tools)
        self._setup.log(f"request: about {size:,} tokens")
        return Request(
            messages=state.messages,
            most_tokens=min(max(_MIN_REPLY, self._context - size), _SMALL_REPLY if self.is_small else _REPLY),
            seed=seed,
            temperature=0.0 if start and not seed else None,  # a begun reply is past its thoughts, so it may be greedy
            start=start,
            until=until,
            may_think=self._may_think and not start,
            tools=self._tools,
            thinking=thinking,
        )

    def narrowed(self, state: State, refused: Request, said: str) -> State | None:
        """Assume a smaller context from now on. Return the state to send again, or None if it cannot be shortened."""
        size = request_tokens(refused) + refused.most_tokens
        smaller = min(self._context, size) * 3 // 4
        if smaller < _MIN_CONTEXT:
            if state.replies:
                return None
            raise NoRoom(
                f"Even the shortest prompt is too long for the context of {self._setup.asker.chat.name}: {said}\n"
                "Give the model a longer context, or shorten the task's prompt."
            )
        self._context = smaller
        vars(self).pop("opening", None)
        return replace(state, messages=(*self.first_state().messages, *state.messages[1:]))

    def ask(self, state: State | None, seed: int) -> tuple[State, Reply]:
        """Wait for a reply, and return it with the state as it was sent. Raises NoRoom."""
        while state:
            state = self.fitted(state)
            request = self.request(state, seed)
            try:
                return state, self._setup.asker.ask(request)
            except ContextExceeded as error:
                state = self.narrowed(state, request, str(error))
        raise NoRoom("The conversation is too long for the model's context.")

    def respond(self, state: State, reply: Reply, start: str = "", may_edit: bool = True) -> Response:
        """Perform the reply's actions, its edits first, and answer every one of them."""
        answer, state = start + reply.text, replace(state, replies=state.replies + 1)
        if reply.ending != "stop":
            # Thoughts may have no tag, so a reply whose thoughts are not seen to end may have been nothing else.
            if not start and not (reply.thinking and (reply.text.strip() or reply.calls)):
                self._may_think = False
            state = _with_message(state, Message(role="assistant", content=f"{answer[:600]} [cut off]".strip()))
            reason = _CUT_OFF[reply.ending]
            return Response(self.told(state, reason), [Malformed(reason)], "")
        actions = actions_in(answer, reply.calls)
        session = self._session(state, len(actions))
        results = self._perform(actions, session, may_edit)
        lookups = (text for action, text in results if not isinstance(action, EditAction | Malformed | Stop))
        has_read = any(all(text not in message.content for message in state.messages[1:]) for text in lookups)

        content = answer.strip() or ("" if reply.calls else "(no answer)")
        state = _with_message(state, reply.as_message().model_copy(update={"content": content}))
        for call in reply.calls:
            text = "\n\n".join(text for action, text in results if action.call_id == call.id)
            state = _with_message(state, Message(role="tool", content=text, call_id=call.id))
        for action, text in results:
            if not action.call_id:
                state = self.told(state, text)
        reasons = [action.reason for action in actions if isinstance(action, Stop)]
        words = "\n".join(filter(None, [re.sub(r"\n\s*\n", "\n", _BLOCKS.sub("", answer)).strip(), *reasons]))
        after = replace(state, texts=session.texts, shown=session.shown, left_out=session.left_out)
        return Response(after, actions, words, has_read, has_edited=after.texts != state.texts, applied=session.applied)

    def told(self, state: State, text: str) -> State:
        """Add to our answer. It joins any tool result, since after a user message some models lose their thoughts."""
        last, text = state.messages[-1], self._brief.visible.mask(text)
        if last.role == "assistant":
            return _with_message(state, Message(role="user", content=text))
        joined = last.model_copy(update={"content": f"{last.content}\n\n{text}"})
        return replace(state, messages=(*state.messages[:-1], joined))

    def widened(self, state: State) -> State:
        """Answer a reply that asked for nothing. If it has made no edit yet, show it more of the code."""
        session, code = self._session(state), ""
        if not state.texts:
            room = self._prompt_limit - conversation_tokens(state.messages) - _MIN_RESULT
            session.tokens = min(room, _WIDENING * (1 + state.wasted))
            code, _ = session.show(ranked_pieces(self._brief, self.opening.tests, is_wide=True), state.shown)
        text = render("idle", code=code, has_tools=bool(self._tools), is_small=self.is_small)
        return self.told(replace(state, shown=session.shown), text)

    def test_report(self, state: State, evaluation: Evaluation) -> str:
        """Say how the tests went with the state's edits, and show the failing test if it has not been shown."""
        suite, name = self._brief.visible.baseline.suite, evaluation.failed_test
        before = suite.failing.get(name) or suite.passing.get(name) or Outcome(id=name, outcome="failed")
        now = evaluation.model_dump(include={"frames", "variables", "printed"})
        now |= {"message": evaluation.output or evaluation.failure, "cause": "", "names": (), "outcome": "failed"}
        test, session = before.model_copy(update=now), self._session(state)
        pieces = [(test.file, lines) for lines in failures.lines_of_test(test, self._brief.visible)]
        code, _ = session.show(pieces, state.shown)
        failure = failures.describe(test, session.files.source)
        return render("failed", evaluation=evaluation, failure=failure, code=code)

    def _perform(self, actions: Sequence[Action], session: Session, may_edit: bool) -> list[tuple[Action, str]]:
        edits = [action for action in actions if isinstance(action, EditAction)]
        results: list[tuple[Action, str]] = []
        for action in actions:
            self._setup.log(_described(action))
        if edits:
            if not may_edit:
                text = "No file is changed at this stage."
            elif any(isinstance(action, Malformed) and not action.call_id for action in actions):
                text = "No edit in that reply was applied."
            else:
                text = edit(edits, session)
            first, *others = {action.call_id: action for action in edits}.values()
            results += [(first, text), *((action, "See the result of the first edit.") for action in others)]
        for action in actions:
            if not isinstance(action, EditAction):
                results.append((action, PERFORMERS[type(action)](action, session)))
        return [(action, self._brief.visible.mask(text)) for action, text in results]

    def _session(self, state: State, actions: int = 1) -> Session:
        room = (self._prompt_limit - conversation_tokens(state.messages[:1])) * 2 // 3
        tokens = max(_MIN_RESULT, min(_SMALL_OPENING if self.is_small else _RESULT, room // max(1, actions)))
        return Session(self._brief, self._setup.shell, state.texts, state.shown, state.left_out, tokens)

    @property
    def _prompt_limit(self) -> int:
        return self._context - max(_MIN_REPLY, min(_REPLY, self._context // 5)) - tool_tokens(self._tools)


def _described(action: Action) -> str:
    subject = next(value for name, value in vars(action).items() if name not in ("call_id", "is_call"))
    return f"{type(action).__name__.lower()}: {subject[:200] or '(no path)'}"


def _with_message(state: State, message: Message) -> State:
    return replace(state, messages=(*state.messages, message))
