"""Observers of a search's progress."""

import math
import time
from collections.abc import Callable, Sequence

from fleet_agent.diagnosis.causes import Cause
from fleet_agent.runs.messages import attempt_line, counted, diagnosis
from fleet_agent.runs.records import Attempt

_SECONDS_BETWEEN_COUNTS = 15.0


class Observer:
    """Receives progress events, and by default ignores them."""

    def say(self, text: str) -> None:
        pass

    def stage(self, name: str) -> None:
        """The run has moved on to another part of the pipeline."""

    def detail(self, text: str) -> None:
        """A request is being sent, or a tool is being called."""

    def tokens(self, count: int) -> None:
        """More tokens of a reply have arrived. This is called from other threads."""

    def diagnosed(self, causes: Sequence[Cause]) -> None:
        pass

    def attempt(self, attempt: Attempt, budget: int, failing: int) -> None:
        """`failing` is the number of tests that fail in the attempt's baseline."""


class Lines(Observer):
    """Formats progress as text, and passes each line to a function."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write, self._tokens, self._last_count = write, 0, -math.inf

    def say(self, text: str) -> None:
        self._write(text)

    def tokens(self, count: int) -> None:
        self._tokens, now = self._tokens + count, time.monotonic()
        if count and now - self._last_count >= _SECONDS_BETWEEN_COUNTS:
            self._last_count = now
            self.say(f"the model is writing: {counted(self._tokens, 'token')} so far")

    def diagnosed(self, causes: Sequence[Cause]) -> None:
        if causes:
            self._write(diagnosis(causes))

    def attempt(self, attempt: Attempt, budget: int, failing: int) -> None:
        self._write(attempt_line(attempt, budget, failing))
