"""The base class of servers: it sends requests, leaves out features that are refused, and retries."""

import json
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from typing import Any, Literal, TypeVar

from fleet_agent.config.task import Task
from fleet_agent.errors import InputError
from fleet_agent.models.chat import MAX_CONTEXT, Message, Reply, Request, Steering, Watcher, request_tokens
from fleet_agent.models.generation import TEMPERATURE, Generation
from fleet_agent.models.servers.connection import Connection, Refusal, RetryableError, UnparsedCall
from fleet_agent.models.servers.stream import Chunk, Collector
from fleet_agent.models.text_tools import call_text, without_tools
from fleet_agent.models.thinking import opening_tag

Answer = TypeVar("Answer")
Say = Callable[[str], None]
# The parts of a request that a server may refuse. "extras" are log-probabilities and the fields of its own kind.
Feature = Literal["extras", "budget", "tool"]
TOP = 5
FIRST_WAIT, _MAX_WAIT = 1.0, 60.0  # seconds; each wait is twice the one before
POLL_SECONDS = 0.2  # seconds between checks, while waiting
_TRIES_UNCHANGED = 2  # before a request gets another seed, or a refused feature stays out
_DEFAULT_CONTEXT = 8192  # of a server that does not say
_GRACE = 16  # tokens past the budget, in which a server that has been told of it may close the thought itself
_AFTER_THOUGHTS = "\n"
_ANSWER_NOW = (
    "\n\nYou have thought this through already:\n\n{}\n\nThere is no time to think more. Act on these thoughts now."
)


@dataclass(frozen=True)
class ServerOptions:
    """What the user has set. `model` may be `auto`."""

    model: str = "auto"
    context_tokens: int | None = None
    parallel: int | None = None
    generation: Generation = field(default_factory=Generation)

    @classmethod
    def of(cls, task: Task) -> "ServerOptions":
        return cls(task.model, task.context_tokens, task.parallel, Generation.of(task))


class Server(ABC):
    """A `Chat` over HTTP. A subclass says how its kind is recognised, what it is sent, and how its answer is read."""

    kind: str
    default_parallel = 4
    budget_fields: Sequence[str] = ()  # the request fields that take a thinking budget
    continues_after_thoughts = False

    def __init__(self, connection: Connection, options: ServerOptions, say: Say, name: str, limit: int | None) -> None:
        """`limit` is the context that the server offers, if it says."""
        self.connection, self.name, self.limit, self._say = connection, name, limit, say
        wanted = options.context_tokens or (MAX_CONTEXT if limit else _DEFAULT_CONTEXT)
        self.context = min(wanted, limit or wanted)
        self.parallel = options.parallel or self.default_parallel
        self.generation = options.generation
        self.billions: float | None = None
        self.steering: Steering = "logprobs"
        self.supports_tools = True
        self.is_greedy = False  # by its own settings
        self.pool = math.inf  # the most tokens in all the requests that it has at once. One request is always sent
        self.thought_tag = ""  # in which the model thinks, if the server leaves thoughts in the text
        self.refusals: dict[Feature, str] = {}  # the server's error for each feature that had to be left out
        self._refused: Counter[tuple[Feature, bool]] = Counter()  # how often, by `may_think`
        self._in_flight: list[int] = []  # the size of each request
        self._room = threading.Condition()

    @classmethod
    @abstractmethod
    def recognise(cls, connection: Connection, options: ServerOptions, say: Say) -> "Server | None":
        """Return the server, if it is of this kind."""

    @property
    @abstractmethod
    def path(self) -> str:
        """Where requests are posted."""

    @abstractmethod
    def body(self, request: Request, left_out: Collection[Feature]) -> dict[str, Any]:
        """Return the request as JSON."""

    @abstractmethod
    def chunk(self, event: dict[str, Any], request: Request) -> Chunk:
        """Read one event of the streamed answer."""

    def enqueue(self, request: Request, watch: Watcher) -> bool:
        return False

    def reply(self, request: Request, watch: Watcher) -> Reply:
        return self.generation.reply(request, self.context, lambda request: self._with_retries(request, watch))

    def stop(self) -> None:
        self.connection.close_cancelled()

    def messages(self, request: Request) -> list[Message]:
        """Return the messages, with the beginning of the reply as a last one of the model's."""
        if not request.is_continued:
            return list(request.messages)
        return [*request.messages, Message(role="assistant", content=request.start, thinking=request.thinking)]

    def _with_retries(self, request: Request, watch: Watcher) -> Reply:
        tries = count()

        def once() -> Reply:
            # The fault may lie in what the model writes, so later tries have another seed.
            number = next(tries)
            other = {"seed": request.seed + 1000 * number, "temperature": self.generation.temperature}
            with self._wait_for_room(request, watch):
                try:
                    return self.ask(request if number < _TRIES_UNCHANGED else request.model_copy(update=other), watch)
                except RetryableError as error:
                    if error.is_overloaded:
                        self.pool = 0
                    raise

        reply = retry(self.connection, once, self._say, lambda: watch(0))
        if request.thinking:
            return reply.model_copy(update={"thinking": request.thinking})
        return reply

    @contextmanager
    def _wait_for_room(self, request: Request, watch: Watcher) -> Iterator[None]:
        """Wait until the server's pool has room for the request."""
        size = request_tokens(request) + request.most_tokens
        with self._room:
            watch(0)
            while self._in_flight and sum(self._in_flight) + size > self.pool:
                self._room.wait(POLL_SECONDS)
                watch(0)
            self._in_flight.append(size)
        try:
            yield
        finally:
            with self._room:
                self._in_flight.remove(size)
                self._room.notify_all()

    def ask(self, request: Request, watch: Watcher) -> Reply:
        """Ask once. After a closed thought the reply is continued where that works, which keeps the server's cache."""
        if request.temperature is None and self.is_greedy:
            request = request.model_copy(update={"temperature": TEMPERATURE})
        if request.start or not request.thinking:
            return self.send(request, watch)
        if self.continues_after_thoughts:
            with suppress(Refusal):
                # To a parser of thoughts, a reply with no text is still thinking.
                reply = self.send(request.model_copy(update={"start": _AFTER_THOUGHTS}), watch)
                if reply.text.strip() or reply.calls:
                    return reply
            self.continues_after_thoughts = False
        *earlier, last = request.messages
        last = last.model_copy(update={"content": last.content + _ANSWER_NOW.format(request.thinking.strip())})
        update = {"thinking": "", "may_think": False, "messages": (*earlier, last)}
        return self.send(request.model_copy(update=update), watch)

    def send(self, request: Request, watch: Watcher) -> Reply:
        """Send the request, and after each refusal leave out one more feature. One that is refused twice stays out."""
        if request.thinking and self.thought_tag:
            start = f"<{self.thought_tag}>\n{request.thinking.strip()}\n</{self.thought_tag}>"
            if request.start.strip():
                start += f"\n{request.start.lstrip()}"
            request = request.model_copy(update={"thinking": "", "start": start})
        features: dict[Feature, bool] = {
            "extras": not request.is_continued,  # which may need them
            "budget": bool(self.budget_fields) and request.may_think and not request.is_continued,
            "tool": any(message.calls for message in request.messages) or bool(request.tools),
        }
        optional = [feature for feature, is_used in features.items() if is_used]
        left_out = {feature for feature in optional if self._refused[feature, request.may_think] >= _TRIES_UNCHANGED}
        if not self.supports_tools:
            left_out.add("tool")
        refusals: dict[Feature, str] = {}
        while True:
            try:
                reply = self._collect(without_tools(request) if "tool" in left_out else request, left_out, watch)
            except Refusal as refusal:
                remaining = [feature for feature in optional if feature not in left_out]
                named = [feature for feature in remaining if feature in str(refusal).lower()]
                suspects = named if request.is_continued else named or remaining  # or it refuses to continue
                if not suspects:
                    raise
                left_out.add(suspects[0])
                refusals[suspects[0]] = str(refusal)
            else:
                self.refusals |= refusals
                self._refused.update((feature, request.may_think) for feature in refusals)
                return reply

    def _collect(self, request: Request, left_out: Collection[Feature], watch: Watcher) -> Reply:
        body, budget = self.body(request, left_out), math.inf
        if request.start == _AFTER_THOUGHTS:
            budget = _GRACE  # if it thinks again, the server has not continued the reply
        elif request.may_think and not request.is_continued:
            budget = self.generation.budget(request)
            if self.budget_fields and not {"budget", "extras"} & set(left_out):
                body |= dict.fromkeys(self.budget_fields, budget)
                budget += _GRACE
        collector = Collector(request, budget)
        try:
            with closing(self.connection.events(self.path, body, lambda: watch(0))) as events:
                for event in events:
                    chunk = self.chunk(event, request)
                    watch(chunk.size)
                    if not collector.add(chunk):
                        break
        except UnparsedCall as call:
            collector.add(Chunk(text=f"\n{call_text(str(call))}", ending="stop"))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RetryableError("returned a malformed response") from None
        self.thought_tag = opening_tag(collector.text) or self.thought_tag
        return collector.reply()


