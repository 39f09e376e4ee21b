"""Everything that a search needs except the model: the workspace, what may change, and the sandboxes."""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from fleet_agent.agent.context.visible import Hidden, Visible
from fleet_agent.config.settings import read_pyproject
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.diagnosis.locate import Locator
from fleet_agent.diagnosis.site import PromptContext, Scope, matches
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.languages.python.spans import new_function, spans_of
from fleet_agent.languages.registry import language_of
from fleet_agent.pipeline.monorepo import open_workspace
from fleet_agent.repo import git_log
from fleet_agent.repo.workspace import Workspace
from fleet_agent.runners.new_tests import also_running
from fleet_agent.runs.records import EarlierPatch, JobKind
from fleet_agent.sandbox import variables
from fleet_agent.sandbox.choice import has_overlay, sandboxes
from fleet_agent.sandbox.environments.interpreter import find_interpreter
from fleet_agent.sandbox.environments.requirements import read_requirements
from fleet_agent.sandbox.pool import pool_size
from fleet_agent.sandbox.protocol import Project, SandboxMaker

_CONFLICT = re.compile(rb"^<{7}( .*)?\r?\n(?s:.*?)^={7}\r?\n(?s:.*?)^>{7}( |\r?$)", re.M)
_CHECKED_SUFFIXES = (".py", ".json", ".toml", ".yaml", ".yml", ".ini", ".cfg")


class RepairContext:
    """A task that has been checked against its repository. Creating one starts no sandbox or model."""

    def __init__(
        self,
        task: Task,
        origin: TaskOrigin,
        find_base: Callable[[], str | None] = lambda: None,
        workspace: Workspace | None = None,
    ) -> None:
        """`find_base` gives the last good commit where the task does not. It is called only if a test fails."""
        self.began = time.monotonic()
        deadline = self.began + task.seconds
        if workspace is None:
            task, workspace = open_workspace(task, deadline)
        self.workspace = workspace
        self.task, self.origin, self._find_base = task, origin, find_base
        self.job: JobKind = "search"
        self.patch: Changes = {}  # for `verify`
        self.earlier: EarlierPatch | None = None  # for a follow-up
        self.scope = _resolve_scope(task, origin, workspace)
        _check_conflicts(workspace, self.scope)
        shown = [_existing_file(workspace, origin, ("context", n), path) for n, path in enumerate(task.context)]
        workspace.protect(shown)
        for index, (path, _) in enumerate(self.scope.entries):
            if workspace.is_protected(path):
                cause = f"{path} is a test, configuration or `context`, and a patch may not change those"
                raise origin.error(("files", index), cause)
        if not task.has_tests and not task.prompt.strip():
            raise origin.error((), "a task without `tests` or `command` needs a `prompt`")
        for key, arguments in (("tests", task.tests or []), ("holdout", task.holdout)):
            _check_test_paths(workspace, origin, key, arguments)
        if task.base:
            git_log.check_base(task.repo, task.base)
        self._variables = variables.requested(task.sandbox.env)
        known = _roots_on_pythonpath(task.repo)
        self._aliases: dict[str, str] = {}
        self.installed: object = None  # changes when the project's environment does
        with suppress(EnvironmentFault):  # if that environment is needed, the sandbox reports it
            python = find_interpreter(task.repo)
            self.installed = python.stamp
            known += python.roots_in(task.repo)
            self._aliases = python.aliases_in(task.repo)
        roots = workspace.import_roots(known)
        self._late_roots = [root for root in roots if root not in (*known, ".") and workspace.would_shadow(root)]
        self._roots = [root for root in roots if root not in self._late_roots]
        self.modules = self._modules([*self._roots, *self._late_roots])
        self.needs = read_requirements(workspace.files, read_pyproject(task.repo))
        if self.needs.installable and (version := git_log.tagged_version(task.repo)):
            self.needs = replace(self.needs, version=version)
        prompt = PromptContext(task.prompt, context=tuple(map(workspace.baseline.source, shown)))
        self.locator = Locator(workspace, self.scope, prompt, self.modules, has_coverage=not task.command)

    def with_files(self, changes: Changes, also_run: Sequence[str] = ()) -> "RepairContext":
        """Return the context with the changes applied. The tests in `also_run` are added to those selected."""
        task, workspace = self.task, self.workspace.with_files(changes)
        paths = [argument.partition("::")[0] for argument in task.tests or ()]
        if any(path and (workspace.repo / path).exists() for path in paths):
            task = task.model_copy(update={"tests": [*(task.tests or ()), *also_run]})
        if task.command:
            command = also_running(task.command, workspace.baseline.originals, also_run)
            task = task.model_copy(update={"command": command})
        other = RepairContext(task, self.origin, self._find_base, workspace)
        other.job, other.patch, other.earlier, other.began = self.job, self.patch, self.earlier, self.began
        return other

    @cached_property
    def project(self) -> Project:
        workspace = self.workspace
        modules = self._modules(self._roots)
        tops = {name.partition(".")[0] for name, path in modules.items() if workspace.is_editable(path)}
        folder = workspace.store.folder
        return Project(
            workspace.files,
            tuple(self._roots),
            tuple(sorted(tops - sys.stdlib_module_names)),
            int(self.task.sandbox.memory),
            tuple(self._late_roots),
            folder,
            workspace.extra_files(),
            variables.harmless(workspace.repo),
            self._variables,
            workspace.secret_values,
            _top_name(workspace.repo, folder),
            self._aliases,
            store=workspace.store,
        )

    def visible(self, baseline: Baseline, held_out: Sequence[str] = ()) -> Visible:
        """Return the view of the files that a model may see."""
        values = [*self._variables.values(), *self.workspace.secret_values]
        return Visible(baseline, self.workspace, Hidden(held_out, values))

    @property
    def stored_task(self) -> Task:
        """The task with secrets removed. A traceback in the prompt may contain one."""
        prompt = self.visible(self.workspace.baseline).mask(self.task.prompt)
        return self.task.without_values().model_copy(update={"prompt": prompt})

    @property
    def shares_service(self) -> bool:
        """Whether tests that ran in parallel could disturb each other through a service."""
        return bool(self.task.sandbox.ports or self.task.sandbox.network)

    @property
    def pool_size(self) -> int:
        return 1 if self.shares_service else pool_size(self.workspace.size, partial(has_overlay, self.task))

    def sandboxes(self, say: Callable[[str], None], deadline: float = math.inf) -> SandboxMaker:
        return sandboxes(self.task, self.project, self.needs, say, deadline)

    def base(self) -> str | None:
        return self.task.base or self._find_base()

    def _modules(self, roots: list[str]) -> dict[str, str]:
        return self.workspace.modules(roots, [path for path, _ in self.scope.entries], self._aliases)


