"""Recording the variables, files, servers and programs that a test could not find, and the data it read."""

from __future__ import annotations

import os
import re
import shutil
import socket
import sys
import traceback
from contextlib import suppress
from types import FrameType
from typing import Any

_MAX, _LONGEST_COMMAND = 300, 2000
_FILE_NAME = re.compile(r"[\w./-]*\.\w+")  # among the words of a command
_NEEDS_HISTORY = re.compile(r"\bgit (remote|blame|config .*remote\.|(show|diff|cat-file) .*([~^]|origin/))")
# Python raises other audit events at each step of a trace, so those must be very cheap.
_EVENTS = {
    "open",
    "os.listdir",
    "os.scandir",
    "sqlite3.connect",
    "os.chmod",
    "os.utime",
    "subprocess.Popen",
    "os.system",
}
_stat, _which = os.stat, shutil.which


class MissRecorder:
    """Hooks the ways in which Python asks for those things. The host decides which of the misses matter."""

    def __init__(self, root: str, scratch: str) -> None:
        self._root, self._scratch = root, scratch
        self._found: dict[tuple[str, str], dict[str, Any]] = {}
        self._patched: set[str] = set()  # variables that the test itself sets or removes
        self._opened: dict[str, str] = {}
        self._busy = False

    def take_opened(self) -> dict[str, str]:
        """Return the project's files, other than Python, that were read since the last call, and who read each."""
        opened, self._opened = self._opened, {}
        return opened

    def take(self) -> list[dict[str, Any]]:
        """Return the misses since the last call."""
        found = [miss for (kind, name), miss in self._found.items() if kind != "variable" or name not in self._patched]
        self._found, self._patched = {}, set()
        return found

    def install(self) -> None:
        look_up, note = type(os.environ).__getitem__, self._note

        def getitem(environ: Any, name: Any) -> Any:
            try:
                return look_up(environ, name)
            except KeyError:
                note("variable", name)
                raise

        def stat(path: Any, *more: Any, **options: Any) -> Any:
            try:
                return _stat(path, *more, **options)
            except FileNotFoundError:
                note("file", path)
                raise

        def which(name: Any, *more: Any, **options: Any) -> Any:
            return _which(name, *more, **options) or note("optional program", name)

        type(os.environ).__getitem__ = getitem  # type: ignore[method-assign]
        os.stat, shutil.which = stat, which  # type: ignore[assignment]
        for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            functions.add(stat)
        self._watch_sockets()
        sys.addaudithook(self._audit)

    def _watch_sockets(self) -> None:
        connect, connect_ex, resolve = socket.socket.connect, socket.socket.connect_ex, socket.getaddrinfo

        def note(address: Any) -> None:
            self._note("server", ":".join(map(str, address[:2])) if isinstance(address, tuple) else address)

        def recording_connect(handle: Any, address: Any) -> None:
            try:
                connect(handle, address)
            except BlockingIOError:
                raise
            except OSError:
                note(address)
                raise

        def recording_connect_ex(handle: Any, address: Any) -> int:
            code = connect_ex(handle, address)
            if code:
                note(address)
            return code

        def recording_resolve(host: Any, port: Any, *more: Any, **options: Any) -> Any:
            try:
                return resolve(host, port, *more, **options)
            except OSError:
                note((host, port))
                raise

        socket.socket.connect, socket.socket.connect_ex = recording_connect, recording_connect_ex  # type: ignore[method-assign]
        socket.getaddrinfo = recording_resolve

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _EVENTS and not self._busy:
            with suppress(Exception):  # our own bug must not fail the test
                self._handle_event(event, arguments)

    def _handle_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_CREAT:
            self._open(os.fsdecode(arguments[0]))
        elif event in ("os.listdir", "os.scandir"):
            self._note("folder", arguments[0] or ".")
        elif event == "sqlite3.connect":
            self._note("file", re.sub(r"^file:(?://)?|\?.*", "", os.fsdecode(arguments[0])))
        elif event in ("os.chmod", "os.utime"):
            self._note(event.removeprefix("os."), "")
        elif event in ("subprocess.Popen", "os.system"):
            words = [arguments[0]] if event == "os.system" else list(arguments[1])
            if event == "os.system" or words[:2] == ["/bin/sh", "-c"]:
                self._check_program(os.fsdecode(words[-1]).strip().partition(" ")[0], "optional program")
            else:
                self._check_program(os.fsdecode(arguments[0]), "program")
            command = " ".join(map(os.fsdecode, words))[:_LONGEST_COMMAND]
            folder = arguments[2] if event == "subprocess.Popen" else None
            if _NEEDS_HISTORY.search(command) and self._is_inside(folder or "."):
                self._note("history", "")
            for name in _FILE_NAME.findall(command):
                if not os.access(name, os.F_OK):
                    self._note("file", name)

    def _open(self, path: str) -> None:
        if not os.access(path, os.R_OK):
            self._note("file", path)
        elif not path.endswith((".py", ".pyc")) and self._is_inside(path) and len(self._opened) < _MAX:
            self._opened[os.path.relpath(path, self._root)] = self._reader()

    def _reader(self) -> str:
        """Return the project's file that is reading, or nothing if a library is loading a template to run it."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_filename.startswith(self._root + "/"):
                return os.path.relpath(frame.f_code.co_filename, self._root)
            if "template" in frame.f_code.co_name:
                break
        return ""

    def _is_inside(self, folder: Any) -> bool:
        return f"{os.path.abspath(os.fsdecode(folder))}/".startswith(self._root + "/")

    def _check_program(self, program: str, kind: str) -> None:
        self._busy = True
        try:
            missing = program and not _which(program)
        finally:
            self._busy = False
        if missing:
            self._note("file" if "/" in program else kind, program)

    def _note(self, kind: str, name: Any) -> None:
        """Record a miss at the innermost line of the project, unless it is pytest's or the import system's own.

        A variable that a library names in its own code, such as SSL_CERT_FILE, is optional and is not recorded either.
        """
        if self._busy or len(self._found) >= _MAX or not isinstance(name, (str, bytes, os.PathLike)):
            return
        self._busy = True
        try:
            name = os.fsdecode(name)
            frame: FrameType | None = sys._getframe(1)
            while frame and not frame.f_code.co_filename.startswith(self._root + "/"):
                source = frame.f_code.co_filename
                if source.endswith("_pytest/monkeypatch.py"):
                    self._patched.add(name)
                if source.startswith("<skipif"):  # a condition given as a string
                    break
                if "/_pytest/" in source or source.startswith("<frozen importlib") or source.endswith("/linecache.py"):
                    return
                if kind == "variable" and name in frame.f_code.co_consts:
                    return
                frame = frame.f_back
            if frame:
                name = self._host_path(name) if kind in ("file", "folder") else name
                place = os.path.relpath(frame.f_code.co_filename, self._root)
                self._found.setdefault(
                    (kind, name), {"kind": kind, "name": name, "file": place, "line": frame.f_lineno}
                )
        except OSError:  # the test has removed its own working folder
            pass
        finally:
            self._busy = False

    def _host_path(self, path: str) -> str:
        """Return a path as the host would name it: from the repository, from the home folder, or from the root."""
        full = os.path.abspath(path)
        if full.startswith(self._scratch + "/"):
            return "~" + full[len(self._scratch) :]
        in_copy = full.startswith(os.path.dirname(self._root) + "/")
        return os.path.relpath(full, self._root) if in_copy else full
