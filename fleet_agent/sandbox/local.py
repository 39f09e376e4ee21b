"""The embedded sandbox: Linux namespaces, or Landlock where those are forbidden. No daemon and no root."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox import fork_servers
from fleet_agent.sandbox.environments.interpreter import Interpreter
from fleet_agent.sandbox.forwarding import Forwarder
from fleet_agent.sandbox.inside.linux import NOBODY
from fleet_agent.sandbox.inside.namespaces import UNLISTED
from fleet_agent.sandbox.protocol import MAX_PROCESSES, Project
from fleet_agent.sandbox.session import BOOTSTRAP, Layout, Link, Session, wait_or_kill, write_all

Isolation = Literal["namespaces", "landlock"]

_SYSTEM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = (
    # Not all of /usr: projects, with their secrets, are often kept in /usr/src.
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in _SYSTEM_FOLDERS),
    "/nix/store",
    *(f"/etc/{name}" for name in ("alternatives", "ld.so.cache", "localtime", "mime.types", "os-release")),
    *(f"/etc/{name}" for name in ("services", "protocols", "ssl/certs", "ssl/openssl.cnf")),
)


class LocalSandbox(Session):
    def __init__(
        self,
        project: Project,
        python: Interpreter,
        readable: Sequence[str],
        isolation: Isolation | None = None,
        seed: int = 0,
        ports: Sequence[int] = (),
        programs: Sequence[str] = (),
    ) -> None:
        """`programs` are folders that go before this machine's PATH."""
        super().__init__(project, seed)
        self._python, self._ports = python, ports
        self._readable = _outermost([*_SYSTEM, *readable])
        self._isolation = isolation or best_isolation()
        self.description = f"local ({self._isolation})"
        folders = [os.path.dirname(python.executable), *programs, *os.environ.get("PATH", os.defpath).split(os.pathsep)]
        visible = [path for path in folders if any(Path(path).is_relative_to(top) for top in self._readable)]
        self.environment["PATH"] = os.pathsep.join(visible)
        if ports and self._isolation == "landlock":
            raise EnvironmentFault(
                "This machine forbids user namespaces, so the local sandbox cannot forward a port.\n"
                "Use Docker, with --network in place of --port."
            )
        if python.is_ours:  # our own pytest plugins are not part of the project
            self.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"

    def _launch(self, deadline: float) -> Link:
        return self._launch_in_namespaces() if self._isolation == "namespaces" else self._launch_with_landlock()

    def _launch_in_namespaces(self) -> Link:
        private = f"{UNLISTED}/{uuid.uuid4().hex}"
        originals, upper = f"{private}/originals", f"{private}/changes/upper"
        layout = Layout(shared=("/dev/shm",), processes=MAX_PROCESSES, originals=originals, upper=upper)
        writable = ["/fleet", "/dev/shm"]
        if any(Path(path).is_relative_to("/tmp") for path in self._readable):  # the environment lives there
            layout = replace(layout, scratch="/fleet/tmp")
        else:
            writable.append("/tmp")
        store = self.project.store
        if store and os.getuid() == 0:  # the tests run as nobody, and an overlay keeps each file's owner
            store.give_to(NOBODY)
        plan = {
            "memory": self.project.memory,
            "ports": self._ports,
            "snapshot": store.root if store else None,
            "copy": {"originals": originals, "upper": upper, "root": f"{layout.parent}/{self.project.name}"},
        }
        server = fork_servers.find(self._python, self._readable, writable, self.environment)
        if not self._ports:
            return server.start_sandbox(plan, {}, layout)
        forwarder = Forwarder()
        link = server.start_sandbox(plan, {"channel": forwarder.channel.fileno()}, layout)
        forwarder.start(len(self._ports))

        def stop() -> str:
            with closing(forwarder):
                return link.stop()

        return replace(link, stop=stop)

    def _launch_with_landlock(self) -> Link:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="fleet-agent-"))
        limit = _threads_of_this_user() + MAX_PROCESSES
        originals = self.project.store.root if self.project.store else ""
        layout = Layout(f"{folder}/project", f"{folder}/tmp", (), limit, tuple(self._readable), folder, originals)
        errors = tempfile.TemporaryFile()  # noqa: SIM115
        process = subprocess.Popen(
            [self._python.executable, "-c", BOOTSTRAP, "runner"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=self.environment,
            cwd="/",
            start_new_session=True,
        )
        requests, replies = process.stdin, process.stdout
        assert requests is not None and replies is not None

        def stop() -> str:
            with suppress(OSError):
                requests.close()
            wait_or_kill(process)
            shutil.rmtree(folder, ignore_errors=True)
            with errors:
                errors.seek(0)
                return errors.read().decode(errors="replace")

        return Link(replies, partial(write_all, requests), stop, layout)


@cache
def best_isolation() -> Isolation:
    """Return the strongest isolation that works in a trial. A security policy may forbid what the kernel offers."""
    if sys.platform != "linux":
        raise EnvironmentFault("The local sandbox needs Linux. Install and start Docker, and run again.")
    from fleet_agent.sandbox.inside import landlock

    plan = {"readable": _outermost(_SYSTEM), "writable": ["/tmp"], "memory": 2**20, "ports": []}
    trial = fork_servers.launcher("try_both_levels", plan)
    tried = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if tried.returncode == 0:
        return "namespaces"
    try:
        landlock.version()
    except OSError as error:
        raise EnvironmentFault(
            "No sandbox is available, so the tests cannot run.\n"
            f"  namespaces: {tried.stderr.strip().rpartition(chr(10))[2]}\n  Landlock: {error.strerror}\n"
            "Start Docker, or allow user namespaces (`sysctl kernel.unprivileged_userns_clone=1`, "
            "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`), or use Linux 6.2 or later."
        ) from error
    return "landlock"


def _outermost(paths: Sequence[str]) -> list[str]:
    """Return the paths that exist, under their given and their real names, except those inside another."""
    kept: list[str] = []
    for path in sorted({name for given in paths if os.path.exists(given) for name in (given, os.path.realpath(given))}):
        if not any(f"{path}/".startswith(f"{outer}/") for outer in kept):
            kept.append(path)
    return kept


def _threads_of_this_user() -> int:
    """Count the user's threads. Without a user namespace, the process limit includes all of them."""
    count = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            count += len(os.listdir(process / "task")) if process.stat().st_uid == os.getuid() else 0
    return count
