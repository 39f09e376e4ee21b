"""The runner: holds the working copy, forks a process for each job, and cleans up after it."""

from __future__ import annotations

import base64
import gc
import glob
import os
import select
import signal
import stat
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

from . import build_cache, linux, node_packages, wire
from . import job as jobs
from .limits import WALL_FACTOR
from .process import Process
from .tree import Entry, Tree, empty, remove

_MAX_REPORT = 32 * 2**20
_PYTEST_OUTPUT = 32 * 1024
_MAX_BYTECODE = 64 * 2**20
_BUILT = "/opt/fleet-agent/built"  # compiled and generated files, in an image that we built


def serve() -> None:
    linux.prctl(linux.PR_SET_DUMPABLE, 0)  # a job cannot read our memory or open our pipes
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 ignores a signal that it does not handle
    setup = wire.read(sys.stdin.buffer)
    try:
        runner = _Jobs(setup, _unpack(setup))
        gc.freeze()
        _reply({"python": sys.version.split()[0]})
        while select.select([0], [], [], setup["idle"])[0]:
            job = wire.read(sys.stdin.buffer)
            if job is None:
                break
            _reply(runner.perform(job))
    finally:
        if setup["temporary"]:
            remove(setup["temporary"])
    os._exit(0)  # the host is waiting, and Python's own shutdown is slow


def _reply(message: Any) -> None:
    sys.stdout.buffer.write(wire.pack(message))
    sys.stdout.buffer.flush()


def _unpack(setup: dict[str, Any]) -> Tree:
    """Write the copy. From here on `root` is the repository's own folder, which may lie below the copy's top."""
    upper = setup["upper"] if os.path.ismount(setup["root"]) else None
    tree = Tree(setup["root"], setup["folder"], bool(setup["caches"]), upper)
    setup["top"], setup["root"] = tree.root, os.path.normpath(os.path.join(tree.root, setup["folder"]))
    os.makedirs(setup["root"], exist_ok=True)
    os.makedirs(setup["scratch"], exist_ok=True)
    os.makedirs(setup["cache"], exist_ok=True)
    setup["report"] = os.path.join(setup["scratch"], "fleet-report")
    offset = 0
    for path, mode, modified, size in setup.pop("stored"):
        place = (setup["originals"], offset) if setup["is_packed"] else (f"{setup['originals']}/{path}", 0)
        tree.add(path, Entry(mode, b"", modified, (*place, size)), exists=bool(upper))
        offset += size
    for path in setup.pop("unused"):
        tree.hide(path)
    for path, mode, modified, content in setup.pop("files"):
        tree.add(tree.from_top(path), Entry(mode, base64.b64decode(content), modified))
    for folder, installed in setup["node_modules"].items():
        for path, target in node_packages.links(installed, folder) if os.path.isdir(installed) else ():
            tree.add(tree.from_top(path), Entry(stat.S_IFLNK | 0o777, os.fsencode(target)))
    for folder, _, names in os.walk(_BUILT):
        for full in (os.path.join(folder, name) for name in names):
            path = tree.from_top(os.path.relpath(full, _BUILT))
            if path not in tree:
                status = os.stat(full)
                tree.add(path, Entry(status.st_mode, b"", time.time_ns(), (full, 0, status.st_size)))
    return tree


class _Jobs:
    """Runs one job at a time. A screening job stays alive for the next, if only its patches differ."""

    def __init__(self, setup: dict[str, Any], tree: Tree) -> None:
        self._setup, self._tree = setup, tree
        self._paused: tuple[dict[str, Any], Process] | None = None

    def perform(self, job: dict[str, Any]) -> dict[str, Any]:
        setup, tree = self._setup, self._tree
        job["edits"] = _decoded(job["edits"])
        tree.add_bytecode(_decoded(job.pop("bytecode")))
        if cache := job.pop("cache"):
            build_cache.unpack(cache, setup["cache"])
        settings = {**job, "total": 0, "screening": bool(job["screening"])}
        paused, self._paused = self._paused, None
        if paused and paused[0] == settings:
            process = paused[1]
            process.send(job["screening"])
        else:
            if paused:
                paused[1].end()
                self._clean()
            tree.modes = job["modes"]
            for path, content in job["edits"].items():
                tree.edit(path, content)
            if not job["command"]:
                jobs.preload()
            kept = _MAX_REPORT if job["command"] else _PYTEST_OUTPUT
            if job["screening"] and setup["readable"] is not None:  # it restores the copy by itself
                setup = {**setup, "readable": [*setup["readable"], setup["originals"]]}
            process = Process(partial(jobs.run, job, setup, tree), setup["memory"], kept)
        reply = process.wait(job["total"], job["timeout"] if job["command"] else job["timeout"] * WALL_FACTOR + 10)
        if process.paused:
            self._paused = settings, process
            return {**reply, "reports": [], "touched": []}
        bytecode = tree.keep_bytecode() if job["keep_bytecode"] else {}
        # Bytecode names its source's path, which under Landlock is another in each sandbox.
        if not setup["temporary"] and sum(map(len, bytecode.values())) < _MAX_BYTECODE:
            reply["bytecode"] = {path: base64.b64encode(content).decode() for path, content in bytecode.items()}
        if job["keep_bytecode"] and setup["caches"]:
            reply["cache"] = build_cache.packed(setup["cache"])
        if job["rewrites"]:
            files = dict(_written(tree, ""))
            reply["rewritten"] = {
                os.path.relpath(path, setup["folder"]): base64.b64encode(content).decode()
                for path, content in files.items()
            }
        reports = [*_reports(setup["report"]), *(xml for _, xml in _written(tree, ".xml"))] if job["command"] else []
        reply["reports"] = [report.decode(errors="replace") for report in reports if report]
        return {**reply, "root": setup["root"], "touched": self._clean()}

    def _clean(self) -> list[str]:
        touched = self._tree.restore()[:1000]
        for folder in [self._setup["scratch"], *filter(os.path.isdir, self._setup["shared"])]:
            empty(folder)
        return touched


def _decoded(files: dict[str, str | None]) -> dict[str, Any]:
    return {path: None if content is None else base64.b64decode(content) for path, content in files.items()}


def _reports(prefix: str) -> list[bytes]:
    """Return the files whose paths start so, in the order of their names, as far as they fit in a reply."""
    found, room = [], _MAX_REPORT
    for path in sorted(glob.glob(glob.escape(prefix) + "*")):
        found.append(_read(path)[:room])
        room -= len(found[-1])
        if not room:
            break
    return found


def _written(tree: Tree, suffix: str) -> list[tuple[str, bytes]]:
    """Return the files with this suffix that a command wrote in the copy, as far as they fit in a reply."""
    found, room = [], _MAX_REPORT
    for path, status in sorted(tree.written()):
        if path.endswith(suffix) and status.st_size < room:
            found.append((path, _read(os.path.join(tree.root, path))))
            room -= status.st_size
    return found


def _read(path: str) -> bytes:
    """Return a regular file's content. A job may have put a link or a pipe there, which reads as empty."""
    with suppress(OSError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb") as file:
                return file.read(_MAX_REPORT)
    return b""
