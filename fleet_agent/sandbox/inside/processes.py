"""Watching a job's processes, and ending all of them."""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress

from . import linux


def _owns_namespace() -> bool:
    return os.getpid() == 1


def usage(group: int) -> tuple[int, int]:
    """Return the number of the job's processes, and their resident bytes."""
    count = resident = 0
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            if name != "1" if _owns_namespace() else int(fields[2]) == group:
                count += 1
                resident += int(fields[21]) * resource.getpagesize()
    return count, resident


def end_all(group: int) -> None:
    """Kill and reap whatever the job left. Orphans are reparented to us, so none can hide."""
    while True:
        with suppress(ProcessLookupError):
            os.kill(-1 if _owns_namespace() else -group, signal.SIGKILL)
        try:
            os.wait()
        except ChildProcessError:
            break
    if _owns_namespace():
        _remove_ipc()


def _remove_ipc() -> None:
    """Remove System V objects. They outlive their processes, and could carry state to the next job."""
    for kind in ("shm", "msg", "sem"):
        with suppress(OSError), open(f"/proc/sysvipc/{kind}") as table:
            for row in table.readlines()[1:]:
                linux.call(f"{kind}ctl", int(row.split()[1]), 0, 0, 0)
