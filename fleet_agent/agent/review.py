"""Asking the model about a patch, in the conversation that wrote it."""

from dataclasses import replace
from functools import cached_property

from fleet_agent.agent.conversation import Conversation, NoRoom, Setup
from fleet_agent.agent.state import State
from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.models.chat import Message
from fleet_agent.runs.store import Run

_MARK = "VERDICT"  # only the last message of a review has this word
_MAX_REPLIES = 5


class NoAnswer(Exception):
    """The model gave no answer to a review's question. The message says why."""


class ReviewChat:
    def __init__(self, setup: Setup, run: Run, template: str = "fix") -> None:
        """`setup` shows the files without the patch. `template` names the first message of a new conversation."""
        self._setup, self._run, self._template = setup, run, template

    def ask(self, changes: Changes, author: str | None, question: str) -> str:
        """Ask about a patch, and return the answer without its thoughts. Raises NoAnswer.

        `author` is the `Trace.exchange` of the reply that finished the patch, and that conversation goes on. With
        None, a new one opens with the usual first message. `changes` is the patch, which the model's look-ups see.
        """
        conversation = self._conversation
        texts = {path: None if new is None else source_of(path, new).text for path, new in changes.items()}
        state = conversation.told(replace(self._before(author), texts=texts), question)
        reminder = "\n".join(["When you have seen enough, answer in text, and end with one of:", *_endings(question)])
        for _ in range(_MAX_REPLIES):
            try:
                state, reply = conversation.ask(state, seed=0)
            except NoRoom:
                raise NoAnswer("the patch is too long for its context") from None
            answer = reply.text
            if reply.ending == "stop" and _MARK in answer:
                return answer
            response = conversation.respond(state, reply, may_edit=False)
            if _MARK in response.words or (reply.ending == "stop" and not reply.calls and not response.has_read):
                return response.words if _MARK in response.words else answer
            messages = tuple(map(_without_mark, response.state.messages))
            state = conversation.told(replace(response.state, messages=messages, texts=texts), reminder)
        raise NoAnswer("it gave no verdict" if reply.ending == "stop" else "its reply was cut off")

    @cached_property
    def _conversation(self) -> Conversation:
        return Conversation(self._setup, self._template)

    def _before(self, author: str | None) -> State:
        """Return the conversation up to the question."""
        if not author:
            return self._conversation.first_state()
        request, reply = self._run.requests[author], self._run.replies[author]
        said = {
            "content": (request.start + reply.text).strip(),
            "thinking": request.thinking or reply.thinking,
        }
        results = (Message(role="tool", content="Done.", call_id=call.id) for call in reply.calls)
        messages = (*request.messages, reply.as_message().model_copy(update=said), *results)
        if reply.calls:  # the question is the user's, and some templates refuse that straight after a tool's result
            messages = (*messages, Message(role="assistant", content="I have made the edits."))
        return State(messages, replies=1)


def _endings(question: str) -> list[str]:
    return [line for line in question.split("\n") if _MARK in line]


def _without_mark(message: Message) -> Message:
    is_question = message.role != "assistant" and f"{_MARK}:" in message.content
    if not is_question:
        return message
    return message.model_copy(update={"content": message.content.replace(_MARK, _MARK.title())})