def _top_name(repo: Path, folder: str) -> str:
    """Return the name for the copy's top folder, which is the user's own. A colon would split PYTHONPATH."""
    top = [repo, *repo.parents][len(Path(folder).parts)]
    return top.name.replace(":", "_") or "project"


def _roots_on_pythonpath(repo: Path) -> list[str]:
    paths = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    return [path.relative_to(repo).as_posix() for path in paths if path.is_relative_to(repo)]


def _check_conflicts(workspace: Workspace, scope: Scope) -> None:
    named, conflicts = {path for path, _ in scope.entries}, []
    for path in (path for path in workspace.files if path.endswith(_CHECKED_SUFFIXES) or path in named):
        content = workspace.files[path].content
        found = _CONFLICT.search(content) if b"<<<<<<<" in content else None
        if found and _is_unresolved(workspace, path):
            conflicts.append(f"{path}:{len(content[: found.start()].splitlines()) + 1}")
    if conflicts:
        raise InputError(
            f"There are conflict markers at {', '.join(conflicts[:10])}.\n"
            "Resolve the merge and run again: only you know which side to keep."
        )


def _is_unresolved(workspace: Workspace, path: str) -> bool:
    """Return False for conflict markers that are test data: in a Python string, or in a test's data file."""
    source = workspace.baseline.source(path)
    return source.tree is None and (source.is_python or "/" not in path or not workspace.is_protected(path))


def _resolve_scope(task: Task, origin: TaskOrigin, workspace: Workspace) -> Scope:
    entries = []
    for index, entry in enumerate(task.files):
        given, _, name = entry.partition("::")
        name, key_path = name.replace("::", "."), ("files", index)
        path = workspace.inside(given)
        if path is None:
            raise origin.error(key_path, f"{given} is outside the repository, {workspace.repo}")
        if name and not all(part.isidentifier() for part in name.split(".")):
            raise origin.error(key_path, f"`{name}` is not the name of a function")
        if (workspace.repo / path).is_dir():
            prefix = "" if path == "." else path + "/"
            paths = [p for p in workspace.files if p.startswith(prefix) and language_of(p).suffixes]
            paths = list(filter(workspace.is_editable, paths))
            if not paths:
                raise origin.error(key_path, f"the folder {given} has no source file that may change")
            _check_class_exists(workspace, origin, key_path, paths, name)
            entries += [(p, name) for p in paths]
            continue
        if (workspace.repo / path).exists():
            content = workspace.files[_existing_file(workspace, origin, key_path, given)].content
            if b"\0\0" in content:
                raise origin.error(key_path, f"{given} is not a text file")
        if any(path.startswith(other + "/") for other in workspace.files):
            raise origin.error(key_path, f"{given} cannot be created: part of its path is a file")
        _check_class_exists(workspace, origin, key_path, [path], name)
        entries.append((path, name))
    return Scope(tuple(entries), task.update_tests)


def _check_class_exists(
    workspace: Workspace, origin: TaskOrigin, key_path: tuple[str, int], paths: list[str], name: str
) -> None:
    """Raise if `name` is a method of a class that none of the files defines. The method itself may be new."""
    if "." not in name:
        return
    for source in map(workspace.baseline.source, paths):
        if source.tree is None or new_function(source, name) or any(matches(s.name, name) for s in spans_of(source)):
            return
    raise origin.error(key_path, f"{paths[0]} has no class `{name.rpartition('.')[0]}`")


def _existing_file(workspace: Workspace, origin: TaskOrigin, key_path: tuple[str, int], given: str) -> str:
    path = workspace.inside(given)
    if path is not None and path in workspace.files:
        return path
    if path is not None and (workspace.repo / path).is_file():
        raise origin.error(key_path, f"{given} is ignored by git or too large, so it is not in the copy")
    raise origin.error(key_path, f"{given} is not a file in {workspace.repo}")


def _check_test_paths(workspace: Workspace, origin: TaskOrigin, key: str, arguments: list[str]) -> None:
    for index, argument in enumerate(arguments):
        path = argument.partition("::")[0]
        is_option = argument.startswith("-") or (index and arguments[index - 1].startswith("-"))
        exists = path in workspace.files or (workspace.repo / path).exists()
        if not is_option and (workspace.inside(path) is None or not exists):
            raise origin.error((key, index), f"{path} is not a file or folder in {workspace.repo}")
