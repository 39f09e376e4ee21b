"""The kinds of value that a function's variables held in a failing test. None of the project's code is run for it."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from types import FrameType
from typing import Any

_VISITS, _SNAPSHOTS, _ATTRIBUTES = 4, 20_000, 40
_SIZED = (str, bytes, list, tuple, dict, set, frozenset, range)


class Values:
    """Keeps, for each function, what it saw under the last line of the test that ran it."""

    def __init__(self, prefix: str) -> None:
        self._prefix, self._left = prefix, _SNAPSHOTS
        self._visits: Counter[tuple[int, str, int]] = Counter()
        self._functions: dict[tuple[str, int], tuple[int, dict[str, set[str]]]] = {}

    def note(self, frame: FrameType, place: tuple[int, str, int]) -> None:
        self._visits[place] += 1
        if self._visits[place] > _VISITS or self._left <= 0 or frame.f_code.co_name == "<module>":
            return
        self._left -= 1
        step, function = place[0], (place[1], frame.f_code.co_firstlineno)
        if self._functions.get(function, (None,))[0] != step:
            self._functions[function] = (step, {})
        known = self._functions[function][1]
        for name, value in list(frame.f_locals.items()):
            known.setdefault(name, set()).update(_kinds(value))
            for attribute, held in _attributes(value):
                known.setdefault(f"{name}.{attribute}", set()).update(_kinds(held))

    def report(self) -> dict[str, dict[int, dict[str, list[str]]]]:
        """Return file -> the function's first line -> expression -> kinds."""
        files: dict[str, dict[int, dict[str, list[str]]]] = {}
        for (name, line), (_, known) in list(self._functions.items()):
            files.setdefault(name[len(self._prefix) :], {})[line] = {str(k): sorted(v) for k, v in known.items()}
        return files


def _kinds(value: Any) -> list[str]:
    """Return the type's name, and `=empty`, `=zero`, `=negative` or `=false` where one applies."""
    kind = type(value)
    found = [kind.__name__]
    base: Any = next((sized for sized in _SIZED if issubclass(kind, sized)), None)
    if base and not base.__len__(value):
        found.append("=empty")
    elif kind in (int, float) and value <= 0:
        found.append("=negative" if value else "=zero")
    elif value is False:
        found.append("=false")
    return found


def _attributes(value: Any) -> list[tuple[str, Any]]:
    if type(value).__module__ != "builtins" and not issubclass(type(value), type):
        with suppress(Exception):
            return list(object.__getattribute__(value, "__dict__").items())[:_ATTRIBUTES]
    return []
