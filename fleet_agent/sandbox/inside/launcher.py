"""Starts a fork server in the outer namespaces, and passes on the host's requests to it. Our own Python runs this."""

from __future__ import annotations

import os
import select
import signal
import socket
from contextlib import suppress
from typing import Any

from . import linux, namespaces, wire


def launch(plan: dict[str, Any]) -> None:
    """Run `plan["command"]` with the handle of its request socket as a last argument, until the host hangs up."""
    namespaces.unshare_outer()
    host = socket.socket(fileno=plan["requests"])
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server = namespaces.fork_outer(plan["readable"], plan["writable"])
    if server == 0:
        host.close()
        theirs.set_inheritable(True)
        os.execv(plan["command"][0], [*plan["command"], str(theirs.fileno())])
    theirs.close()
    try:
        _relay(host, ours)
    finally:
        os.kill(server, signal.SIGKILL)
        os.waitpid(server, 0)
    os._exit(0)


def _relay(host: socket.socket, server: socket.socket) -> None:
    """Add a mount of the snapshot to each request, since the server cannot see the host's files."""
    with suppress(ConnectionError):
        while server not in select.select([host, server], [], [])[0]:  # it sends nothing, so then it has ended
            request, handles = wire.receive_handles(host)
            if request is None:
                return
            if request["snapshot"]:
                handles["snapshot"] = namespaces.detached_mount(request["snapshot"])
            wire.send_handles(server, request, handles)
            for handle in handles.values():
                os.close(handle)


def try_both_levels(plan: dict[str, Any]) -> None:
    """Exit with 0 if this machine lets us make a sandbox."""
    namespaces.unshare_outer()
    if outer := namespaces.fork_outer(plan["readable"], plan["writable"]):
        namespaces.exit_with(outer)
    linux.prctl(linux.PR_SET_DUMPABLE, 1)  # as after an exec, so that it may write its own id maps
    if inner := namespaces.fork_inner(plan, {}):
        namespaces.exit_with(inner)
    os._exit(0)
