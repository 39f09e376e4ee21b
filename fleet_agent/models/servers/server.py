"""What every kind of server shares: collecting a streamed reply, and trying again within bounds."""

import json
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from fleet_agent.config.task import Task
from fleet_agent.errors import InputError
from fleet_agent.models.chat import (
    MOST_CONTEXT,
    Ending,
    Reply,
    Request,
    Steering,
    Token,
    Watcher,
    conversation_tokens,
    estimate_tokens,
    is_looping,
)
from fleet_agent.models.servers.connection import Connection, Refusal, Trouble

Answer = TypeVar("Answer")
Say = Callable[[str], None]
TOP, TOP_P = 5, 0.95
FIRST_WAIT, _LONGEST_WAIT = 1.0, 60.0  # seconds; each wait is twice the one before
MOMENT = 0.2  # seconds between checks, while waiting
_SAME_TRIES, _TEMPERATURE = 2, 0.7
_USUAL_CONTEXT = 8192  # of a server that does not say


@dataclass(frozen=True)
class Wishes:
    """What the user has set. `model` may be `auto`."""

    model: str = "auto"
    context_tokens: int | None = None
    parallel: int | None = None

    @classmethod
    def of(cls, task: Task) -> "Wishes":
        return cls(task.model, task.context_tokens, task.parallel)


@dataclass(frozen=True)
class Chunk:
    """A piece of a streamed reply."""

    text: str = ""
    thinking: str = ""
    call: str = ""  # of the arguments of a tool call, in JSON
    tokens: Sequence[Token] = ()
    ending: Ending | None = None
    usage: tuple[int, int] | None = None  # the tokens of the prompt and of the reply


class Server(ABC):
    """A `Chat` over HTTP. A subclass says how its kind is recognised, and how it is asked."""

    kind: str
    usual_parallel = 4
    supports_tools = False

    def __init__(self, connection: Connection, wishes: Wishes, say: Say, name: str, limit: int | None) -> None:
        """`limit` is the context that the server offers, if it says."""
        self.connection, self.name, self.limit, self._say = connection, name, limit, say
        wanted = wishes.context_tokens or (MOST_CONTEXT if limit else _USUAL_CONTEXT)
        self.context = min(wanted, limit or wanted)
        self.parallel = wishes.parallel or self.usual_parallel
        self.billions: float | None = None
        self.steering: Steering = "none"
        self._is_crowded = False
        self._refused: Counter[bool] = Counter()  # requests that went through only when plain, by `may_think`
        self._turn = threading.Lock()

    @classmethod
    @abstractmethod
    def recognise(cls, connection: Connection, wishes: Wishes, say: Say) -> "Server | None":
        """Return the server, if it is of this kind."""

    @abstractmethod
    def stream(self, request: Request, is_plain: bool) -> Generator[Chunk, None, None]:
        """Ask once. A plain request leaves out all that a server may not know, such as log-probabilities."""

    def chunks(
        self, path: str, body: dict[str, Any], parse: Callable[[dict[str, Any]], Chunk]
    ) -> Generator[Chunk, None, None]:
        """POST the body, and yield each event of the streamed answer as a chunk."""
        try:
            with closing(self.connection.events(path, body)) as events:
                yield from map(parse, events)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Trouble("returned a malformed response") from None

    def reply(self, request: Request, watch: Watcher) -> Reply:
        tries = count()

        def once() -> Reply:
            # The fault may lie in what the model writes, as when the server cannot parse it. So later tries sample.
            other = {"seed": request.seed + 1000 * (number := next(tries)), "temperature": _TEMPERATURE}
            # A server that has been overloaded gets one request at a time from then on.
            with self._turn if self._is_crowded else nullcontext():
                watch(0)
                try:
                    return self._ask(request if number < _SAME_TRIES else request.model_copy(update=other), watch)
                except Trouble as trouble:
                    self._is_crowded |= trouble.is_crowded
                    raise

        return persist(self.connection, once, self._say, lambda: watch(0))

    def stop(self) -> None:  # noqa: B027
        """Do nothing: a reply that is given up ends at its next token, and holds nothing of ours until then."""

    def _ask(self, request: Request, watch: Watcher) -> Reply:
        if self._refused[request.may_think] < _SAME_TRIES:
            try:
                return self._collect(request, self.stream(request, is_plain=False), watch)
            except Refusal:
                if request.start:
                    raise
        reply = self._collect(request, self.stream(request, is_plain=True), watch)
        self._refused[request.may_think] += 1
        return reply

    def _collect(self, request: Request, chunks: Generator[Chunk, None, None], watch: Watcher) -> Reply:
        text = thinking = call = ""
        tokens: list[Token] = []
        ending, usage = None, None
        with closing(chunks):
            for chunk in chunks:
                text, thinking, call = text + chunk.text, thinking + chunk.thinking, call + chunk.call
                tokens += chunk.tokens
                ending, usage = chunk.ending or ending, chunk.usage or usage
                watch(len(chunk.tokens) or bool(chunk.text or chunk.thinking))
                if not ending and (request.is_answered_by(text) or is_looping(text or thinking)):
                    ending = "stop" if request.is_answered_by(text) else "loop"
                    break
        if ending is None:
            raise Trouble("cut off its reply")
        if ending == "stop" and not text.strip() and not request.start:
            # A server's parser may take the answer for a tool call or for a thought.
            text = _arguments_in(call) or thinking
            if not text and not (usage and usage[0]):
                raise Trouble("sent an empty reply")
        if tokens:
            self.steering = "logprobs"
        usage = usage or (conversation_tokens(request.messages), len(tokens) or estimate_tokens(thinking + text))
        return Reply(
            text=text.removeprefix(request.start),  # some servers echo it
            thinking=thinking,
            ending=ending,
            prompt_tokens=usage[0],
            reply_tokens=usage[1],
            tokens=tuple(tokens),
        )


