"""Choosing between Docker and the local sandbox, and getting the chosen one ready."""

import math
import os
import platform
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fleet_agent.config.task import Task
from fleet_agent.core.files import Contents
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.runners.node_scripts import expand_scripts
from fleet_agent.sandbox import engine
from fleet_agent.sandbox.container import DockerSandbox
from fleet_agent.sandbox.environments.images import project_image
from fleet_agent.sandbox.environments.interpreter import find_interpreter, local_advice
from fleet_agent.sandbox.environments.requirements import Requirements
from fleet_agent.sandbox.environments.toolchain_images import PACKAGES, Recipe, image_recipe
from fleet_agent.sandbox.environments.toolchains import installations, package_folders, toolchains
from fleet_agent.sandbox.local import LocalSandbox, best_isolation
from fleet_agent.sandbox.protocol import Project, SandboxFault, SandboxMaker

_OVERLAY_KERNEL = (6, 6)  # the first whose tmpfs can be an overlay's upper layer without root


def sandboxes(
    task: Task, project: Project, needs: Requirements, say: Callable[[str], None], deadline: float = math.inf
) -> SandboxMaker:
    """Return a maker of fresh sandboxes that hold the project. An image must be ready by the deadline."""
    settings, files = task.sandbox, Contents(project.files)
    command = expand_scripts(task.command or "", files)
    chains = toolchains(command, files)
    offline = {name: value for chain in chains for name, value in chain.offline.items()}
    caches = [name for chain in chains for name in chain.caches]
    if "mypy" in command:
        caches.append("MYPY_CACHE_DIR")
    project = replace(project, environment={**offline, **project.environment}, caches=tuple(caches))
    if settings.ports and (settings.kind == "docker" or settings.network):
        raise InputError("--port is for the local sandbox. Under Docker, name the service's network with --network.")
    if settings.network and settings.kind == "local":
        raise InputError("--network is for Docker. With the local sandbox, name the service's port with --port.")
    if settings.kind != "local" and not settings.ports:
        client = None
        try:
            client = engine.connect()
            packages = {folder: f"{PACKAGES}/{folder}" for folder in package_folders(files)}
            held = replace(project, node_modules=packages)
            return _in_docker(client, task, held, needs, image_recipe(command, files), say, deadline)
        except SandboxFault as fault:
            needs_docker = (
                settings.kind == "docker" or settings.network or (client and (settings.image or settings.setup))
            )
            if needs_docker or (client and time.monotonic() > deadline):
                raise
            if client:
                say(f"using the local sandbox: {str(fault).splitlines()[0]}")
    if settings.image or settings.setup:
        say("the local sandbox uses this machine's environment, and not `sandbox.image` or `sandbox.setup`")
    python = find_interpreter(task.repo)
    if not python.has_pytest and not task.command:
        raise EnvironmentFault(
            f"The project's environment has no pytest. Run `{python.executable} -m pip install pytest`."
        )
    installed = installations(command, files)
    packages = {name: os.path.realpath(task.repo / name) for name in package_folders(files)}
    packages = {name: path for name, path in packages.items() if path.endswith("/node_modules")}  # whatever a link says
    readable = [
        *python.readable(task.repo),
        *_program_folders(command, task.repo),
        *(path for found in installed for path in found.readable),
        *packages.values(),
    ]
    variables = {name: value for found in installed for name, value in found.variables.items()}
    project = replace(project, environment={**variables, **project.environment}, node_modules=packages)
    programs = [found.programs for found in installed]
    return lambda seed=0: LocalSandbox(project, python, readable, None, seed, settings.ports, programs)


def has_overlay(task: Task) -> bool:
    """Return whether each sandbox's copy will be an overlay on the snapshot, and so take no memory."""
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if task.sandbox.kind == "docker" or sys.platform != "linux" or kernel < _OVERLAY_KERNEL:
        return False
    if task.sandbox.kind == "auto":
        with suppress(SandboxFault), closing(engine.connect()):
            return False
    return best_isolation() == "namespaces"


def _in_docker(
    client: Any,
    task: Task,
    project: Project,
    needs: Requirements,
    toolchain: Recipe | None,
    say: Callable[[str], None],
    deadline: float,
) -> SandboxMaker:
    settings = task.sandbox
    engine.sweep(client)
    try:
        image = project_image(client, project, needs, settings.image, settings.setup, say, toolchain, deadline)
    except SandboxFault:
        raise
    except (EnvironmentFault, InputError) as error:
        advice = "Or install the dependencies here, and add --sandbox local." if toolchain else local_advice(task.repo)
        raise type(error)(f"{error}\n{advice}") from error
    if settings.kind == "auto":  # Docker may be running, and yet be unable to start a container
        with closing(DockerSandbox(Project({}), client, image)) as trial:
            trial.start()
    return lambda seed=0: DockerSandbox(project, client, image, seed, settings.network)


def _program_folders(command: str, repo: Path) -> list[str]:
    """Return the bin and lib folders of the command's program, which a version manager may keep under a home."""
    with suppress(ValueError, IndexError):
        found = shutil.which(shlex.split(command)[0])
        if found and Path(found).parent.name == "bin" and not Path(found).resolve().is_relative_to(repo):
            return [str(Path(found).parent), str(Path(found).parent.parent / "lib")]
    return []
