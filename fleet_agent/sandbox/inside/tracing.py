"""The project's lines that one test runs, at a bounded cost."""

from __future__ import annotations

import sys
from collections import defaultdict
from types import FrameType
from typing import Any


class Tracer:
    """Stops after `budget` events, so that a heavy test is slowed by a fixed amount and not a factor."""

    def __init__(self, root: str, budget: int) -> None:
        self._prefix = root + "/"
        self._calls = self._events = budget
        self._per_function = budget // 10
        self._spent: defaultdict[Any, int] = defaultdict(int)
        self._lines: defaultdict[str, set[int]] = defaultdict(set)

    def start(self) -> None:
        sys.settrace(self._call)

    def stop(self) -> dict[str, list[int]]:
        sys.settrace(None)
        return {name[len(self._prefix) :]: sorted(lines) for name, lines in self._lines.items()}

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
            self._lines[code.co_filename].add(frame.f_lineno)
        self._events -= 1
        self._spent[code] += 1
        if self._spent[code] >= self._per_function:
            frame.f_trace_lines = False
        return self._line
