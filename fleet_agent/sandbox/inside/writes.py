"""Finding out whether a file was written by a test or by the patched code."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath
from types import FrameType
from typing import Any

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_PATHS = {"open": 1, "os.remove": 1, "os.truncate": 1, "os.chmod": 1, "os.utime": 1, "os.rename": 2}  # first arguments


class Writes:
    """A write is a test's own if no edited file is running, or if the test passed the path to the edited code."""

    def __init__(self, root: str, edited: Iterable[str]) -> None:
        self._prefix = root + "/"
        self._edited = {self._prefix + path for path in edited}
        self._is_own: dict[str, bool] = {}  # by path, and true only if every write was
        self._busy = False

    def install(self) -> None:
        sys.addaudithook(self._audit)

    def by_tests(self) -> list[str]:
        return [path[len(self._prefix) :] for path, is_own in self._is_own.items() if is_own]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _PATHS or self._busy or (event == "open" and not arguments[2] & WRITE_FLAGS):
            return
        self._busy = True
        with suppress(Exception):  # a descriptor has no path, and our own bug must not fail the test
            for path in (os.path.abspath(os.fsdecode(given)) for given in arguments[: _PATHS[event]]):
                if path.startswith(self._prefix) and self._is_own.get(path, True):
                    self._is_own[path] = self._is_test_write(path, sys._getframe(1))
        self._busy = False

    def _is_test_write(self, path: str, frame: FrameType | None) -> bool:
        ours = []
        while frame:
            if frame.f_code.co_filename.startswith(self._prefix):
                ours.append(frame)
            frame = frame.f_back
        edited = [frame for frame in ours if frame.f_code.co_filename in self._edited]
        if not edited:
            return bool(ours)
        code, values = edited[-1].f_code, edited[-1].f_locals
        given = [values.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
        return path in [os.path.abspath(value) for value in given if isinstance(value, (str, PurePath))]
