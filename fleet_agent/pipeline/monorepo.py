"""Tasks that start in one member of a workspace. The whole workspace is copied, and the member's tests are run."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from fleet_agent.config.task import Task
from fleet_agent.repo.git import toplevel
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runners.cargo import is_workspace
from fleet_agent.runners.go import used_modules
from fleet_agent.runners.node_packages import PNPM_WORKSPACE, is_member, member_globs
from fleet_agent.runners.registry import detected_command

# How each manifest names a dependency in a folder outside its own.
_PATH_DEPENDENCY = {
    "package.json": rb'"(?:file|link|portal):(\.\.[^"]*)"',
    "go.mod": rb'=>\s*"?(\.\.[^\s"]*)',
    "Cargo.toml": rb"""\bpath\s*=\s*["'](\.\.[^"']*)""",
}
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py")


def open_workspace(task: Task, deadline: float) -> tuple[Task, Workspace]:
    """Copy the files that the task needs. Return the task, with its test command and paths for that copy."""
    workspace = Workspace(task.repo, task.sandbox.include, deadline)
    files, arguments = workspace.baseline.originals, task.tests or []
    command = task.command if task.tests is None else detected_command(files, arguments)
    is_for_pytest = command == "" and any(path.endswith(".py") for path in files)
    root = workspace_root(task.repo) if task.has_tests and not is_for_pytest else task.repo
    if root != task.repo:
        member = task.repo.relative_to(root).as_posix()
        task = _relative_to_root(root, member, task)
        workspace = Workspace(root, task.sandbox.include, deadline)
        if command:
            command = f"cd {shlex.quote(member)} && {command}"
        else:  # the root's runner has the tests of all the members
            command = detected_command(workspace.baseline.originals, _arguments_from(root, member, arguments))
    if command:
        task = task.model_copy(update={"tests": None, "command": command})
    return task, workspace


def workspace_root(folder: Path) -> Path:
    """Return the smallest folder that contains this one, its workspace, and the folders that it depends on.

    A dependency is followed only inside the git work tree.
    """
    if any((folder / name).is_file() for name in _PYTHON_MANIFESTS):  # its environment is found from its own folder
        return folder
    top = toplevel(folder)
    needed = [folder]
    for current in needed:
        owners = [parent for parent in current.parents if _is_within(parent, top) and _is_workspace_of(parent, current)]
        dependencies = [path for path in _outside_dependencies(current) if top and path.is_relative_to(top)]
        needed += [path for path in (*owners[:1], *dependencies) if path not in needed]
    return Path(os.path.commonpath(needed))


def _is_within(folder: Path, top: Path | None) -> bool:
    return top is None or folder.is_relative_to(top)


def _is_workspace_of(parent: Path, folder: Path) -> bool:
    member = folder.relative_to(parent).as_posix()
    if (folder / "package.json").is_file():
        manifests = {name: content for name in ("package.json", PNPM_WORKSPACE) if (content := _read(parent / name))}
        if is_member(member, member_globs(manifests)):
            return True
    if (folder / "Cargo.toml").is_file() and not is_workspace(_read(folder / "Cargo.toml")):
        return is_workspace(_read(parent / "Cargo.toml"))
    return member in used_modules(_read(parent / "go.work"))


def _outside_dependencies(folder: Path) -> Iterator[Path]:
    for manifest, pattern in _PATH_DEPENDENCY.items():
        for path in re.findall(pattern, _read(folder / manifest)):
            yield Path(os.path.normpath(folder / os.fsdecode(path)))


def _read(path: Path) -> bytes:
    return path.read_bytes() if os.path.isfile(path) and os.access(path, os.R_OK) else b""


def _relative_to_root(root: Path, member: str, task: Task) -> Task:
    def from_root(paths: list[str]) -> list[str]:
        return [os.path.normpath(os.path.join(member, os.path.expanduser(path))) for path in paths]

    sandbox = task.sandbox.model_copy(update={"include": from_root(task.sandbox.include)})
    update = {"repo": root, "files": from_root(task.files), "context": from_root(task.context), "sandbox": sandbox}
    return task.model_copy(update=update)


def _arguments_from(root: Path, member: str, arguments: list[str]) -> list[str]:
    """Return arguments that select the same tests from the root: the given paths, or else the whole member."""
    from_root = [f"{member}/{word}" if os.path.exists(root / member / word) else word for word in arguments]
    return from_root if from_root != arguments else [f"{member}/", *arguments]
