"""The commands that install a project's dependencies in an image. Each installer reads its own files."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from fleet_agent.sandbox.environments.requirements import Requirements
from fleet_agent.sandbox.environments.version_ranges import alternatives

ENVIRONMENT = "/opt/fleet-agent/environment"
SCRATCH = "/tmp/fleet-agent-pip"  # settings, installers and caches, none of which stay in the image
_PIP = "python3 -m pip install --no-input --no-cache-dir"
_TOOLS = f"{SCRATCH}/tools"
_LOCKED = f"{SCRATCH}/locked.txt"


@dataclass(frozen=True)
class Step:
    command: str
    # Installing the project itself provides its metadata, entry points and extensions. The tests import its source from
    # the copy, so they can still run if that install fails, perhaps because of the very bug to fix.
    optional: bool = False


def install_steps(needs: Requirements, has_pytest: bool) -> list[Step]:
    """Return the commands that build the environment, or [] if the base image already has everything."""
    steps = {"uv": _uv, "poetry": _poetry, "pylock": _pylock, "pip": _pip}[needs.installer](needs)
    if not steps and has_pytest:
        return []
    return [
        Step(f"python3 -m venv --without-pip --system-site-packages {ENVIRONMENT}"),
        *steps,
        Step(f"python3 -c 'import pytest' || {_PIP} pytest"),
    ]


def _uv(needs: Requirements) -> list[Step]:
    extras, groups, left_out = needs.selection
    wanted = f"{_flags('--extra', extras)} {_flags('--group', groups)} {_flags('--no-group', left_out)}"
    frozen = "$(test -f uv.lock && echo --frozen)"
    sync = f"{_TOOLS}/bin/uv sync {frozen} --inexact --all-packages --compile-bytecode {wanted}"
    dependencies = f"{sync} --no-install-workspace"
    rest = _pip_with_lock(needs, dependencies, [*_pip_commands(needs), *_member_pip_commands(needs)])
    return [_get_tool("uv", needs), Step(dependencies), Step(_with_version(needs, sync), optional=True), *rest]


def _poetry(needs: Requirements) -> list[Step]:
    wanted = f"{_flags('--extras', needs.selection.extras)} {_flags('--with', needs.selection.groups)}"
    install = f"{_TOOLS}/bin/poetry --no-interaction install {wanted}"
    dependencies = f"{install} --no-root --compile"
    rest = _pip_with_lock(needs, dependencies, _pip_commands(needs))
    return [_get_tool("poetry", needs), Step(dependencies), Step(_with_version(needs, install), optional=True), *rest]


def _pylock(needs: Requirements) -> list[Step]:
    wanted = f"{_flags('--extra', needs.selection.extras)} {_flags('--group', needs.selection.groups)}"
    install = f"{_TOOLS}/bin/uv pip install --compile-bytecode -r {needs.lock}"
    if wanted.strip():  # naming a group turns the lock's default groups off, and they cannot be named
        install = f"{install} && {install} {wanted}"
    own, members = (
        _pip_with_lock(needs, install, commands) for commands in (_pip_commands(needs), _member_pip_commands(needs))
    )
    return [_get_tool("uv", needs), Step(install), *own, *_editable(needs), *members]


def _pip(needs: Requirements) -> list[Step]:
    return [*map(Step, _pip_commands(needs)), *_editable(needs), *map(Step, _member_pip_commands(needs))]


def _pip_commands(needs: Requirements) -> list[str]:
    """Return one pip command per requirements file. If one requirement has a hash, pip demands one for all."""
    files = [f"{_PIP} -r {shlex.quote(path)}" for path in needs.files]
    return [*files, f"{_PIP} {shlex.join(needs.requirements)}"] if needs.requirements else files


def _member_pip_commands(needs: Requirements) -> list[str]:
    """Return pip commands for workspace members' files. Each runs in its folder, for paths like `-e ../core`."""
    return [f"cd ./{shlex.quote(folder)} && {_PIP} -r {shlex.quote(path)}" for folder, path in needs.member_files]


def _pip_with_lock(needs: Requirements, from_lock: str, commands: list[str]) -> list[Step]:
    """Run pip constrained to the locked versions. If that fails, run it freely, and then rerun `from_lock`."""
    if not needs.lock or not commands:
        return list(map(Step, commands))
    return [
        Step(f"python3 -m pip list --local --exclude-editable --format=freeze > {_LOCKED}"),
        *(Step(f"({command} -c {_LOCKED}) || {{ ({command}) && {from_lock}; }}") for command in commands),
    ]


def _editable(needs: Requirements) -> list[Step]:
    members = Step(_with_version(needs, f"{_PIP} {_flags('-e', needs.members)}"))
    target = f".[{','.join(needs.extras)}]" if needs.extras else "."
    itself = Step(_with_version(needs, f"{_PIP} -e {shlex.quote(target)}"), optional=True)
    steps = [members] if needs.members else []
    return [*steps, itself] if needs.installable else steps


def _with_version(needs: Requirements, command: str) -> str:
    """Return the command with the project's version set, since there is no .git to read it from."""
    return f"export SETUPTOOLS_SCM_PRETEND_VERSION={needs.version} PDM_BUILD_SCM_VERSION={needs.version}; {command}"


def _get_tool(name: str, needs: Requirements) -> Step:
    """Install a version of uv or Poetry that the project allows, in a separate environment."""
    install = f"python3 -m pip --python {_TOOLS} install --no-compile"
    tries = [f"{install} {shlex.quote(name + versions)}" for versions in alternatives(needs.installer_versions)]
    return Step(f"python3 -m venv --without-pip {_TOOLS} && {{ {' || '.join(reversed(tries))}; }}")


def _flags(flag: str, values: Iterable[str]) -> str:
    return shlex.join(word for value in values for word in (flag, value))
