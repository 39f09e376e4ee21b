"""Sends a run's requests to its model in the background, and stores the replies so that none is requested twice."""

import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from fleet_agent.core.meter import Meter
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import Cancelled, Chat, Message, Reply, Request, Steering

_COUNTING = (Message(role="user", content="Count from one to twenty in words, with commas between them."),)
_PROBE_TOKENS, _THINKING_PROBE_TOKENS = 16, 1024


class ReplyLog(Protocol):
    def recall_reply(self, request: Request) -> Reply | None: ...

    def add_exchange(self, request: Request, reply: Reply | None) -> None:
        """Record a request. This is called when it is sent, and again with its reply."""


@dataclass(eq=False)
class Pending:
    request: Request
    meter: Meter
    future: Future[Reply] = field(default_factory=Future)
    is_cancelled: bool = False
    tokens: int = 0  # received, and not yet stored
    deferred: Callable[[], None] | None = None  # computes the reply in the waiting thread, for an in-process model

    def result(self) -> Reply:
        if self.deferred and not self.future.done():
            self.deferred()
        while not self.future.done():
            wait([self.future], 0.2)
            self.meter.check_deadline()
        return self.future.result()


class Asker:
    def __init__(
        self, connect: Callable[[], Chat], log: ReplyLog, meter: Meter, progress: Callable[[int], None]
    ) -> None:
        """`connect` is called on first use. `progress` gets the number of new tokens, from any thread."""
        self._connect, self._log, self._meter, self._progress = connect, log, meter, progress
        self._lock = threading.Lock()
        self._has_read_tokens = False
        self.abandoned_tokens = 0  # of cancelled replies, which are not stored

    @cached_property
    def chat(self) -> Chat:
        with self._meter.active("model"):
            return self._connect()

    @property
    def steering(self) -> Steering | None:
        """What FLEET could fork by: "none" if no fork was possible, and None if the model was never used."""
        if "chat" not in vars(self):
            return None
        if self.chat.steering == "hidden":
            return "hidden"
        return "logprobs" if self._has_read_tokens and vars(self).get("can_continue", True) else "none"

    @cached_property
    def can_continue(self) -> bool:
        return self.chat.steering == "hidden" or continues(self.ask)

    def ask(self, request: Request) -> Reply:
        pending = self.begin(request)
        try:
            return pending.result()
        finally:
            self.cancel([pending])

    def begin(self, request: Request) -> Pending:
        pending, chat = Pending(request, self._meter), self.chat

        def watch(tokens: int) -> None:
            if pending.is_cancelled:
                raise Cancelled
            pending.tokens += tokens
            self._progress(tokens)

        def work() -> None:
            try:
                with self._meter.active("model"):
                    reply = stored or chat.reply(request, watch)
                with self._lock:
                    if not stored and not pending.is_cancelled:
                        self._log.add_exchange(request, reply)
                        pending.tokens = 0
                self._has_read_tokens |= bool(reply.tokens or reply.call_tokens) and not is_probe(request)
                pending.future.set_result(reply)
            except BaseException as error:
                pending.future.set_exception(error)

        if stored := self._log.recall_reply(request):
            work()
            return pending
        with self._lock:
            self._log.add_exchange(request, None)
        if chat.enqueue(request, watch):
            pending.deferred = work
        else:
            threading.Thread(target=work, daemon=True).start()  # a silent server must not hold up our exit
        return pending

    def cancel(self, pendings: Sequence[Pending]) -> None:
        with self._lock:
            for pending in pendings:
                pending.is_cancelled = True
                self.abandoned_tokens += pending.tokens
        if not all(pending.future.done() for pending in pendings):
            self.chat.stop()


def continues(ask: Callable[[Request], Reply]) -> bool:
    """Return whether the model continues a given prefix. It is given the first half of a reply of its own.

    That half ends just before a comma. If the server starts a new turn, the model may count on, but not from a comma.
    """
    request = Request(messages=_COUNTING, most_tokens=_PROBE_TOKENS, temperature=0.0, may_think=False)
    first = ask(request)
    if first.thinking and first.ending != "stop":  # it cannot be kept from thinking
        request = request.model_copy(update={"most_tokens": _THINKING_PROBE_TOKENS, "temperature": None})
        first = ask(request)
    word_ends = [found.start() for found in re.finditer(r"(?<=\w)\W+\w", first.text)]
    if not word_ends:
        return False
    middle = word_ends[len(word_ends) // 2]
    start, rest = first.text[:middle], first.text[middle:]
    begun = {"start": start, "thinking": first.thinking, "most_tokens": _PROBE_TOKENS, "temperature": 0.0}
    try:
        return ask(request.model_copy(update=begun)).text.strip()[:4] == rest.strip()[:4]
    except EnvironmentFault:
        return False


def is_probe(request: Request) -> bool:
    """Return whether the request only tests the server, and is not part of a conversation."""
    return request.messages == _COUNTING
