"""Track a run's time, tokens and deadline."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

Activity = Literal["model", "tests"]
_RESERVE_SHARE = 0.2  # this fraction of the time limit is kept for the final check
_MAX_RESERVE_SECONDS = 120.0
_MODEL_PARTS = ("model", "lens", "judge")


class Timings(BaseModel, frozen=True):
    """Wall seconds. `model` and `tests` may overlap, and `own` is the time in which neither was active."""

    model: float = 0.0
    tests: float = 0.0
    own: float = 0.0


class OutOfTime(Exception):
    """The time limit was reached."""


@dataclass
class Period:
    activity: Activity
    start: float
    stop: float = math.inf


@dataclass
class Meter:
    deadline: float = math.inf  # on the monotonic clock
    is_cancelled: bool = False
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    passes: int = 0
    tokens_computed: int = 0
    tokens_prompted: int = 0  # those of the computed tokens that were part of a prompt
    tokens_emitted: int = 0
    repeats: int = 0  # proposals skipped because that program was already tested
    unusable: int = 0  # proposals skipped because they were not valid code
    began: float = field(default_factory=time.monotonic)
    end: float = field(init=False)  # the hard time limit
    _periods: list[Period] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.end = self.deadline

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Move the deadline forward inside this block, to leave time for the final check."""
        reserve = min(_MAX_RESERVE_SECONDS, _RESERVE_SHARE * (self.end - self.began))
        self.deadline = self.end - reserve
        try:
            yield
        finally:
            self.deadline = self.end

    @contextmanager
    def active(self, activity: Activity) -> Iterator[Period]:
        """Record the time spent in this block as the activity. Thread-safe."""
        period = Period(activity, time.monotonic())
        self._periods.append(period)
        try:
            yield period
        finally:
            period.stop = time.monotonic()

    def record(self, activity: Activity, seconds: float) -> None:
        """Record the last `seconds` as the activity."""
        now = time.monotonic()
        self._periods.append(Period(activity, now - seconds, now))

    def timings(self) -> Timings:
        periods, now = list(self._periods), time.monotonic()
        model = self._covered((period for period in periods if period.activity == "model"), now)
        tests = self._covered((period for period in periods if period.activity == "tests"), now)
        own = now - self.began - self._covered(periods, now)
        return Timings(model=round(model, 2), tests=round(tests, 2), own=round(own, 2))

    def _covered(self, periods: Iterable[Period], now: float) -> float:
        """Return the total length of the periods since `began`, counting overlaps once."""
        total, reached = 0.0, self.began
        for period in sorted(periods, key=lambda period: period.start):
            start, stop = max(period.start, reached), min(period.stop, now)
            if stop > start:
                total += stop - start
                reached = stop
        return total

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        """Add the time spent in this block to `seconds[part]`, excluding nested `timing` blocks."""
        began = time.perf_counter() - sum(self.seconds.values())
        try:
            yield
        finally:
            self.spend(part, time.perf_counter() - sum(self.seconds.values()) - began)

    def spend(self, part: str, seconds: float) -> None:
        """Add the last `seconds` to a part of the search."""
        self.seconds[part] += seconds
        if part in _MODEL_PARTS:
            self.record("model", seconds)

    def check_cancelled(self) -> None:
        if self.is_cancelled:
            raise KeyboardInterrupt

    def check_deadline(self) -> None:
        self.check_cancelled()
        if time.monotonic() >= self.deadline:
            raise OutOfTime
