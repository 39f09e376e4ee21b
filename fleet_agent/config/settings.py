"""Merge all sources of settings into a task.

Highest precedence first: flag, environment variable, task file, [tool.fleet-agent] in pyproject.toml, the user's
settings file, default.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import InputError

_FROM_ENVIRONMENT = (
    *("model", "server", "context_tokens", "parallel", "reward_model", "device", "precision"),
    *("attempts", "time_limit", "sandbox", "strategy", "generators", "priors", "temperature", "thinking_tokens"),
)


def resolve_settings(task: Task, origin: TaskOrigin, flags: Mapping[str, Any]) -> Task:
    """Return the task with every source of settings applied."""
    set_flags = {key: value for key, value in flags.items() if value is not None}
    given = TaskOrigin("options").validate(_nest_sandbox_flags(set_flags))
    repo = (given if "repo" in given.model_fields_set else task).repo.expanduser().resolve()
    if not repo.is_dir():
        raise origin.error(("repo",), f"the repository {repo} is not a folder")
    layers = [_from_user_settings(), _from_pyproject(repo), task, *from_environment(), given]
    values: dict[str, Any] = {}
    for layer in layers:
        update = layer.model_dump(exclude_unset=True)
        if {"tests", "command"} <= update.keys() and update["command"] and update["tests"]:
            raise origin.error(("command",), "give `tests` or `command`, not both")
        if update.get("command") or update.get("tests"):  # either replaces the other from a lower layer
            values |= {"tests": None, "command": None}
        values |= update | {"sandbox": values.get("sandbox", {}) | update.get("sandbox", {})}
    priors = values.get("priors") and values["priors"].expanduser().resolve()
    return origin.validate(values | {"repo": repo, "priors": priors})


def _nest_sandbox_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Move the flags that belong under `sandbox` there."""
    inner = {key: flags.pop(key) for key in ("env", "include", "ports", "network") if key in flags}
    if inner:
        outer = flags.get("sandbox", {})
        flags["sandbox"] = ({"kind": outer} if isinstance(outer, str) else dict(outer)) | inner
    return flags


def read_pyproject(repo: Path) -> dict[str, Any]:
    return _read_toml(repo / "pyproject.toml")


def _from_user_settings() -> Task:
    path = platformdirs.user_config_path("fleet-agent") / "settings.toml"
    return TaskOrigin(str(path)).validate({key.replace("-", "_"): value for key, value in _read_toml(path).items()})


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _from_pyproject(repo: Path) -> Task:
    tools = read_pyproject(repo).get("tool", {})
    table = tools.get("fleet-agent", {}) if isinstance(tools, dict) else None
    origin = TaskOrigin(f"{repo / 'pyproject.toml'} [tool.fleet-agent]")
    if not isinstance(table, dict):
        raise origin.error((), "should be a table")
    task = origin.validate_shared({key.replace("-", "_"): value for key, value in table.items()})
    return task.model_copy(update={"priors": repo / task.priors.expanduser()}) if task.priors else task


def from_environment() -> list[Task]:
    names = {key: f"FLEET_AGENT_{key.upper()}" for key in _FROM_ENVIRONMENT}
    return [TaskOrigin(name).validate({key: os.environ[name]}) for key, name in names.items() if os.environ.get(name)]
