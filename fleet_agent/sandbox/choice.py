"""Choosing between Docker and the local sandbox, and getting the chosen one ready."""

import os
import shlex
import shutil
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.container import DockerSandbox
from fleet_agent.sandbox.images import project_image
from fleet_agent.sandbox.interpreter import find_interpreter
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import File, Project, Sandbox, SandboxFault
from fleet_agent.sandbox.requirements import Declared
from fleet_agent.task import Task


def sandboxes(task: Task, project: Project, needs: Declared, say: Callable[[str], None]) -> Callable[[], Sandbox]:
    """A maker of fresh sandboxes that hold the project."""
    settings = task.sandbox
    if settings.kind != "local":
        try:
            client = engine.connect()
        except SandboxFault:
            if settings.kind == "docker":
                raise
        else:
            engine.sweep(client)
            image = project_image(client, project.files, needs, settings.image, settings.setup, say)
            return lambda: DockerSandbox(project, client, image)
    if settings.image or settings.setup:
        say("the local sandbox uses this machine's environment, and not `sandbox.image` or `sandbox.setup`")
    python = find_interpreter(task.repo)
    if not python.has_pytest and not task.command:
        raise EnvironmentFault(
            f"The project's environment has no pytest. Run `{python.executable} -m pip install pytest`."
        )
    readable = [*python.readable(task.repo), *_toolchain(task.command or "", task.repo)]
    modules = task.repo / "node_modules"
    if modules.is_dir() and not any(path.startswith("node_modules") for path in project.files):
        readable.append(str(modules))
        link = File(stat.S_IFLNK | 0o777, os.fsencode(modules))
        project = replace(project, files={**project.files, "node_modules": link})
    return lambda: LocalSandbox(project, python, readable)


def _toolchain(command: str, repo: Path) -> list[str]:
    """The bin and lib folders of the command's program, which a version manager may keep under a home."""
    with suppress(ValueError, IndexError):
        found = shutil.which(shlex.split(command)[0])
        if found and Path(found).parent.name == "bin" and not Path(found).resolve().is_relative_to(repo):
            return [str(Path(found).parent), str(Path(found).parent.parent / "lib")]
    return []
