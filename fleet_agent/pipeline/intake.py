"""Build a checked `RepairContext` from the user's input, for each command."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin, read_task
from fleet_agent.errors import InputError
from fleet_agent.pipeline import follow_up
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.monorepo import open_workspace
from fleet_agent.repo.patch_file import earlier_files, read_patch
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runs.records import EarlierPatch
from fleet_agent.runs.store import Run

SOLVE_ATTEMPTS = 32
FIX_ATTEMPTS = 400  # more, because the location of the bug is not known either
OF_THE_SERVER = ("server", "model", "context_tokens", "parallel", "thinking_tokens", "temperature")
_CHANGEABLE = ("attempts", "time_limit", *OF_THE_SERVER)  # when a run is resumed
PathLike = str | Path


def task_context(source: PathLike | Task | Mapping[str, Any], settings: Mapping[str, Any]) -> RepairContext:
    if isinstance(source, str | Path):
        task, origin = read_task(Path(source).expanduser())
    else:
        origin = TaskOrigin()
        task = source if isinstance(source, Task) else origin.validate(source)
    task = resolve_settings(task, origin, settings)
    return RepairContext(task.model_copy(update={"attempts": task.attempts or SOLVE_ATTEMPTS}), origin)


def repo_context(
    repo: PathLike,
    pytest_args: Sequence[str],
    settings: Mapping[str, Any],
    find_base: Callable[[], str | None] = lambda: None,
) -> RepairContext:
    origin = TaskOrigin(str(Path(repo).expanduser().resolve()))
    tests = {"tests": pytest_args if isinstance(pytest_args, str) else list(pytest_args)} if pytest_args else {}
    task = resolve_settings(Task(), origin, {**settings, **tests, "repo": repo})
    update = {"attempts": task.attempts or FIX_ATTEMPTS, **({} if task.has_tests else {"tests": []})}
    return RepairContext(task.model_copy(update=update), origin, find_base)


def fix_context(repo: PathLike, pytest_args: Sequence[str], settings: Mapping[str, Any]) -> RepairContext:
    """Return the context for `fix`. A prompt that is given here, and not in a settings file, is a bug report."""
    context = repo_context(repo, pytest_args, settings)
    context.job = "report" if (settings.get("prompt") or "").strip() else "search"
    return context


def patch_context(
    repo: PathLike, pytest_args: Sequence[str], settings: Mapping[str, Any], patch: PathLike | bytes | None
) -> RepairContext:
    """Return the context for `verify`: the repository without the patch, and the patch itself."""
    context = repo_context(repo, pytest_args, settings)
    workspace, base = context.workspace, context.task.base
    if patch is None:
        earlier = earlier_files(workspace, base or "HEAD")
        context = context.with_files(earlier)
        changes = context.workspace.changes_to({path: workspace.files.get(path) for path in earlier})
    else:
        try:
            diff, name = (patch, "The patch") if isinstance(patch, bytes) else (Path(patch).read_bytes(), str(patch))
        except OSError as error:
            raise InputError(f"Cannot read {patch!s}: {error.strerror}") from error
        changes = read_patch(workspace, diff, name)
    if not changes:
        cause = "The patch changes nothing" if patch is not None else f"Nothing has changed since {base or 'HEAD'}"
        raise InputError(f"{cause}, so there is nothing to verify. Pass a patch with --patch, or a commit with --base.")
    context.job, context.patch = "verify", changes
    return context


def run_context(run: Run, settings: Mapping[str, Any], needs_more: bool = False) -> RepairContext:
    """Return the context to resume a run. With `needs_more`, it gets more attempts, unless a number is given."""
    task = _stored_task(run, settings)
    if (task.attempts or 0) < len(run.attempts):
        raise InputError(f"The run has made {len(run.attempts)} attempts already. Give a larger --attempts.")
    if needs_more and settings.get("attempts") is None:
        task = task.model_copy(update={"attempts": max(task.attempts or 0, len(run.attempts) + SOLVE_ATTEMPTS)})
    task, workspace = open_workspace(task, time.monotonic() + task.seconds)
    return _with_earlier_patch(task, TaskOrigin(run.header.origin), workspace, run.header.earlier)


def follow_up_context(run: Run, settings: Mapping[str, Any], request: str) -> RepairContext:
    """Return the context of a new run that builds on this run's patch."""
    if not request.strip():
        raise InputError("The follow-up request is empty. Say what else the patch should do.")
    task = _stored_task(run, settings)
    task, workspace = open_workspace(task, time.monotonic() + task.seconds)
    earlier = follow_up.last_patch(run, workspace)
    prompt = follow_up.prompt(request, task.prompt, earlier)
    context = _with_earlier_patch(
        task.model_copy(update={"prompt": prompt}), TaskOrigin(run.header.origin), workspace, earlier
    )
    context.job = "report"
    return context


def _with_earlier_patch(
    task: Task, origin: TaskOrigin, workspace: Workspace, earlier: EarlierPatch | None
) -> RepairContext:
    context = RepairContext(task, origin, workspace=follow_up.with_patch(workspace, earlier))
    context.earlier = earlier
    return context


def _stored_task(run: Run, settings: Mapping[str, Any]) -> Task:
    if run.header.job == "verify":
        raise InputError(f"{run.folder} is a `verify` run, so it has no search to resume.")
    given = {key: value for key, value in settings.items() if value is not None}
    if unchangeable := sorted(given.keys() - set(_CHANGEABLE)):
        raise InputError(
            f"A resumed run keeps its `{unchangeable[0]}`. Only these may change: {', '.join(_CHANGEABLE)}."
        )
    if run.header.task.server and run.replies:
        given.setdefault("model", run.header.model)  # the server may list others by now
    task = TaskOrigin("options").validate(run.header.task.model_dump() | given)
    if not task.repo.is_dir():
        raise InputError(f"The run's repository, {task.repo}, no longer exists.")
    return task
