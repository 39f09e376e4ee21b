"""The interface to a model: messages and an optional reply prefix go in, and text with its tokens comes out."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, Protocol

from pydantic import BaseModel

if TYPE_CHECKING:
    from fleet_agent.models.generation import Generation

Steering = Literal["hidden", "logprobs", "none"]  # what FLEET can read from a model
Ending = Literal["stop", "length", "loop"]
Watcher = Callable[[int], None]  # takes the number of new tokens, and may raise to cancel the reply

MAX_CONTEXT = 32768
UNSURE = 0.02  # the least uncertainty of a token at which a reply may be forked
_CAPABLE = 7.0  # billions of parameters
_BYTES_IN_A_TOKEN = 3  # code has 3.5 to 4.5 in most vocabularies, so estimates err on the safe side
_TOKENS_AROUND_A_MESSAGE = 8
_LOOP, _MIN_REPEATS = 1200, 4  # characters and times
_FORMAT_3_FIELDS = {"role", "content", "messages", "most_tokens", "seed", "temperature", "start", "may_think", "until"}


class Tool(BaseModel, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema

    def declaration(self) -> dict[str, Any]:
        """Return the tool in the form that servers and chat templates take."""
        return {"type": "function", "function": self.model_dump()}


class ToolCall(BaseModel, frozen=True):
    id: str
    name: str
    arguments: str  # JSON as the model wrote it, and so perhaps invalid


class _Keyed(BaseModel, frozen=True):
    """Part of a stored reply's key. A field added after format 3 counts only where it is not the default."""

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        for name, field in type(self).model_fields.items():
            if name in _FORMAT_3_FIELDS or getattr(self, name) != field.default:
                yield name, getattr(self, name)


class Message(_Keyed, frozen=True):
    role: Literal["user", "assistant", "tool"]  # some chat templates refuse a system message
    content: str
    calls: tuple[ToolCall, ...] = ()  # of an assistant message. Each needs a tool message that answers it
    call_id: str = ""  # of a tool message: the call that it answers
    thinking: str = ""  # of an assistant message: its reasoning, which is sent back between calls


class Request(_Keyed, frozen=True):
    messages: tuple[Message, ...]
    most_tokens: int  # of the reply, with its thoughts
    seed: int = 0
    temperature: float | None = None  # None is the user's setting, or else the model's own
    start: str = ""  # a prefix that the reply continues. The reply does not repeat it
    may_think: bool = True  # if not, a thinking model is asked to answer at once
    until: str = ""  # text after which the rest of the reply is not needed
    tools: tuple[Tool, ...] = ()
    thinking: str = ""  # the finished thoughts that come before `start`

    @property
    def is_continued(self) -> bool:
        """Whether the beginning of the reply is given."""
        return bool(self.start or self.thinking)

    def is_answered_by(self, text: str) -> bool:
        """Return whether the reply may end here. `text` may begin with an echo of the start."""
        return bool(self.until) and not self.start.startswith(text) and self.until in text.removeprefix(self.start)

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(self).encode(errors="replace")).hexdigest()[:20]


class Token(BaseModel, frozen=True):
    text: str
    top: tuple[tuple[str, float], ...]  # the likeliest tokens at its place, with their log-probabilities
    state: tuple[int, ...] = ()  # a short projection of the hidden vector, where that is known and the model was unsure

    @property
    def uncertainty(self) -> float:
        """1 less the probability of the likeliest token."""
        return 1 - math.exp(min(0.0, max((logprob for _, logprob in self.top), default=0.0)))


class Reply(BaseModel, frozen=True):
    text: str  # without the thoughts. Calls that the server did not parse are still in it
    thinking: str = ""
    calls: tuple[ToolCall, ...] = ()
    ending: Ending = "stop"
    prompt_tokens: int = 0
    reply_tokens: int = 0
    tokens: tuple[
        Token, ...
    ] = ()  # whose texts join to give the text. Empty where the model's probabilities cannot be read
    call_tokens: tuple[Token, ...] = ()  # that follow the text: the calls as they were written, perhaps with gaps

    def as_message(self) -> Message:
        return Message(role="assistant", content=self.text, calls=self.calls, thinking=self.thinking)


class ContextExceeded(Exception):
    """The request does not fit the model's context. No part of it was dropped."""


class Cancelled(Exception):
    """What a watcher raises for a reply that is no longer wanted."""


class Chat(Protocol):
    name: str
    context: int  # the most tokens in a conversation
    billions: float | None  # of parameters, where that is known
    parallel: int  # how many replies it may be asked for at once
    steering: Steering  # the most that FLEET may be able to read from it
    generation: "Generation"
    supports_tools: bool  # whether tools can be declared to it. This does not change during a run

    def enqueue(self, request: Request, watch: Watcher) -> bool:
        """Work on this reply too whenever `reply` is called. Return False if it takes a call of its own instead."""

    def reply(self, request: Request, watch: Watcher) -> Reply:
        """Return the reply. Raises ContextExceeded, or EnvironmentFault if retries fail."""

    def stop(self) -> None:
        """Cancel the replies whose watchers raise, without waiting for their next token."""


def is_capable(billions: float | None) -> bool:
    """Return whether a model of this size learns from a failure that it is shown. An unknown size counts as such."""
    return not billions or billions >= _CAPABLE


def estimate_tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_IN_A_TOKEN)


def conversation_tokens(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        calls = "".join(call.name + call.arguments for call in message.calls)
        total += estimate_tokens(message.thinking + message.content + calls)
        total += _TOKENS_AROUND_A_MESSAGE * (1 + len(message.calls))
    return total


def tool_tokens(tools: Iterable[Tool]) -> int:
    """Estimate how many tokens it takes to declare the tools."""
    return sum(estimate_tokens(tool.model_dump_json()) + _TOKENS_AROUND_A_MESSAGE for tool in tools)


def request_tokens(request: Request) -> int:
    """Estimate the tokens of the whole prompt."""
    begun = estimate_tokens(request.thinking + request.start)
    return conversation_tokens(request.messages) + tool_tokens(request.tools) + begun


def is_looping(text: str) -> bool:
    """Return whether the text ends in a passage that repeats for longer than real code does."""
    if len(text) < _LOOP:
        return False
    tail = text[-_LOOP // 8 :]
    period = len(text) - len(tail) - text.rfind(tail, 0, len(text) - 1)
    size = max(_LOOP, _MIN_REPEATS * period)
    return size <= len(text) and text[-size:-period] == text[period - size :]
