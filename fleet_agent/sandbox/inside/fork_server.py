"""A Python that has imported pytest, and forks a runner for each new sandbox.

It never sees a project's files, variables or secrets: each runner gets those on its own standard input.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from . import job, namespaces, runner, wire

_STREAMS = ("stdin", "stdout", "stderr")


def serve() -> None:
    requests = socket.socket(fileno=int(sys.argv.pop()))
    job.preload()
    signal.signal(signal.SIGCHLD, _reap)
    while True:
        plan, handles = wire.receive_handles(requests)
        if plan is None:
            return
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _run_sandbox(plan, handles)
        for handle in handles.values():
            os.close(handle)


def _run_sandbox(plan: dict[str, Any], handles: dict[str, int]) -> None:
    """Start a runner. Once the host shuts the lifeline, kill it, and say that it is gone. Never returns."""
    os.dup2(handles["stderr"], 2)
    first = namespaces.fork_inner(plan, handles)
    if first == 0:
        for number, name in enumerate(_STREAMS):
            os.dup2(handles[name], number)
        for handle in handles.values():
            os.close(handle)
        runner.serve()
    lifeline = handles.pop("lifeline")
    for handle in handles.values():
        os.close(handle)
    with suppress(OSError):
        os.read(lifeline, 1)
    os.kill(first, signal.SIGKILL)
    os.waitpid(first, 0)
    with suppress(OSError):
        os.write(lifeline, b"x")
    os._exit(0)


def _reap(number: int, frame: object) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