def persist(
    connection: Connection, work: Callable[[], Answer], say: Say, check: Callable[[], None] = lambda: None
) -> Answer:
    """Do the work, and again after a trouble, with longer waits. `check` may raise to give up while waiting."""
    doctor = f"`fleet-agent doctor --server {connection.url}`"
    troubles: Counter[int] = Counter()  # by how many tries their kind gets
    while True:
        try:
            return work()
        except Refusal as refusal:
            raise connection.fault(str(refusal), f"Check its log, and run {doctor}.") from None
        except Trouble as trouble:
            troubles[trouble.tries] += 1
            if (tries := troubles[trouble.tries]) >= trouble.tries:
                advice = f"Check that it is running and has room, with {doctor}."
                raise connection.fault(f"{trouble}, after {tries} tries", advice) from None
            check()
            wait = min(_LONGEST_WAIT, trouble.wait or FIRST_WAIT * 2 ** (tries - 1))
            say(f"the model server {trouble}; trying again in {wait:g} s")
            for _ in range(moments := math.ceil(wait / MOMENT)):
                time.sleep(wait / moments)
                check()


def _arguments_in(call: str) -> str:
    """Return the texts that a tool was to be given, such as the patch for gpt-oss's `apply_patch`."""
    with suppress(ValueError, AttributeError):
        return "\n".join(value for value in json.loads(call).values() if isinstance(value, str))
    return call


def choose_model(connection: Connection, wanted: str, listed: Sequence[str]) -> str:
    """Return the model that was asked for or, for `auto`, the only one."""
    if wanted in listed or (wanted != "auto" and not listed):
        return wanted
    if wanted == "auto" and len(listed) == 1:
        return listed[0]
    if not listed:
        raise connection.fault("lists no model", "Load one there, or name one with --model.")
    problem = "several models" if wanted == "auto" else f"no model {wanted}"
    names = ", ".join(listed[:20]) + (", ..." if listed[20:] else "")
    raise InputError(f"The model server at {connection.url} has {problem}. Name one of these with --model: {names}")


def messages_of(request: Request) -> list[dict[str, str]]:
    """Return the messages as JSON, with the start of the reply as a last one of the model's."""
    pairs = [(m.role, m.content) for m in request.messages] + [("assistant", request.start)] * bool(request.start)
    return [{"role": role, "content": content.encode(errors="replace").decode()} for role, content in pairs]


def tokens_of(entries: Iterable[dict[str, Any]] | None) -> list[Token]:
    """Read log-probabilities, which OpenAI's API and Ollama's give in one shape."""

    def top(entry: dict[str, Any]) -> tuple[tuple[str, float], ...]:
        rivals = entry.get("top_logprobs") or [entry]
        return tuple((r["token"], round(r["logprob"], 3)) for r in rivals if r.get("logprob") is not None)

    return [Token(text=entry["token"], top=top(entry)) for entry in entries or ()]
