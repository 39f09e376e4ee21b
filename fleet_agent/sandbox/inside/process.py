"""A job's process, as the runner sees it: started, watched against its limits, and ended."""

from __future__ import annotations

import os
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import linux, processes, wire

_MAX_OUTPUT = 64 * 2**20
_MAX_PROCESSES = 128  # under the kernel's limit, so that a job is stopped and not just starved
_GRACE = 2.0  # seconds past a limit, in which a job may report it by itself
_CHECK_EVERY = 0.05
_PAUSED = b'{"event": "paused"}\n'


class Process:
    def __init__(self, work: Callable[[int, int], int], memory: int, kept: int) -> None:
        """Run `work` in a fork. It gets the handles for its events and later requests, and returns an exit code.

        The last `kept` bytes of its output are returned.
        """
        (self._output, output), (self._events, events), (requests, sender) = os.pipe(), os.pipe(), os.pipe()
        self._pid, self._memory, self._kept = os.fork(), memory, kept
        if self._pid == 0:
            code = 70
            try:
                os.setsid()
                linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.dup2(output, 1)
                os.dup2(output, 2)
                for handle in (self._output, output, self._events, sender):
                    os.close(handle)
                code = work(events, requests)
                sys.stdout.flush()
                sys.stderr.flush()
            except BaseException:
                os.write(2, traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(code)
        for handle in (output, events, requests):
            os.close(handle)
        self._sender = os.fdopen(sender, "wb")
        self._open = [self._output, self._events]
        self._code: int | None = None
        self.paused = False  # it has answered, and waits for another request

    def send(self, request: Any) -> None:
        with suppress(OSError):
            self._sender.write(wire.pack(request))
            self._sender.flush()

    def wait(self, total: float, quiet_limit: float) -> dict[str, Any]:
        """Collect output and events until the job pauses, ends or passes a limit. Unless it paused, it is ended.

        `quiet_limit` is the most seconds without an event.
        """
        self._tail, self._log, self._output_bytes, self.paused = bytearray(), bytearray(), 0, False
        began = checked = time.monotonic()
        self._end, self._quiet_limit, self._quiet_until = began + total, quiet_limit, began + quiet_limit
        stopped = ""
        try:
            while self._code is None and not stopped and not self.paused:
                ready = select.select([0, *self._open], [], [], _CHECK_EVERY if self._open else 0.001)[0]
                if 0 in ready:  # the host sends nothing during a job, so it has gone
                    raise SystemExit
                for handle in ready:
                    self._drain(handle)
                done, status = os.waitpid(self._pid, os.WNOHANG)
                if done:
                    self._code = os.waitstatus_to_exitcode(status)
                elif self._log.endswith(_PAUSED):
                    self.paused = True
                elif time.monotonic() - checked >= _CHECK_EVERY:
                    checked, stopped = time.monotonic(), self._exceeded_limit()
        finally:
            if not self.paused:
                self.end()
        events, output = self._log.decode(errors="replace"), self._tail.decode(errors="replace")
        seconds = time.monotonic() - began
        return {"seconds": seconds, "code": self._code, "stopped": stopped, "events": events, "output": output}

    def end(self) -> None:
        if self._code is None:
            os.kill(self._pid, signal.SIGKILL)
        processes.end_all(self._pid)
        while self._open:
            self._drain(self._open[0])
        os.close(self._output)
        os.close(self._events)
        with suppress(OSError):
            self._sender.close()

    def _drain(self, handle: int) -> None:
        chunk = os.read(handle, 65536)
        if not chunk:
            self._open.remove(handle)
        elif handle == self._output:
            self._output_bytes += len(chunk)
            self._tail += chunk
            del self._tail[: -self._kept]
        elif len(self._log) <= _MAX_OUTPUT:
            self._log += chunk
            # An event that starts a test ends with its limit.
            quiet_limit = self._quiet_limit
            with suppress(ValueError):
                quiet_limit = float(self._log[-60:].rpartition(b'"limit": ')[2].rstrip(b"}\n")) + _GRACE
            self._quiet_until = time.monotonic() + quiet_limit

    def _exceeded_limit(self) -> str:
        count, resident = processes.usage(self._pid)
        limits = {
            "time": time.monotonic() > min(self._end, self._quiet_until),
            "output": max(self._output_bytes, len(self._log)) > _MAX_OUTPUT,
            "processes": count >= _MAX_PROCESSES,
            "memory": resident > self._memory,
        }
        return next((name for name, is_exceeded in limits.items() if is_exceeded), "")
