"""Running a piece of work in a fork of the process that has collected the tests, and undoing what it leaves."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from json import dumps, loads
from os import _exit, close, fork, kill, killpg, pipe, read, setpgid, waitpid, write  # tests may mock these in `os`
from select import select
from typing import Any

from .limits import now
from .tree import Tree, remove
from .writes import WRITE_FLAGS

Send = Callable[[dict[str, Any]], None]
_GRACE = 0.5
_FIRST_LIMIT = 2.0
_CHANGES_FILES = {"os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.chmod", "os.truncate", "os.symlink", "os.link"}
STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "os.exec"}  # audit events
_MAY_CHANGE_FILES = {*STARTS_PROCESS, "sqlite3.connect"}


def has_threads() -> bool:
    """Return whether other Python threads are running. A fork lacks them, and whatever waits for one hangs."""
    return len(sys._current_frames()) > 1


def in_fork(work: Callable[[Send], None], on_limit: Callable[[float], None]) -> list[dict[str, Any]]:
    """Return what `work` sends. A message with a `limit` says how long the next may take; after that it is killed."""
    ours, theirs = pipe()
    pid = fork()
    if pid == 0:
        try:
            close(ours)
            setpgid(0, 0)
            sender = _Sender(theirs)
            work(sender.send)
            sender.flush({"done": True})
        finally:
            _exit(0)
    close(theirs)
    messages: list[dict[str, Any]] = []
    limit, pending = _FIRST_LIMIT, b""
    on_limit(limit)
    while not (messages and "done" in messages[-1]) and select([ours], [], [], limit + _GRACE)[0]:
        chunk = read(ours, 1 << 16)
        if not chunk:
            break
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            with suppress(ValueError):
                messages.append(loads(line))
                limit = messages[-1].get("limit", limit)
        on_limit(limit)
    for end in (killpg, kill):
        with suppress(OSError):
            end(pid, signal.SIGKILL)
    waitpid(pid, 0)
    close(ours)
    return messages


class _Sender:
    """Holds messages back until the parent would stop waiting: waking it costs as much as a quick test."""

    def __init__(self, handle: int) -> None:
        self._handle, self._until = handle, now() + _FIRST_LIMIT
        self._held: list[dict[str, Any]] = []

    def send(self, message: dict[str, Any]) -> None:
        limit = message.pop("limit", 0.0)
        if message:
            self._held.append(message)
        if limit and now() + limit > self._until:
            self._until = now() + limit + _GRACE
            self.flush({"limit": limit + _GRACE})

    def flush(self, last: dict[str, Any]) -> None:
        write(self._handle, b"".join(dumps(message).encode() + b"\n" for message in (*self._held, last)))
        self._held = []


class _Snapshot:
    """A folder as collection left it. A conftest.py often makes a folder that fixtures fill, and then remove."""

    def __init__(self, folder: str) -> None:
        self._names: dict[str, set[str]] = {}  # by folder, outermost first
        self._contents: dict[str, bytes] = {}
        for parent, folders, files in os.walk(folder):
            self._names[parent] = {*folders, *files}
            for path in (os.path.join(parent, name) for name in files):
                if os.path.isfile(path) and not os.path.islink(path):
                    with open(path, "rb") as file:
                        self._contents[path] = file.read()

    def restore(self) -> None:
        """Undo all changes. Files are rewritten in place, since this process may hold them open."""
        for folder, names in self._names.items():
            with suppress(OSError):
                os.makedirs(folder, exist_ok=True)
                for name in set(os.listdir(folder)) - names:
                    remove(os.path.join(folder, name))
        for path, content in self._contents.items():
            with suppress(OSError), open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
                if file.read(len(content) + 1) != content:
                    file.seek(0)
                    file.write(content)
                    file.truncate()


class Cleaner:
    """Puts the copy and the scratch space back after a fork, walking the copy only if the fork may have changed it."""

    def __init__(self, tree: Tree, edits: Mapping[str, bytes | None], scratch: str) -> None:
        self._tree, self._edits, self._scratch = tree, edits, scratch
        self._before = _Snapshot(scratch)
        self.dirty = False

    def watch(self) -> None:
        """Call this in the fork. From then on `dirty` says whether it may have changed the copy."""

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _CHANGES_FILES or (event == "open" and arguments[2] & WRITE_FLAGS):
                path = arguments[0]
                harmless = isinstance(path, int) or str(path).startswith((self._scratch, "/dev/"))
                self.dirty |= not harmless or event == "os.rename"
            elif event in _MAY_CHANGE_FILES:
                self.dirty = True

        sys.addaudithook(audit)

    def write(self, files: Mapping[str, bytes | None]) -> None:
        for path, content in files.items():
            self._tree.edit(path, content)

    def clean(self, dirty: bool) -> None:
        self._before.restore()
        if dirty:
            self._tree.restore()
            self.write(self._edits)
