"""The pytest plugin: reports each test by id as it ends, in whichever pytest the project has (7 or later)."""

from __future__ import annotations

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Generator
from typing import Any

import pytest

from .tracing import Tracer

Hook = Generator[None, Any, None]
_MESSAGE = 1500
# A limit is on CPU time, which the machine's load does not stretch. A sleeping test gets this much longer.
WALL_FACTOR = 3


class TimeLimit(BaseException):
    """Not an Exception, so that the code under test does not swallow it."""


class Recorder:
    def __init__(self, job: dict[str, Any], root: str, emit: Callable[[dict[str, Any]], None]) -> None:
        self._job, self._root, self._emit = job, root, emit
        self._result: dict[str, Any] = {}
        self._expired = False
        self._hopeful = set(job["hopeful"])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Hook:
        if hasattr(early_config.known_args_namespace, "no_cov"):
            early_config.known_args_namespace.cov_source = []
        error = (yield).excinfo
        if error and not isinstance(error[1], pytest.UsageError):
            self._emit({"event": "result", "id": "", "outcome": "broken", **self._describe(error[1])})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Hook:
        """Overrule the options in `addopts` that would hide a result or move it to another process."""
        overruled = {"maxfail": 0, "numprocesses": 0, "dist": "no", "usepdb": False, "reruns": 0, "lf": False}
        overruled |= {"stepwise": False, "continue_on_collection_errors": True, "tbstyle": "native"}
        for name, value in overruled.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        if self._job["files"]:
            session.config.args[:] = [os.path.join(self._root, path) for path in self._job["files"]]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Hook:
        self._emit({"event": "alive", "limit": self._job["timeout"] * WALL_FACTOR})
        yield

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        if report.when == "collect" and not _under(report.nodeid, self._job["skip"]):
            result = {"id": report.nodeid.strip("."), "outcome": "broken", "file": self._relative(node.path)}
            self._emit({"event": "result", **result, **self._describe(call.excinfo.value)})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Hook:
        yield
        skip, only = set(self._job["skip"]), self._job["only"]
        items[:] = [item for item in items if not _under(item.nodeid, skip)]
        if only is not None:
            order = {name: index for index, name in enumerate(only)}
            items[:] = [item for item in items if _under(item.nodeid, order)]
            items.sort(key=lambda item: order.get(item.nodeid, -1))
        self._emit({"event": "collected", "ids": [item.nodeid for item in items], "strays": self._strays()})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Hook:
        limit = self._job["limits"].get(item.nodeid, self._job["timeout"])
        self._result = {"id": item.nodeid, "file": self._relative(item.path), "line": _line_of(item)}
        self._emit({"event": "start", **self._result, "limit": limit * WALL_FACTOR})
        self._expired = False
        self._tracer = Tracer(self._root, self._job["trace"], item.name.partition("[")[0])
        began = time.perf_counter()
        self._alarm(limit)
        yield
        self._alarm(0)
        result = {"outcome": "failed", **self._result, "seconds": time.perf_counter() - began}
        if self._expired:
            result.update(outcome="timeout", message=f"did not finish in {limit:.3g} s")
        if result["outcome"] == "failed":
            result.update(by_step=self._tracer.by_step(), trace_is_whole=self._tracer.is_whole)
        self._emit({"event": "result", **result, "covered": self._tracer.stop()})
        if self._hopeful and result["outcome"] != "passed":
            self._hopeful.discard(item.nodeid)
            if not self._hopeful or self._expired:
                item.session.shouldstop = "no use in going on"

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Hook:
        if self._job["trace"]:
            self._tracer.start()
        yield
        sys.settrace(None)

    pytest_runtest_call = pytest_runtest_setup

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, call: Any) -> Hook:
        sys.settrace(None)
        report = (yield).get_result()
        if report.failed and call.excinfo and "message" not in self._result:
            self._result.update(self._describe(call.excinfo.value))

    def pytest_runtest_logreport(self, report: Any) -> None:
        """A failure in any phase or subtest stands, whatever the parent reports after it."""
        if report.failed:
            self._result["outcome"] = "failed"
        elif hasattr(report, "context"):  # a subtest's pass or skip says nothing of its parent
            return
        elif report.skipped:
            self._result.setdefault("outcome", "skipped")
        elif report.when == "call":
            self._result.setdefault("outcome", "passed")

    def _alarm(self, seconds: float) -> None:
        def expire(number: int, frame: Any) -> None:
            self._expired = True
            raise TimeLimit

        for timer, number, factor in (
            (signal.ITIMER_PROF, signal.SIGPROF, 1),
            (signal.ITIMER_REAL, signal.SIGALRM, WALL_FACTOR),
        ):
            signal.signal(number, expire)
            signal.setitimer(timer, seconds * factor)

    def _describe(self, error: BaseException) -> dict[str, Any]:
        while type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__context__:
            error = error.__context__
        places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno or 1))
        frames = [(self._relative(name), line) for name, line in places if line and name.startswith(self._root + "/")]
        try:
            message = str(error).replace(self._root + "/", "")[:_MESSAGE]
        except Exception:
            message = ""
        kind = type(error).__name__
        return {"error": kind, "message": f"{kind}: {message}".rstrip(": "), "frames": frames[:10] + frames[10:][-20:]}

    def _strays(self) -> dict[str, str]:
        """The project's packages that were imported from somewhere other than the copy."""
        files = {name: getattr(sys.modules.get(name), "__file__", None) for name in self._job["packages"]}
        return {name: path for name, path in files.items() if path and not path.startswith(self._root + "/")}

    def _relative(self, path: Any) -> str:
        return os.path.relpath(str(path), self._root)


def _line_of(item: Any) -> int:
    try:
        return int(item.location[1] or 0) + 1
    except Exception:  # a third party's item that has no place in a file
        return 1


def _under(name: str, names: Any) -> bool:
    """Whether the id is one of `names`, or lies in a class, file or folder that is."""
    if not names or name in names:
        return bool(names)
    return "" in names or any(name[:cut] in names for cut, mark in enumerate(name) if mark in ":/")
