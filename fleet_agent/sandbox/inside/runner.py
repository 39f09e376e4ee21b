"""The runner: holds the working copy, forks a process for each job, and cleans up after it."""

from __future__ import annotations

import base64
import gc
import os
import select
import signal
import stat
import sys
import time
import traceback
from contextlib import suppress
from typing import Any

from . import job as jobs
from . import linux, processes, wire
from .tree import Entry, Tree, empty, remove

_OUTPUT_KEPT = 32 * 1024
_MAX_OUTPUT = 64 * 2**20
_MAX_REPORT = 8 * 2**20
_MAX_PROCESSES = 128  # under the kernel's limit, so that a job is stopped and not just starved
_GRACE = 2.0  # seconds past a limit, in which a job may report it by itself
_CHECK_EVERY = 0.05
_BUILT = "/opt/fleet-agent/built"  # compiled and generated files, in an image that we built


def serve() -> None:
    linux.prctl(linux.PR_SET_DUMPABLE, 0)  # a job cannot read our memory or open our pipes
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 is deaf to a signal that it does not handle
    sys.path[:] = filter(None, sys.path)
    jobs.preload()
    setup = wire.read(sys.stdin.buffer)
    try:
        tree = _unpack(setup)
        gc.freeze()
        _reply({"python": sys.version.split()[0]})
        while select.select([0], [], [], setup["idle"])[0]:
            job = wire.read(sys.stdin.buffer)
            if job is None:
                break
            _reply(_perform(job, setup, tree))
    finally:
        if setup["temporary"]:
            remove(setup["temporary"])


def _reply(message: Any) -> None:
    sys.stdout.buffer.write(wire.pack(message))
    sys.stdout.buffer.flush()


def _unpack(setup: dict[str, Any]) -> Tree:
    os.makedirs(setup["root"], exist_ok=True)
    os.makedirs(setup["scratch"], exist_ok=True)
    tree = Tree(setup["root"])
    for path, mode, content in setup.pop("files"):
        tree.add(path, Entry(mode, base64.b64decode(content)))
    for folder, _, names in os.walk(_BUILT):
        for full in (os.path.join(folder, name) for name in names):
            if os.path.relpath(full, _BUILT) not in tree:
                with open(full, "rb") as file:
                    tree.add(os.path.relpath(full, _BUILT), Entry(os.stat(full).st_mode, file.read()))
    return tree


def _perform(job: dict[str, Any], setup: dict[str, Any], tree: Tree) -> dict[str, Any]:
    for path, content in job.pop("edits").items():
        tree.edit(path, base64.b64decode(content))
    (output, output_end), (events, events_end) = os.pipe(), os.pipe()
    pid = os.fork()
    if pid == 0:
        code = 70
        try:
            os.setsid()
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output_end, 1)
            os.dup2(output_end, 2)
            for handle in (output, output_end, events):
                os.close(handle)
            code = jobs.run(job, setup, events_end)
            sys.stdout.flush()
            sys.stderr.flush()
        except BaseException:
            os.write(2, traceback.format_exc().encode(errors="replace"))
        finally:
            os._exit(code)
    os.close(output_end)
    os.close(events_end)
    try:
        reply = _Watch(pid, output, events, job, setup["memory"]).finish()
    finally:
        os.close(output)
        os.close(events)
    if job["keep_bytecode"]:
        tree.keep_bytecode()
    reply["reports"] = _reports(tree) if job["command"] else []
    reply["touched"] = tree.restore()[:1000]
    for folder in [setup["scratch"], *filter(os.path.isdir, setup["shared"])]:
        empty(folder)
    return reply


class _Watch:
    """Collects a job's output and events, and ends it when it passes a limit."""

    def __init__(self, pid: int, output: int, events: int, job: dict[str, Any], memory: int) -> None:
        self._pid, self._output, self._events, self._memory = pid, output, events, memory
        self._open = [output, events]
        self._tail, self._log, self._seen = b"", bytearray(), 0
        self._began = began = time.monotonic()
        self._end = began + job["total"]
        self._patience = job["timeout"] if job["command"] else job["timeout"] * 3 + 10
        self._quiet_until = began + self._patience

    def finish(self) -> dict[str, Any]:
        code, stopped, checked = None, "", time.monotonic()
        try:
            while code is None and not stopped:
                ready = select.select([0, *self._open], [], [], _CHECK_EVERY if self._open else 0.001)[0]
                if 0 in ready:  # the host sends nothing during a job, so it has gone
                    raise SystemExit
                for handle in ready:
                    self._drain(handle)
                done, status = os.waitpid(self._pid, os.WNOHANG)
                if done:
                    code = os.waitstatus_to_exitcode(status)
                elif time.monotonic() - checked >= _CHECK_EVERY:
                    checked, stopped = time.monotonic(), self._breach()
        finally:
            if code is None:
                os.kill(self._pid, signal.SIGKILL)
            processes.end_all(self._pid)
        while self._open:
            self._drain(self._open[0])
        events, output = self._log.decode(errors="replace"), self._tail.decode(errors="replace")
        seconds = time.monotonic() - self._began
        return {"seconds": seconds, "code": code, "stopped": stopped, "events": events, "output": output}

    def _drain(self, handle: int) -> None:
        chunk = os.read(handle, 65536)
        if not chunk:
            self._open.remove(handle)
        elif handle == self._output:
            self._seen += len(chunk)
            self._tail = (self._tail + chunk)[-_OUTPUT_KEPT:]
        elif len(self._log) <= _MAX_OUTPUT:
            self._log += chunk
            # An event that starts a test ends with its limit.
            patience = self._patience
            with suppress(ValueError):
                patience = float(self._log[-60:].rpartition(b'"limit": ')[2].rstrip(b"}\n")) + _GRACE
            self._quiet_until = time.monotonic() + patience

    def _breach(self) -> str:
        count, resident = processes.usage(self._pid)
        breaches = {
            "time": time.monotonic() > min(self._end, self._quiet_until),
            "output": max(self._seen, len(self._log)) > _MAX_OUTPUT,
            "processes": count >= _MAX_PROCESSES,
            "memory": resident > self._memory,
        }
        return next((name for name, passed in breaches.items() if passed), "")


def _reports(tree: Tree) -> list[str]:
    """The XML files that a command wrote, which may be JUnit reports."""
    found = []
    for folder, _, names in sorted(os.walk(tree.root)):
        for full in (os.path.join(folder, name) for name in sorted(names) if name.endswith(".xml")):
            with suppress(OSError):
                status = os.lstat(full)
                if stat.S_ISREG(status.st_mode) and time.time() - status.st_mtime < 86400:
                    with open(full, errors="replace") as file:
                        found.append(file.read(_MAX_REPORT))
                    if sum(map(len, found)) > _MAX_REPORT:
                        return found
    return found
