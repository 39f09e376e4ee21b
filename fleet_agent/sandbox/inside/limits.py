"""Stopping a test that runs too long or grows too large, from inside, so that its traceback shows where it was."""

from __future__ import annotations

import os
import resource
import signal
import time
from contextlib import suppress
from types import FrameType

# A limit is on CPU time, which the machine's load does not stretch. A sleeping test gets this much longer.
WALL_FACTOR = 3
_TICK = 0.1
_KNOWN_HANG = 1.0  # seconds for a test that spins in a function where another has used up its whole limit
_NATIVE_SPINS = 3
_GROWTH = 8 * 2**20
_clock = time.clock_gettime
_open, _read, _close, _signal, _setitimer = os.open, os.read, os.close, signal.signal, signal.setitimer


def now() -> float:
    """Return seconds on a clock that freezegun and its like leave alone."""
    return _clock(time.CLOCK_MONOTONIC)


class TimeLimit(BaseException):
    """Not an Exception, so that the code under test does not swallow it."""


class Alarm:
    def __init__(self, root: str, memory: int) -> None:
        self._prefix, self._memory = root + "/", memory
        self._hangs: set[tuple[str, int]] = set()
        self._limit = self._used = self._tick = 0.0
        self._test = ""
        self._spinning: list[FrameType] | None = None  # the project's frames that have been active at every tick
        self._held = 0  # bytes, at the first tick
        self.spin = 0.0  # if set: seconds after which a test is stopped that stays in one call, or keeps growing
        self.expired = ""  # the message for the limit that was exceeded

    def set(self, seconds: float, test: str = "") -> None:
        """Start the limit again, or with 0 stop it. `test` is the file whose own frames do not count as a hang."""
        self._limit, self._used, self._tick, self._test, self._spinning = seconds, 0.0, min(_TICK, seconds), test, None
        _signal(signal.SIGPROF, self._on_tick)
        _signal(signal.SIGALRM, self._on_wall)
        _setitimer(signal.ITIMER_PROF, self._tick, self._tick)
        _setitimer(signal.ITIMER_REAL, seconds * WALL_FACTOR)
        self._watch_native_code()

    def _watch_native_code(self) -> None:
        """During screening, set a timer that ends the process. A loop in compiled code blocks our signal handlers."""
        if self.spin:
            _setitimer(signal.ITIMER_VIRTUAL, _NATIVE_SPINS * self.spin if self._limit else 0.0)

    def _on_wall(self, number: int, frame: FrameType | None) -> None:
        self._stop(f"did not finish in {self._limit * WALL_FACTOR:.3g} s")

    def _on_tick(self, number: int, frame: FrameType | None) -> None:
        self._used += self._tick
        self._watch_native_code()
        active = []
        while frame:
            name = frame.f_code.co_filename
            if name.startswith(self._prefix) and name != self._test:
                active.append(frame)
            frame = frame.f_back
        if self._spinning is None or self._used <= (self.spin or _KNOWN_HANG) / 3:
            self._spinning, self._held = active, _resident()
        self._spinning = [held for held in self._spinning if held in active]
        place = {(held.f_code.co_filename, held.f_code.co_firstlineno) for held in self._spinning[:1]}
        if self._used >= self._limit - 1e-6:
            self._hangs |= place
            self._stop(f"did not finish in {self._limit:.3g} s")
        if self._used >= _KNOWN_HANG and place & self._hangs:
            self._stop("did not finish: it loops in the function where another test hung")
        if self.spin and self._used >= self.spin and (self._spinning or _resident() > self._held + _GROWTH):
            self._stop(f"did not finish in {self.spin:.3g} s")
        if _resident() > 0.9 * self._memory:
            self._stop("stopped at the sandbox's limit on memory")

    def _stop(self, why: str) -> None:
        self.expired = self.expired or why
        self._used = 0.0  # so that code which catches everything is stopped again, and pytest's own is not
        raise TimeLimit


def limit_growth(room: int) -> None:
    """From now on, asking for this many more bytes raises MemoryError."""
    with suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_pages(0) + room, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _resident() -> int:
    return _pages(1)


def _pages(column: int) -> int:
    with suppress(OSError):
        handle = _open("/proc/self/statm", os.O_RDONLY)
        try:
            return int(_read(handle, 200).split()[column]) * resource.getpagesize()
        finally:
            _close(handle)
    return 0
