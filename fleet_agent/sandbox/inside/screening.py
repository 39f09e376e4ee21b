"""A pytest plugin that collects once, and then tries patch after patch in forks."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import pytest

from . import probing, shared_fork
from .forking import Cleaner, Send, has_threads, in_fork
from .limits import now
from .plugin import Emit, Recorder
from .state import State
from .swapping import CannotSwap, Swap, Swapper
from .tree import Tree

_NOTHING = Swap({}, [], [])
_SLACK = 5.0  # seconds that the runner allows beyond a fork's own limit
_MIN_SHARING, _MAX_SHARING = 4, 64  # patches in one fork
_MAX_FAILED_BATCHES = 2  # shared forks in a row that prove nothing, after which a test gets no more


class Screener:
    def __init__(
        self, job: dict[str, Any], setup: dict[str, Any], tree: Tree, recorder: Recorder, receive: Callable[[], Any]
    ) -> None:
        self._job, self._setup, self._tree, self._recorder, self._receive = job, setup, tree, recorder, receive
        self._emit: Emit = recorder.emit
        self._rejecting: dict[str, None] = {}  # guards that have rejected a patch, which run first from then on
        self._unreliable: set[str] = set()  # guards that fail here without any patch
        self._failed_batches: dict[str, int] = {}  # by test
        self._alive_until = 0.0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        self._session = session
        self._swapper = Swapper(self._setup["root"])
        self._cleaner = Cleaner(self._tree, self._job["edits"], self._setup["scratch"])
        for item in session.items:
            item._repr_failure_py = lambda *_, **__: ""  # formatting a traceback costs more than most tests
            _ = item.location, item.ihook
        terminal = session.config.pluginmanager.get_plugin("terminalreporter")
        if terminal:
            terminal._tw.write = terminal._tw.flush = lambda *_, **__: None
        gc.freeze()
        request = self._job["screening"]
        while request:
            self._recorder.limits, self._alive_until = request["limits"], 0.0
            self._recorder.alarm.spin = request["spin"]
            if has_threads():
                for _ in request["patches"]:
                    self._emit({"event": "screened", "swapped": False})
            elif request["probe"]:
                self._probe(request)
            else:
                self._screen_all(request)
            self._emit({"event": "paused"})
            request = self._receive()
        return True

    @cached_property
    def _state(self) -> State:
        """The state after collection. This process runs no test, so it does not change."""
        return State(self._setup["root"])

    def _screen_all(self, request: dict[str, Any]) -> None:
        rejected: dict[int, dict[str, Any]] = {}
        prepared = [self._prepare(patch, request) for patch in request["patches"]]
        waiting = {n: swap for n, swap in enumerate(prepared) if isinstance(swap, Swap) and swap.is_only_code}
        for index, swap in enumerate(prepared):
            if index in waiting:
                rejected.update(self._reject_together(waiting, request))
            found = rejected.get(index) or (self._screen(swap, request) if isinstance(swap, Swap) else swap)
            self._emit({"event": "screened", **found})

    def _prepare(self, patch: list[dict[str, Any]], request: dict[str, Any]) -> Swap | dict[str, Any]:
        """Return the swap, or what to report of a patch that cannot be run."""
        self._keep_alive(0.0)
        if not {*request["earlier"], *request["tests"]} <= self._recorder.items.keys():
            return {"swapped": False}
        try:
            return self._swapper.prepare(patch)
        except CannotSwap:
            return {"swapped": False}
        except (SyntaxError, ValueError) as error:
            return {"failure": {"id": "", "outcome": "broken", "error": "SyntaxError", "message": str(error)}}

    def _reject_together(self, waiting: dict[int, Swap], request: dict[str, Any]) -> dict[int, dict[str, Any]]:
        """Take some swaps out of `waiting`, and report on those under which the first test gets no further."""
        name, group = request["tests"][0], list(waiting)[:_MAX_SHARING]
        if request["alone"] or self._failed_batches.get(name, 0) >= _MAX_FAILED_BATCHES or len(group) < _MIN_SHARING:
            waiting.clear()
            return {}
        state = self._state

        def work(send: Send) -> None:
            def run() -> dict[str, Any]:
                result = self._run(name, send)
                self._session._setupstate.teardown_exact(None)
                return result

            self._cleaner.watch()
            results = shared_fork.try_each([waiting[n] for n in group], run, lambda: self._cleaner.dirty)
            if results and state.has_changed():
                results = None
            send({"shared": {"results": results, "dirty": self._cleaner.dirty}})

        found: dict[str, Any] = next((m["shared"] for m in in_fork(work, self._keep_alive) if "shared" in m), {})
        self._cleaner.clean(found.get("dirty", True))
        results = found.get("results") or []
        sample = shared_fork.pick_sample(results)
        if sample is not None:
            # What the patches leave behind may be nothing that the old code reads, so one is tried alone as well.
            alone = self._try(waiting[group[sample]], {**request, "tests": [name]}, []).get("failure")
            results = (
                results if alone and shared_fork.signature(alone) == shared_fork.signature(results[sample]) else []
            )
        self._failed_batches[name] = 0 if results else self._failed_batches.get(name, 0) + 1
        for index in group[: len(results) or None]:
            del waiting[index]
        return {n: {"failure": result} for n, result in zip(group, results) if _is_no_further(result, request)}

    def _screen(self, swap: Swap, request: dict[str, Any]) -> dict[str, Any]:
        """Try the patch. A guard counts only if, run alone, it fails with the patch and passes without it."""
        by_itself = {**request, "earlier": [], "tests": []}
        order_dependent: set[str] = set()  # guards that other tests made fail
        while True:
            guards = dict.fromkeys(
                [*(name for name in self._rejecting if name in request["guards"]), *request["guards"]]
            )
            left_out = self._unreliable | order_dependent
            found = self._try(swap, request, [n for n in guards if n in self._recorder.items and n not in left_out])
            broken = found.get("broken")
            if not broken:
                return found
            if broken not in self._rejecting and self._try(_NOTHING, by_itself, [broken]).get("broken"):
                self._unreliable.add(broken)
            elif self._try(swap, by_itself, [broken]).get("broken"):
                self._rejecting[broken] = None
                return found
            else:
                order_dependent.add(broken)

    def _try(self, swap: Swap, request: dict[str, Any], guards: list[str]) -> dict[str, Any]:
        """Run the failing tests up to the first that fails again, and the guards if the patch got any further."""

        def work(send: Send) -> None:
            self._cleaner.watch()
            swap.apply()
            for name in request["earlier"]:
                self._run(name, send)
            got_further = not request["tests"]
            for count, name in enumerate(request["tests"], 1):
                result = self._run(name, send)
                if result["outcome"] != "passed":
                    line = _own_line(result)
                    got_further |= line > request["lines"].get(name, line)
                    send({"found": {"failure": result}})
                    break
                got_further = True
                send({"found": {"passed": count}})
            for name in guards if got_further else ():
                send({"found": {"broken": name}})
                if self._run(name, send)["outcome"] != "passed":
                    break
            else:
                send({"found": {"broken": ""}})
            with suppress(Exception):
                self._session._setupstate.teardown_exact(None)
            send({"found": {"finished": True, "dirty": self._cleaner.dirty}})

        self._cleaner.write(swap.files)
        found: dict[str, Any] = {}
        for message in in_fork(work, self._keep_alive):
            found.update(message.get("found", {}))
        self._cleaner.write({path: self._swapper.original(path) for path in swap.files})
        self._cleaner.clean(found.pop("dirty", True))
        if not found.pop("finished", False) and not found.get("broken"):
            found.setdefault("failure", {"id": "", "outcome": "timeout", "message": "the test process ended"})
        return found

    def _run(self, name: str, send: Send) -> dict[str, Any]:
        """Run one test, leaving its module's and the session's fixtures up for the next."""
        results = []

        def emit(event: dict[str, Any]) -> None:
            if event["event"] == "start":
                send({"limit": event["limit"]})
            else:
                results.append(event)

        item, state = self._recorder.items[name], self._session._setupstate
        self._recorder.emit = emit
        with suppress(Exception):
            state.teardown_exact(item)
        # pytest makes one instance of a test's class, and expects to run the test once.
        attributes = getattr(getattr(item, "instance", None), "__dict__", {})
        before = dict(attributes)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        attributes.clear()
        attributes.update(before)
        return results[-1]

    def _probe(self, request: dict[str, Any]) -> None:
        def work(send: Send) -> None:
            probing.probe(request, self._swapper, self._recorder.items, lambda name: self._run(name, send), send)

        for message in in_fork(work, self._keep_alive):
            if "probed" in message:
                self._emit({"event": "probed", **message["probed"]})
        self._cleaner.clean(dirty=True)

    def _keep_alive(self, limit: float) -> None:
        """Tell the runner how long to wait, but only if the last limit that it got is too short."""
        if now() + limit + 1 > self._alive_until:
            self._alive_until = now() + limit + _SLACK
            self._emit({"event": "alive", "limit": limit + _SLACK})


def _is_no_further(result: dict[str, Any], request: dict[str, Any]) -> bool:
    """Return whether the test fails no later than without the patch.

    A failure with no frame in the project does not count: it may be a plugin's report on an earlier run's subtests.
    """
    has_failed = result["outcome"] == "timeout" or (result["outcome"] == "failed" and bool(result.get("frames")))
    return has_failed and _own_line(result) <= request["stops_at"]


def _own_line(result: dict[str, Any]) -> int:
    return next((n for path, n in result.get("frames", ()) if path == result["file"]), 0)
