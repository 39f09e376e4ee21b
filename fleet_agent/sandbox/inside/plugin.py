"""The pytest plugin: reports each test by id as it ends, in whichever pytest the project has (7 or later)."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Generator
from typing import Any

import pytest

from . import describing
from .fixtures import FixtureMissRecorder
from .forking import has_threads
from .limits import WALL_FACTOR, Alarm, now
from .lookups import look_up
from .masking import mask
from .naming import is_under, stable_ids
from .tracing import Tracer
from .writes import Writes

Hook = Generator[None, Any, None]
Emit = Callable[[dict[str, Any]], None]
_MIN_TRACE = 20_000
_PRINTED = 2000  # characters


class Recorder:
    def __init__(self, job: dict[str, Any], setup: dict[str, Any], emit: Emit) -> None:
        self._job, self._root, self._packages = job, setup["root"], setup["packages"]
        self._secrets = setup["secrets"]
        self.emit = emit
        self.limits: dict[str, float] = job["limits"]
        self.items: dict[str, Any] = {}
        self._ids: dict[Any, str] = {}
        self._result: dict[str, Any] = {}
        self._stop_if_failed = set(job["stop_if_failed"])
        self.alarm = Alarm(self._root, setup["memory"])
        self._misses = FixtureMissRecorder(self._root, setup["scratch"])
        self._tracer = Tracer(self._root)
        self._looked_up: dict[str, dict[str, list[str]]] = {}  # by message
        self._compared: list[str] | None = None  # the two sides of the latest `assert a == b` that failed
        self._writes = Writes(self._root, job["edits"])
        if job["edits"] and not job["screening"]:
            self._writes.install()
        if job["trace"]:
            self._tracer.install()
        if job["watch"] or (job["trace"] and job["edits"]):
            self._tracer.follow_subprocesses(setup["scratch"])
        if job["watch"]:
            self._misses.install()
            self._tracer.follow_collection()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Hook:
        if hasattr(early_config.known_args_namespace, "no_cov"):
            early_config.known_args_namespace.cov_source = []
        error = (yield).excinfo
        if error and not isinstance(error[1], pytest.UsageError):
            found = {"id": "", "outcome": "broken", "missed": self._misses.take()}
            self.emit({"event": "result", **found, **self._describe(error[1])})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Hook:
        """Override the options in `addopts` that would hide a result or move it to another process."""
        overrides = {"maxfail": 0, "numprocesses": 0, "dist": "no", "usepdb": False, "reruns": 0, "lf": False}
        overrides |= {"stepwise": False, "continue_on_collection_errors": True, "tbstyle": "native"}
        overrides["basetemp"] = None  # it names a folder of the host
        for name, value in overrides.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        self._config = config
        if self._job["watch"]:
            config.pluginmanager.register(self._misses)
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> None:
        if self._job["files"]:
            session.config.args[:] = [f"./{path}" for path in self._job["files"]]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Hook:
        self.emit({"event": "alive", "limit": self._job["timeout"] * WALL_FACTOR})
        report = (yield).get_result()
        if report.skipped and not is_under(self._id(report.nodeid), self._job["skip"]):
            found = {"id": self._id(report.nodeid), "outcome": "skipped", "file": self._relative(collector.path)}
            self.emit({"event": "result", **found, "message": self._reason(report)})

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        name = self._id(report.nodeid).strip(".")
        if report.when == "collect" and not is_under(name, self._job["skip"]):
            found = {"id": name, "outcome": "broken", "file": self._relative(node.path)}
            self.emit({"event": "result", **found, **self._describe(call.excinfo.value)})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Hook:
        yield
        names = stable_ids([self._id(item.nodeid) for item in items], self._job["known"])
        ids = self._ids = dict(zip(items, names))
        skip, only = set(self._job["skip"]), self._job["only"]
        items[:] = [item for item in items if not is_under(ids[item], skip)]
        if self._job["first"]:
            first = {os.path.join(self._root, path) for path in self._job["first"]}
            items.sort(key=lambda item: str(item.path) not in first)
        if only is not None:
            order = {name: index for index, name in enumerate(only)}
            items[:] = [item for item in items if is_under(ids[item], order)]
            items.sort(key=lambda item: order.get(ids[item], -1))
        self.items = {ids[item]: item for item in items}
        found = {
            "ids": [ids[item] for item in items],
            "outside_imports": self._outside_imports(),
            "missed": self._misses.take(),
        }
        self.emit({"event": "collected", **found, "calls": self._tracer.end_collection(), "threads": has_threads()})

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Hook:
        name = self._ids.get(item) or self._id(item.nodeid)
        self._limit = self.limits.get(name, self._job["timeout"])
        self._result = {"id": name, "file": self._relative(item.path), "line": _line_of(item)}
        self._result["in_source"] = item.path.suffix == ".py" and not isinstance(item, pytest.Function)
        self.alarm.expired, self._call_seconds, self._compared = "", 0.0, None
        self._tracer.begin(item.name.partition("[")[0], self._trace_budget(name), self._job["watch"])
        self.emit({"event": "start", **self._result, "limit": (self._limit + self._job["fixtures"]) * WALL_FACTOR})
        self._misses.take_opened()  # by collection, or by the test before
        began = now()
        error = (yield).excinfo
        self.alarm.set(0)
        seconds = {"seconds": self._call_seconds, "fixture_seconds": now() - began - self._call_seconds}
        result = {"outcome": "failed", **self._result, **seconds, "missed": self._misses.take()}
        if error:  # pytest.exit, or Ctrl-C
            result.update(outcome="failed", **self._describe(error[1]))
        if self.alarm.expired:
            result.update(outcome="timeout", message=self.alarm.expired)
        result.update(self._tracer.report(result["outcome"] == "failed"))
        if result["outcome"] == "failed":
            result["readers"] = self._misses.take_opened()
            result["opened"] = list(result["readers"])
        self.emit({"event": "result", **result})
        if self._stop_if_failed and result["outcome"] != "passed":
            self._stop_if_failed.discard(name)
            if not self._stop_if_failed or self.alarm.expired:
                item.session.shouldstop = "the remaining tests cannot change the result"

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_setup(self, item: Any) -> Hook:
        """Give set-up extra time, since the first test also sets up the shared fixtures."""
        yield from self._phase(item, self._limit + self._job["fixtures"])

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Hook:
        began = now()
        yield from self._phase(item, self._limit)
        self._call_seconds = now() - began

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_teardown(self, item: Any) -> Hook:
        yield from self._phase(item, self._limit + self._job["fixtures"], trace=self._result.get("outcome") != "failed")

    def _trace_budget(self, name: str) -> int:
        traced = self.items if self._job["traced"] is None else self._job["traced"]
        budget: int = self._job["trace"] if name in traced else 0
        if budget and self._job["trace_total"]:
            return min(budget, max(_MIN_TRACE, self._job["trace_total"] // len(traced)))
        return budget

    def _phase(self, item: Any, seconds: float, trace: bool = True) -> Hook:
        self.alarm.set(seconds, str(item.path))
        if trace:
            self._tracer.resume()
        yield
        self._tracer.pause()
        self.alarm.set(0)

    def pytest_unconfigure(self) -> None:
        self.emit({"event": "rewritten", "paths": self._writes.by_tests()})

    def pytest_assertrepr_compare(self, op: str, left: Any, right: Any) -> None:
        self._compared = describing.compared(left, right) if op == "==" else None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, call: Any) -> Hook:
        report = (yield).get_result()
        if report.failed and call.excinfo and "error" not in self._result:
            self._result.update(self._describe(call.excinfo.value))

    def pytest_runtest_logreport(self, report: Any) -> None:
        """Record the outcome. A failure in any phase or subtest is final, whatever the parent reports after it."""
        if report.failed:
            self._result["outcome"] = "failed"
            if not self._job["screening"]:
                printed = "\n".join(text.rstrip() for _, text in report.sections)
                self._result["printed"] = mask(printed[-_PRINTED:], self._secrets)
        elif hasattr(report, "context"):  # a subtest's pass or skip says nothing of its parent
            return
        elif report.skipped:
            self._result.setdefault("outcome", "skipped")
            self._result.setdefault("message", self._reason(report))
        elif report.when == "call":
            self._result.setdefault("outcome", "passed")

    def _describe(self, error: BaseException) -> dict[str, Any]:
        error = describing.unwrap(error)
        found = describing.describe(error, self._root)
        if isinstance(error, AssertionError) and self._result and self._compared:
            found.setdefault("compared", self._compared)
        if "compared" in found:
            found["compared"] = [mask(value, self._secrets) for value in found["compared"]]
        if not self._job["screening"]:
            seen = describing.variables(error, self._root)
            found["variables"] = [(*place, mask(text, self._secrets)) for *place, text in seen]
        if self._job["watch"] and found["message"] not in self._looked_up:
            self._looked_up[found["message"]] = look_up(error, self._root)
        found.update(self._looked_up.get(found["message"], {}))
        return {**found, "message": mask(found["message"], self._secrets)}

    def _reason(self, report: Any) -> str:
        if hasattr(report, "wasxfail"):
            return "expected to fail"
        return mask(str(report.longrepr[-1]) if isinstance(report.longrepr, tuple) else "", self._secrets)[:300]

    def _id(self, nodeid: str) -> str:
        """Return the id as pytest prints it: from the folder that it was started in."""
        rootdir = str(self._config.rootpath)
        if self._root.startswith(rootdir + "/") and rootdir != "/":
            nodeid = nodeid.removeprefix(os.path.relpath(self._root, rootdir)).removeprefix("/")
        test, mark, case = nodeid.partition("[")
        return test + mark + mask(case, self._secrets)

    def _outside_imports(self) -> dict[str, str]:
        """Return the project's packages that were imported from somewhere other than the copy."""
        files = {name: getattr(sys.modules.get(name), "__file__", None) for name in self._packages}
        return {name: path for name, path in files.items() if path and not path.startswith(self._root + "/")}

    def _relative(self, path: Any) -> str:
        return os.path.relpath(str(path), self._root)


def _line_of(item: Any) -> int:
    try:
        return int(item.location[1] or 0) + 1
    except Exception:  # a third party's item that has no place in a file
        return 1