def retry(
    connection: Connection, work: Callable[[], Answer], say: Say, check: Callable[[], None] = lambda: None
) -> Answer:
    """Do the work, and retry with exponential backoff. `check` may raise to give up."""
    doctor = f"`fleet-agent doctor --server {connection.url}`"
    errors: Counter[int] = Counter()  # by how many tries their kind gets
    while True:
        try:
            return work()
        except Refusal as refusal:
            raise connection.fault(str(refusal), f"Check its log, and run {doctor}.") from None
        except RetryableError as error:
            errors[error.tries] += 1
            if (tries := errors[error.tries]) >= error.tries:
                advice = f"Check that it is running and has enough memory, with {doctor}."
                raise connection.fault(f"{error}, after {tries} tries", advice) from None
            check()
            wait = min(_MAX_WAIT, error.wait or FIRST_WAIT * 2 ** (tries - 1))
            say(f"the model server {error}; trying again in {wait:g} s")
            for _ in range(polls := math.ceil(wait / POLL_SECONDS)):
                time.sleep(wait / polls)
                check()


def choose_model(connection: Connection, wanted: str, listed: Sequence[str]) -> str:
    """Return the model that was asked for or, for `auto`, the only one. A proxy may list patterns, such as `*`."""
    if wanted != "auto" and (not listed or wanted in listed or any(fnmatchcase(wanted, name) for name in listed)):
        return wanted
    if wanted == "auto" and len(listed) == 1 and "*" not in listed[0]:
        return listed[0]
    if not listed:
        raise connection.fault("lists no model", "Load one there, or name one with --model.")
    problem = "several models" if wanted == "auto" else f"no model {wanted}"
    names = ", ".join(listed[:20]) + (", ..." if listed[20:] else "")
    raise InputError(f"The model server at {connection.url} has {problem}. Name one of these with --model: {names}")


def arguments_of(text: str) -> dict[str, Any]:
    """Return a call's arguments as an object. Servers refuse a conversation in which they are anything else."""
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return arguments
    return {"input": text}
