"""A pytest plugin that collects once, and then tries patch after patch, each in a fork."""

from __future__ import annotations

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pytest

from . import probing
from .forking import Cleaner, Send, in_fork
from .limits import now
from .plugin import Emit, Recorder
from .swapping import CannotSwap, Swap, Swapper
from .tree import Tree

_NOTHING = Swap({}, [], [])
_SLACK = 5.0  # seconds that the runner allows beyond a fork's own limit


class Screener:
    def __init__(
        self, job: dict[str, Any], setup: dict[str, Any], tree: Tree, recorder: Recorder, receive: Callable[[], Any]
    ) -> None:
        self._job, self._setup, self._tree, self._recorder, self._receive = job, setup, tree, recorder, receive
        self._emit: Emit = recorder.emit
        self._sharp: dict[str, None] = {}  # guards that have rejected a patch, which run first from then on
        self._unreliable: set[str] = set()  # guards that fail here without any patch
        self._promised = 0.0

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
            self._recorder.limits, self._promised = request["limits"], 0.0
            self._recorder.alarm.spin = request["spin"]
            if request["probe"]:
                self._probe(request)
            else:
                for patch in request["patches"]:
                    self._emit({"event": "screened", **self._screen(patch, request)})
            self._emit({"event": "paused"})
            request = self._receive()
        return True

    def _screen(self, patch: list[dict[str, Any]], request: dict[str, Any]) -> dict[str, Any]:
        try:
            swap = self._swapper.prepare(patch)
        except CannotSwap:
            return {"swapped": False}
        except (SyntaxError, ValueError) as error:
            return {"failure": {"id": "", "outcome": "broken", "error": "SyntaxError", "message": str(error)}}
        if not {*request["earlier"], *request["tests"]} <= self._recorder.items.keys():
            return {"swapped": False}
        while True:
            guards = dict.fromkeys([*(name for name in self._sharp if name in request["guards"]), *request["guards"]])
            usable = [name for name in guards if name in self._recorder.items and name not in self._unreliable]
            found = self._try(swap, request, usable)
            broken = found.get("broken")
            if not broken or broken in self._sharp:
                return found
            if self._try(_NOTHING, {**request, "earlier": [], "tests": []}, [broken]).get("broken"):
                self._unreliable.add(broken)
            else:
                self._sharp[broken] = None

    def _try(self, swap: Swap, request: dict[str, Any], guards: list[str]) -> dict[str, Any]:
        """Run the failing tests up to the first that fails again, and the guards if the patch got any further."""

        def work(send: Send) -> None:
            self._cleaner.watch()
            swap.apply()
            for name in request["earlier"]:
                self._run(name, send)
            nearer = not request["tests"]
            for count, name in enumerate(request["tests"], 1):
                result = self._run(name, send)
                if result["outcome"] != "passed":
                    line = next((n for path, n in result.get("frames", ()) if path == result["file"]), 0)
                    nearer |= line > request["lines"].get(name, line)
                    send({"found": {"failure": result}})
                    break
                nearer = True
                send({"found": {"passed": count}})
            for name in guards if nearer else ():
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
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        return results[-1]

    def _probe(self, request: dict[str, Any]) -> None:
        def work(send: Send) -> None:
            probing.probe(request, self._swapper, self._recorder.items, lambda name: self._run(name, send), send)

        for message in in_fork(work, self._keep_alive):
            if "probed" in message:
                self._emit({"event": "probed", **message["probed"]})
        self._cleaner.clean(dirty=True)

    def _keep_alive(self, limit: float) -> None:
        """Tell the runner how long to wait, but only when what it was last told would not do."""
        if now() + limit + 1 > self._promised:
            self._promised = now() + limit + _SLACK
            self._emit({"event": "alive", "limit": limit + _SLACK})
