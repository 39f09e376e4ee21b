"""The host's side of a warm runner, whatever started it."""

import base64
import dataclasses
import importlib.util
import marshal
import os
import queue
import re
import subprocess
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO, Any

from fleet_agent.core.files import File, StoredFile, WithMode
from fleet_agent.sandbox.inside import wire
from fleet_agent.sandbox.protocol import Job, Project, Report, SandboxFault, Screening
from fleet_agent.sandbox.reports import read_reply

# Reads our modules from stdin and makes them importable, so that no image has to contain them. Then runs the one named.
BOOTSTRAP = """
import sys
sys.path[:] = filter(None, sys.path)
import binascii, importlib.util, json, marshal
magic, sources = json.loads(sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(8), "big")))
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name in sources:
            return importlib.util.spec_from_loader(name, self, is_package="." not in name)
    def create_module(self, spec): pass
    def exec_module(self, module):
        source, compiled = sources[module.__name__]
        if magic == importlib.util.MAGIC_NUMBER.hex():
            exec(marshal.loads(binascii.a2b_base64(compiled)), module.__dict__)
        else:
            exec(compile(source, module.__name__, "exec"), module.__dict__)
sys.meta_path.append(Finder())
importlib.import_module("fleet_inside." + sys.argv.pop(1)).serve()
"""
_ENVIRONMENT = {"LANG": "C.UTF-8", "PYTHONNOUSERSITE": "1", "COLUMNS": "120"}
_PYTEST_BYTECODE = re.compile(r"__pycache__/[^/]*-pytest-[^/]*$")  # it names its source by the host's path
_START_SECONDS = 120.0
_REPLY_SECONDS = 10.0  # past a job's limit, for the runner to end it and clean up
STOP_SECONDS = 10.0  # for a process to end, once it is told to
_IDLE_SECONDS = 3600.0  # a runner whose host has vanished without closing the stream ends by itself


@dataclass(frozen=True)
class Layout:
    """Where things are, as the runner sees them."""

    parent: str = "/fleet/project"  # holds the copy, under the name of the user's folder
    scratch: str = "/tmp"
    shared: tuple[str, ...] = ("/dev/shm", "/dev/mqueue")  # other writable folders, emptied after a job
    processes: int | None = None  # a limit for the job to set on itself
    readable: tuple[str, ...] | None = None  # set where each job confines itself with Landlock
    temporary: str | None = None  # a host folder that the runner removes when it ends
    originals: str = ""  # the stored files, from which the copy is made and restored
    is_packed: bool = False  # whether that is one file that has them one after another, or else a folder
    upper: str | None = None  # if the copy is an overlay on that folder, its upper layer


@dataclass(frozen=True)
class Link:
    """A started runner."""

    replies: IO[bytes]
    send: Callable[[bytes], object]
    stop: Callable[[], str]  # ends it, and returns what it wrote to stderr
    layout: Layout
    has_modules: bool = False  # it is a fork of a process that has read them


