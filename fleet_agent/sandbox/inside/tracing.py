"""The project's lines that one test runs, at a bounded cost."""

from __future__ import annotations

import sys
from collections import defaultdict
from types import FrameType
from typing import Any


class Tracer:
    """Stops after `budget` events, so that a heavy test is slowed by a fixed amount and not a factor."""

    def __init__(self, root: str, budget: int, test: str) -> None:
        self._test, self._step = test, 0
        self._prefix = root + "/"
        self._calls = self._events = budget
        self._per_function = budget // 10
        self._spent: defaultdict[Any, int] = defaultdict(int)
        self._seen: set[tuple[int, str, int]] = set()  # (the test's own line at the time, file, line)

    @property
    def is_whole(self) -> bool:
        return min(self._calls, self._events) >= 0

    def start(self) -> None:
        sys.settrace(self._call)

    def stop(self) -> dict[str, list[int]]:
        sys.settrace(None)
        return self._by_file({(name, line) for _, name, line in self._seen})

    def by_step(self) -> dict[int, dict[str, list[int]]]:
        """For each line of the test function, the lines that ran under it. Set-up comes under 0."""
        steps = defaultdict(set)
        for step, name, line in self._seen:
            steps[step].add((name, line))
        return {step: self._by_file(places) for step, places in steps.items()}

    def _by_file(self, places: set[tuple[str, int]]) -> dict[str, list[int]]:
        files = defaultdict(list)
        for name, line in sorted(places):
            files[name[len(self._prefix) :]].append(line)
        return files

    def _call(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._calls -= 1
        if self._calls < 0 or self._events < 0:
            sys.settrace(None)
        elif frame.f_code.co_filename.startswith(self._prefix) and self._spent[frame.f_code] < self._per_function:
            return self._line
        return None

    def _line(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if event == "line" and frame.f_lineno:
            if code.co_name == self._test:
                self._step = frame.f_lineno
            self._seen.add((self._step, code.co_filename, frame.f_lineno))
        self._events -= 1
        self._spent[code] += 1
        if self._spent[code] >= self._per_function:
            frame.f_trace_lines = False
        return self._line
