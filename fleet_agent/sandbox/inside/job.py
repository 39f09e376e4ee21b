"""One job, in a process forked from the runner: limit it, then run pytest or the command."""

from __future__ import annotations

import gc
import importlib
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from typing import Any

from . import aliases, landlock, linux, wire
from .tree import Tree

_BUILD_CORES = 4
_GIT_SETTINGS = "[user]\nname = sandbox\nemail = sandbox@localhost\n"  # so that a test can commit


@cache
def preload() -> None:
    """Import pytest once, so that each job starts with it loaded. The project's plugins load per job."""
    gc.disable()  # imports leave almost no garbage, and looking for it takes a fifth of their time
    with suppress(Exception):  # a job that needs pytest reports what is wrong with it
        from _pytest.config import default_plugins

        from . import screening  # noqa: F401

        for name in (*(f"_pytest.{name}" for name in default_plugins), "unittest", "pdb", "faulthandler"):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def run(job: dict[str, Any], setup: dict[str, Any], tree: Tree, events: int, requests: int) -> int:
    root, scratch = setup["root"], setup["scratch"]
    first, last = ([os.path.normpath(os.path.join(root, p)) for p in setup[key]] for key in ("roots", "late_roots"))
    os.chdir(root)
    variables = job["variables"] if job["withholds_variables"] else {**job["variables"], **setup["variables"]}
    os.environ.update({"HOME": scratch, "TMPDIR": scratch, **variables, "PYTHONPATH": os.pathsep.join(first)})
    with open(os.path.join(scratch, ".gitconfig"), "w") as file:
        file.write(_GIT_SETTINGS)
    if setup["aliases"]:
        aliases.install(setup["aliases"], root, scratch)
    tempfile.tempdir = None
    time.tzset()
    sys.dont_write_bytecode = not job["keep_bytecode"]
    if sys.dont_write_bytecode:
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    if job["command"]:
        _prepare_command(setup)
    _limit(setup)
    if job["command"]:
        os.close(events)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", job["command"]])

    owner, dumps, write, getpid = os.getpid(), json.dumps, os.write, os.getpid  # tests may mock any of these

    def emit(event: dict[str, Any]) -> None:
        if getpid() == owner:
            write(events, dumps(event).encode() + b"\n")

    try:
        import pytest

        from .plugin import Recorder
        from .screening import Screener
    except ImportError:
        emit({"event": "no_pytest"})
        return 1
    sys.path[:] = [*first, *sys.path, *last]
    sys.argv[:] = ["pytest"]
    # Some code takes a main module without a file for an interactive session.
    sys.modules["__main__"].__file__ = os.path.join(os.path.dirname(pytest.__file__), "__main__.py")
    # The project may be one of pytest's own dependencies, which are loaded already.
    for name in [name for name in sys.modules if name.partition(".")[0] in setup["packages"]]:
        del sys.modules[name]
    importlib.invalidate_caches()
    recorder = Recorder(job, setup, emit)
    plugins: list[object] = [recorder]
    if job["screening"]:
        plugins.append(Screener(job, setup, tree, recorder, partial(wire.read, os.fdopen(requests, "rb"))))
    arguments = ["-o", f"cache_dir={scratch}/.pytest_cache", "--color=no", *job["arguments"]]
    return int(pytest.main(arguments, plugins=plugins))


def _prepare_command(setup: dict[str, Any]) -> None:
    os.environ.update({name: os.path.join(setup["cache"], name) for name in setup["caches"]})
    os.environ["FLEET_REPORT"] = setup["report"]
    if any(map(os.path.isdir, setup["node_modules"])):  # the relative entry follows a `cd` into a workspace's member
        programs = ["node_modules/.bin", os.path.abspath("node_modules/.bin")]
        os.environ["PATH"] = os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)])
    if setup["caches"]:  # build tools start a process for each core, which on a large machine passes our limits
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, random.sample(cores, min(len(cores), _BUILD_CORES)))


def _limit(setup: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    linux.prctl(linux.PR_SET_DUMPABLE, 1)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")  # when memory runs out, the kernel takes the job and not the runner
    # Memory is watched as it is used. A limit on what is reserved would refuse a large array that is never touched.
    limits = {resource.RLIMIT_FSIZE: setup["memory"], resource.RLIMIT_CORE: 0}
    if setup["processes"]:
        limits[resource.RLIMIT_NPROC] = setup["processes"]
    for kind, value in limits.items():
        ceiling = resource.getrlimit(kind)[1]
        value = value if ceiling == resource.RLIM_INFINITY else min(value, ceiling)
        resource.setrlimit(kind, (value, value))
    if setup["readable"] is not None:
        devices = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"]
        cache = [setup["cache"]] if setup["caches"] else []
        landlock.confine(
            [*setup["readable"], "/proc/self", "/proc/cpuinfo"], [setup["top"], setup["scratch"], *cache, *devices]
        )