class Session(ABC):
    """Keeps one runner warm, and replaces it once if it dies."""

    description: str

    def __init__(self, project: Project, seed: int) -> None:
        self.project = project
        self.environment = {**_ENVIRONMENT, "PYTHONHASHSEED": str(seed), **project.environment}
        self._stored: list[StoredFile] = []
        self._sent: dict[str, File] = {}  # the others, which travel in the first message
        for path, file in {**project.files, **project.surroundings}.items():
            if _PYTEST_BYTECODE.search(path):
                continue
            if isinstance(file, StoredFile) and file.store is project.store:
                self._stored.append(file)
            else:
                self._sent[path] = file
        self._link: Link | None = None
        self._lock, self._closed = threading.Lock(), False
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    @abstractmethod
    def _launch(self, deadline: float) -> Link:
        """Start a runner. Raises SandboxFault if sending it the files lasts past the deadline."""

    def start(self) -> None:
        """Start the runner now, and not for the first job."""
        self._start()

    def _start(self, seconds: float = _START_SECONDS) -> Link:
        if link := self._link:
            return link
        deadline = time.monotonic() + min(seconds, _START_SECONDS)
        with self._lock:
            if self._closed:
                raise SandboxFault("The sandbox is closed.")
            self._link = link = self._launch(deadline)
        self._inbox = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(link.replies, self._inbox), daemon=True).start()
        project = self.project
        unused = set(project.store.paths if project.store else ()) - {file.path for file in self._stored}
        setup = dataclasses.asdict(link.layout) | {
            "stored": [(file.path, file.mode, file.modified, file.size) for file in self._stored],
            "unused": sorted(unused),
            "files": [(path, file.mode, file.modified, _text(file.content)) for path, file in self._sent.items()],
            "root": f"{link.layout.parent}/{project.name}",
            "folder": project.folder,
            "aliases": project.aliases,
            "caches": project.caches,
            "cache": os.path.join(os.path.dirname(link.layout.parent), "cache"),
            "node_modules": project.node_modules,
            "variables": project.variables,
            "secrets": project.hidden,
            "late_roots": project.late_roots,
            "roots": project.roots,
            "packages": project.packages,
            "memory": project.memory,
            "idle": _IDLE_SECONDS,
        }
        request = wire.pack(setup) if link.has_modules else packed_modules() + wire.pack(setup)
        self._ask(link, request, max(0.0, deadline - time.monotonic()))
        return link

    def run(self, job: Job) -> Report:
        """Run the job, again if the runner dies. Starting a runner counts against the job's `total`."""
        end = time.monotonic() + job.total
        with suppress(SandboxFault):
            return self._run_until(job, end)
        return self._run_until(job, end)

    def _run_until(self, job: Job, end: float) -> Report:
        def left() -> float:
            return max(0.0, end - time.monotonic())

        edits, bytecode = ({path: _text(data) for path, data in files.items()} for files in (job.edits, job.bytecode))
        request = vars(job) | {"edits": edits, "bytecode": bytecode, "screening": _plain(job.screening), "runner": None}
        request["modes"] = {path: content.mode for path, content in job.edits.items() if isinstance(content, WithMode)}
        try:
            link = self._start(left())
            reply = self._ask(link, wire.pack(request | {"total": left()}), left() + _REPLY_SECONDS)
        except SandboxFault:
            if left():
                raise
            return Report({}, stopped="time")
        return read_reply(reply, job, self.project)

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _stop(self) -> str:
        with self._lock:
            link, self._link = self._link, None
            return link.stop() if link else ""

    def _ask(self, link: Link, request: bytes, seconds: float) -> Any:
        try:
            link.send(request)
            reply = self._inbox.get(timeout=seconds)
        except (OSError, ValueError, queue.Empty):
            reply = None
        except BaseException:
            self._stop()
            raise
        if reply is None:
            errors = self._stop().strip().splitlines()
            cause = f": {errors[-1]}" if errors else " with no message"
            raise SandboxFault(
                f"The {self.description} sandbox stopped{cause}\nRun `fleet-agent doctor` to see what is wrong."
            )
        return reply


def write_all(stream: IO[bytes], data: bytes) -> None:
    stream.write(data)
    stream.flush()


def wait_or_kill(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _listen(replies: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    with suppress(OSError, ValueError), replies:
        while (message := wire.read(replies, wire.MAX_REPLY)) is not None:
            inbox.put(message)
    inbox.put(None)


def _plain(screening: Screening | None) -> dict[str, Any] | None:
    if screening is None:
        return None
    return vars(screening) | {"patches": [list(map(vars, patch)) for patch in screening.patches]}


def _text(content: bytes | None) -> str | None:
    return None if content is None else base64.b64encode(content).decode()


@cache
def packed_modules() -> bytes:
    """Return the message with our modules: their source, and their bytecode for a Python of our own version."""
    modules = {}
    for path in Path(__file__).with_name("inside").glob("*.py"):
        name, source = f"fleet_inside.{path.stem}".removesuffix(".__init__"), path.read_text(encoding="utf-8")
        modules[name] = source, _text(marshal.dumps(compile(source, name, "exec")))
    return wire.pack([importlib.util.MAGIC_NUMBER.hex(), modules])
