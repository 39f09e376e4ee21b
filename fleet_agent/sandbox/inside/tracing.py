"""The project's lines that one test runs, at a bounded cost."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from dis import findlinestarts
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from .startup import add_sitecustomize
from .values import Values

_MIN_PER_FUNCTION = 2000  # lines
_LOG = "FLEET_AGENT_TRACE"
# Runs first in each Python that a test starts, and logs the project's lines there.
_SITECUSTOMIZE = """
import os, sys, threading
def _begin(log, prefix, seen=set(), left=[1000000], open=os.open, write=os.write):
    handle = open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    def trace(frame, event, argument):
        left[0] -= 1
        if left[0] < 0:
            write(handle, b"cut\\n")
            return sys.settrace(None)
        if not frame.f_code.co_filename.startswith(prefix):
            return None
        place = "%s %s\\n" % (frame.f_lineno, frame.f_code.co_filename)
        if event == "line" and place not in seen:
            seen.add(place)
            write(handle, place.encode(errors="replace"))
        return trace
    sys.settrace(trace)
    threading.settrace(trace)
if "FLEET_AGENT_TRACE" in os.environ:
    _begin(*os.environ["FLEET_AGENT_TRACE"].split(os.pathsep, 1))
"""
_settrace, _gettrace, _getpid = sys.settrace, sys.gettrace, os.getpid  # tests may mock any of these


class Tracer:
    """Records one test at a time, in every thread. What runs while a module is imported belongs to no test.

    Tracing ends after a budget of calls and lines, so that a heavy test is slowed by a fixed amount and not a factor.
    """

    def __init__(self, root: str) -> None:
        self._prefix, self._owner, self._thread = root + "/", _getpid(), get_ident()
        self._log = ""
        self._called_at_import: set[tuple[str, int]] = set()
        self._is_running = False
        self.begin("", 0, with_values=False)

    def install(self) -> None:
        """Follow each thread from its start, since one may serve many tests. Hide the tracer from `sys.gettrace`."""

        def gettrace() -> Any:
            return None if self._is_set() else _gettrace()

        sys.gettrace = gettrace  # some code behaves differently under a debugger
        threading.settrace(self._on_call)

    def follow_subprocesses(self, scratch: str) -> None:
        folder = os.path.join(scratch, ".fleet-agent")
        add_sitecustomize(_SITECUSTOMIZE, folder)
        self._log = os.path.join(folder, "lines")
        os.environ[_LOG] = os.pathsep.join([self._log, self._prefix])

    def follow_collection(self) -> None:
        _settrace(self._on_collection_call)

    def end_collection(self) -> list[tuple[str, int]]:
        """Return the file and first line of each function of the project that has run so far."""
        if self._is_set():
            _settrace(None)
        return [(name[len(self._prefix) :], line) for name, line in self._called_at_import]

    def begin(self, test: str, budget: int, with_values: bool) -> None:
        """Start the record of the test function with this name. Each of its phases gets the whole budget."""
        self._test, self._step, self._budget, self._left = test, 0, budget, 0
        self._per_function = max(_MIN_PER_FUNCTION, budget // 50)
        self._spent: defaultdict[int, int] = defaultdict(int)  # by id: a code object's hash costs as much as its size
        self._seen: set[tuple[int, str, int]] = set()  # (the test's own line at the time, file, line)
        self._dropped: dict[int, CodeType] = {}  # functions that used up their share
        self._values = Values(self._prefix) if with_values else None
        self._is_whole = budget > 0

    def resume(self) -> None:
        if self._budget:
            self._left, self._is_running = self._budget, True
            _settrace(self._on_call)

    def pause(self) -> None:
        if self._is_running and (self._left <= 0 or not self._is_set()):  # a test may set a tracer of its own
            self._is_whole = False
        if self._is_set():
            _settrace(None)
        self._left, self._is_running = 0, False

    def report(self, has_failed: bool) -> dict[str, Any]:
        """Return the test's trace, as fields of its outcome."""
        self.pause()
        self._read_log()
        seen = list(self._seen)
        covered = {(name, line) for _, name, line in seen}
        busy = list(self._dropped.values())
        dropped = {(code.co_filename, line) for code in busy for _, line in findlinestarts(code) if line}
        found: dict[str, Any] = {"covered": self._by_file(covered), "untraced": self._by_file(dropped - covered)}
        found["trace_is_whole"] = self._is_whole
        if has_failed:
            steps = defaultdict(set)
            for step, name, line in seen:
                steps[step].add((name, line))
            found["by_step"] = {step: self._by_file(places) for step, places in steps.items()}
            found["values"] = self._values.report() if self._values else {}
        return found

    def _read_log(self) -> None:
        with suppress(OSError, ValueError), open(self._log, "r+", errors="replace") as file:
            rows = file.read().splitlines()
            file.truncate(0)
            if "cut" in rows:
                self._is_whole = False
            places = [row.split(" ", 1) for row in rows if row != "cut"]
            self._seen |= {(self._step, name, int(line)) for line, name in places}

    def _by_file(self, places: set[tuple[str, int]]) -> dict[str, list[int]]:
        files = defaultdict(list)
        for name, line in sorted(places):
            files[name[len(self._prefix) :]].append(line)
        return files

    def _is_set(self) -> bool:
        return getattr(_gettrace(), "__self__", None) is self

    def _on_collection_call(self, frame: FrameType, event: str, argument: Any) -> None:
        path = frame.f_globals.get("__file__")  # reading `f_code` calls every audit hook, which is far slower
        if type(path) is str and path.startswith(self._prefix) and frame.f_code.co_name[0] != "<":
            self._called_at_import.add((path, frame.f_code.co_firstlineno))

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            if get_ident() == self._thread:  # in another thread, nothing could turn it on again
                _settrace(None)
            return None
        code = frame.f_code
        if code.co_filename.startswith(self._prefix):
            return self._on_line if self._spent[id(code)] < self._per_function else None
        if code.co_name == "_find_and_load":  # importlib's, through which every import goes
            _settrace(self._ignore)
            return self._until_imported
        return None

    def _ignore(self, frame: FrameType, event: str, argument: Any) -> None:
        return None

    def _until_imported(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            _settrace(self._on_call)
        return self._until_imported

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        code, line = frame.f_code, frame.f_lineno
        if event == "line" and line:
            if code.co_name == self._test:
                self._step = line
            place = (self._step, code.co_filename, line)
            if self._values:
                with suppress(Exception):  # our own bug must not fail the test
                    self._values.note(frame, place)
            if self._log and place not in self._seen and _getpid() != self._owner:  # a forked worker
                with suppress(OSError), open(self._log, "a", errors="replace") as file:
                    file.write(f"{line} {code.co_filename}\n")
            self._seen.add(place)
        self._left -= 1
        key = id(code)
        self._spent[key] += 1
        if self._spent[key] >= self._per_function:
            self._dropped[key] = code
            frame.f_trace_lines = False
        return self._on_line
