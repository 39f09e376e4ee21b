"""The checks of `doctor`: try each part of the setup, and say how to fix what fails."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from fleet_agent.config.folders import runs_folder
from fleet_agent.config.task import SandboxKind, Task
from fleet_agent.core.files import File
from fleet_agent.errors import EnvironmentFault, FleetError
from fleet_agent.models.chat import ContextExceeded
from fleet_agent.models.local.installed import check_installed
from fleet_agent.repo.git import git
from fleet_agent.sandbox.choice import sandboxes
from fleet_agent.sandbox.environments.requirements import read_requirements
from fleet_agent.sandbox.protocol import Job, Project

_PROBE = {"test_probe.py": File(0o100644, b"def test_probe():\n    assert 1 + 1 == 2\n")}
_MIN_CONTEXT = 16384  # tokens
_MIN_DISK = 200 * 2**20


@dataclass(frozen=True)
class Finding:
    name: str
    state: Literal["ok", "warning", "failed"]  # a warning does not stop a run with these settings
    detail: str


def examine(task: Task, out: Path | None, say: Callable[[str], None]) -> Iterator[Finding]:
    yield _check("git", lambda: git(Path(tempfile.gettempdir()), "version").decode().strip())
    yield _check("disk", lambda: _disk(out or runs_folder()))
    requested = task.sandbox.kind
    kinds: list[SandboxKind] = ["docker", "local"] if requested == "auto" else [requested]
    found = [_check(f"sandbox {kind}", partial(_sandbox, task, kind, say)) for kind in kinds]
    used = found[0] if found[0].state == "ok" else found[-1]
    for finding in found:
        is_optional = finding is not used and finding.state == "failed"
        yield Finding(finding.name, "warning", finding.detail) if is_optional else finding
    if task.server:
        yield from _server(task, task.server, say)
        return
    try:
        check_installed()
    except EnvironmentFault as error:
        yield Finding("model", "failed", str(error))
        return
    yield _check("device", lambda: _device(task))
    yield from _unused_gpu()
    yield from _model(task)


def _check(name: str, attempt: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", attempt())
    except (FleetError, OSError) as error:
        return Finding(name, "failed", str(error))


def _disk(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder):
        free = shutil.disk_usage(folder).free
    if free < _MIN_DISK:
        raise EnvironmentFault(f"{folder} has {free >> 20} MiB free. Free some space, or choose another with --out.")
    return f"runs go to {folder}, with {free / 2**30:.0f} GiB free"


def _sandbox(task: Task, kind: SandboxKind, say: Callable[[str], None]) -> str:
    task = task.model_copy(update={"sandbox": task.sandbox.model_copy(update={"kind": kind, "setup": []})})
    with closing(sandboxes(task, Project(_PROBE), read_requirements({}, {}), say)()) as sandbox:
        report = sandbox.run(Job())
    if not any(outcome.passed for outcome in report.outcomes.values()):
        raise EnvironmentFault(f"A trivial test did not pass in it:\n{report.output[-500:]}")
    return f"{sandbox.description} ran a test"


def _server(task: Task, url: str, say: Callable[[str], None]) -> Iterator[Finding]:
    """Check the server with a few short requests. No code is sent."""
    from fleet_agent.models.servers import probes
    from fleet_agent.models.servers.connect import connect
    from fleet_agent.models.servers.server import ServerOptions

    try:
        server = connect(url, ServerOptions.of(task), say)
        size = f" of {server.billions:.1f}B parameters" if server.billions else ""
        yield Finding("server", "ok", f"{server.kind} with {server.name}{size}, {server.parallel} requests at a time")
        if server.limit is None and not task.context_tokens:
            yield Finding("context", "warning", f"not stated, so {server.context:,} tokens. Set --context-tokens.")
        elif server.context < _MIN_CONTEXT:
            yield Finding(
                "context",
                "warning",
                f"{server.context:,} tokens is too few for much code. Raise it to {_MIN_CONTEXT:,}.",
            )
        else:
            yield Finding("context", "ok", f"{server.context:,} tokens")
        for name, probe in (("tools", probes.tools), ("thinking", probes.thinking), ("forks", probes.forks)):
            works, detail = probe(server)
            yield Finding(name, "ok" if works else "warning", detail)
    except (FleetError, ContextExceeded) as error:
        yield Finding("server", "failed", str(error))


def _device(task: Task) -> str:
    import torch

    from fleet_agent.models.local import hardware, opening

    device, precision = opening.placement(task.model, task.device, task.precision)
    if precision == opening.GGUF:
        return f"{device}, through llama.cpp"
    return f"{device} with {hardware.free_memory(device) / 2**30:.0f} GiB, {precision}, torch {torch.__version__}"


def _unused_gpu() -> Iterator[Finding]:
    from fleet_agent.models.local import hardware

    if advice := hardware.unused_gpu():
        yield Finding("GPU", "warning", advice)


def _model(task: Task) -> Iterator[Finding]:
    from fleet_agent.models.local import catalogue, opening, weights

    try:
        device, precision = opening.placement(task.model, task.device, task.precision)
    except FleetError:
        yield Finding("model", "warning", "not checked, because no device works")
        return
    names = [task.model]
    if task.model == "auto":
        names = [entry.name for entry in catalogue.RANKED if not opening.why_unsuitable(entry, device, precision)]
    if not names:
        yield Finding("model", "failed", "No model on the `auto` list fits this hardware. Choose one with --model.")
        return
    downloaded = [name for name in names if weights.on_disk(name)]
    if names[0] in downloaded:
        yield Finding("model", "ok", f"{names[0]} is on this machine")
    else:
        fallback = f" If that fails, it uses {downloaded[0]}." if downloaded else ""
        yield Finding("model", "warning", f"{names[0]} is not on this machine: the first run downloads it.{fallback}")
    for line in opening.advice(names[0], device, is_auto=task.model == "auto"):
        yield Finding("GPU", "warning", line)
