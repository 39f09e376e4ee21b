"""Starting local sandboxes by fork, since a new Python that imports pytest costs more than most test runs.

A fork server is confined as a sandbox is, and holds nothing of a project. So it serves any run in that environment.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fleet_agent.sandbox.environments.interpreter import Interpreter
from fleet_agent.sandbox.inside import wire
from fleet_agent.sandbox.session import BOOTSTRAP, STOP_SECONDS, Layout, Link, packed_modules, wait_or_kill, write_all

_LAUNCH = """
import json, sys
sys.path.insert(0, sys.argv[1])
from inside import launcher
getattr(launcher, sys.argv[2])(json.loads(sys.argv[3]))
"""
_MAX_KEPT = 4  # each hash seed needs its own, and most runs use no more
_kept: dict[str, "ForkServer"] = {}  # the least recently used comes first
_lock = threading.Lock()


class ForkServer:
    """Its processes end when neither the cache nor a running sandbox refers to it."""

    def __init__(
        self, executable: str, readable: Sequence[str], writable: Sequence[str], environment: Mapping[str, str]
    ) -> None:
        self._writable = writable
        self._requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        command = [executable, "-c", BOOTSTRAP, "fork_server"]
        plan = {"command": command, "readable": readable, "writable": writable, "requests": theirs.fileno()}
        with theirs:
            self._process = process = subprocess.Popen(
                launcher("launch", plan),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=environment,
                pass_fds=[theirs.fileno()],
                cwd="/",
                start_new_session=True,
            )
        errors = bytearray()
        self._errors = errors  # filled once it has ended
        self._watcher = threading.Thread(
            target=lambda: errors.extend(process.communicate(packed_modules())[1]), daemon=True
        )
        self._watcher.start()
        weakref.finalize(self, _end, process, self._requests)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def start_sandbox(self, plan: Mapping[str, Any], handles: Mapping[str, int], layout: Layout) -> Link:
        """Ask for a sandbox, which also gets these handles. If it cannot start, its replies just end."""
        (stdin, request_end), (reply_end, stdout) = os.pipe(), os.pipe()
        requests, errors = os.fdopen(request_end, "wb"), tempfile.TemporaryFile()  # noqa: SIM115
        lifeline, theirs = socket.socketpair()
        streams = {"stdin": stdin, "stdout": stdout, "stderr": errors.fileno(), "lifeline": theirs.fileno()}
        with theirs, suppress(OSError):
            wire.send_handles(self._requests, {**plan, "writable": self._writable}, {**streams, **handles})
        os.close(stdin)
        os.close(stdout)

        def stop() -> str:
            is_confirmed = _kill_sandbox(lifeline)
            with suppress(OSError):
                requests.close()
            with errors:
                errors.seek(0)
                message = errors.read()
            if not is_confirmed and not message:  # the server itself has failed
                self._watcher.join(STOP_SECONDS)
            return (message or self._errors).decode(errors="replace")

        return Link(os.fdopen(reply_end, "rb"), partial(write_all, requests), stop, layout, has_modules=True)


def find(
    python: Interpreter, readable: Sequence[str], writable: Sequence[str], environment: Mapping[str, str]
) -> ForkServer:
    """Return a running server for this environment. After an install, or if a folder was replaced, it is a new one."""
    inodes = [os.stat(path).st_ino for path in readable if os.path.exists(path)]
    key = repr((python.stamp, readable, inodes, writable, environment))
    with _lock:
        server = _kept.pop(key, None)
        if server is None or not server.is_running:
            server = ForkServer(python.executable, readable, writable, environment)
        _kept[key] = server
        if len(_kept) > _MAX_KEPT:
            del _kept[next(iter(_kept))]
    return server


def release() -> None:
    """End the idle servers now, and the others with their last sandbox."""
    with _lock:
        _kept.clear()


def launcher(function: str, plan: Mapping[str, Any]) -> list[str]:
    """Return the command that calls this function of `inside/launcher.py`."""
    return [sys.executable, "-I", "-S", "-c", _LAUNCH, str(Path(__file__).parent), function, json.dumps(plan)]


def _kill_sandbox(lifeline: socket.socket) -> bool:
    """Have a sandbox killed, and return whether its end was confirmed."""
    with lifeline, suppress(OSError):
        lifeline.shutdown(socket.SHUT_WR)
        lifeline.settimeout(STOP_SECONDS)
        return bool(lifeline.recv(1))
    return False


def _end(process: "subprocess.Popen[bytes]", requests: socket.socket) -> None:
    requests.close()
    wait_or_kill(process)
