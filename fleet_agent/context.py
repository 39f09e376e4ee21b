"""From a task to all that a search needs but the model: the workspace, what may change, and sandboxes."""

import sys
from collections.abc import Callable
from contextlib import suppress

from fleet_agent.code.workspace import Workspace
from fleet_agent.errors import EnvironmentFault
from fleet_agent.evaluate.triage import SuiteResult
from fleet_agent.generators.llm.prompts import PromptContext
from fleet_agent.localize import failures
from fleet_agent.localize.locate import Locator, Scope
from fleet_agent.sandbox.choice import sandboxes
from fleet_agent.sandbox.interpreter import find_interpreter
from fleet_agent.sandbox.protocol import Project, Sandbox
from fleet_agent.sandbox.requirements import declared
from fleet_agent.settings import read_pyproject
from fleet_agent.task import Task
from fleet_agent.taskfile import Origin


class RepairContext:
    """Making one checks the task against the repository, and starts nothing."""

    def __init__(self, task: Task, origin: Origin) -> None:
        self.task, self.origin = task, origin
        self.workspace = workspace = Workspace(task.repo)
        self.scope = _scope(task, origin, workspace)
        context = [_existing(workspace, origin, ("context", n), path) for n, path in enumerate(task.context)]
        workspace.protect(context)
        for index, (path, _) in enumerate(self.scope.entries):
            if workspace.is_protected(path):
                cause = f"{path} is a test, configuration or `context`, and a patch may not change those"
                raise origin.error(("files", index), cause)
        if not self.scope.entries and (task.command or not task.has_tests):
            without = "With `command`" if task.command else "Without tests"
            raise origin.error(("command",), f"{without}, say what may change: set `files`, or pass --file")
        if not task.has_tests and not task.prompt.strip():
            raise origin.error((), "a task without `tests` or `command` needs a `prompt`")
        for key, arguments in (("tests", task.tests or []), ("holdout", task.holdout)):
            _check_test_paths(workspace, origin, key, arguments)
        known: list[str] = []
        with suppress(EnvironmentFault):  # if that environment is needed, the sandbox reports it
            known = find_interpreter(task.repo).roots_in(task.repo)
        self._roots = workspace.import_roots(known)
        self.modules = workspace.modules(self._roots, [path for path, _ in self.scope.entries])
        self.needs = declared(workspace.files, read_pyproject(task.repo))
        context = PromptContext(task.prompt, context=tuple(map(workspace.source, context)))
        self.locator = Locator(workspace, self.scope, context, self.modules)

    @property
    def project(self) -> Project:
        workspace = self.workspace
        tops = {name.partition(".")[0] for name, path in self.modules.items() if workspace.is_editable(path)}
        packages = tuple(sorted(tops - sys.stdlib_module_names))
        return Project(workspace.files, tuple(self._roots), packages, int(self.task.sandbox.memory))

    def sandboxes(self, say: Callable[[str], None]) -> Callable[[], Sandbox]:
        return sandboxes(self.task, self.project, self.needs, say)

    def check_dependencies(self, standing: SuiteResult) -> None:
        """A test that lacks a package is no bug to patch around."""
        for name, outcome in standing.failing.items():
            if lacking := failures.missing_dependency(outcome, self.modules, self.needs.names):
                raise EnvironmentFault(
                    f"{name or 'conftest.py'} needs {lacking}, which is not installed where the tests run.\n"
                    "Install it in the project's environment, declare it for Docker in pyproject.toml or "
                    "`sandbox.setup`, or leave that test out with pytest's --ignore."
                )


def _scope(task: Task, origin: Origin, workspace: Workspace) -> Scope:
    entries = []
    for index, entry in enumerate(task.files):
        given, _, name = entry.partition("::")
        name, place = name.replace("::", "."), ("files", index)
        path = workspace.inside(given)
        if path is None:
            raise origin.error(place, f"{given} is outside the repository, {workspace.repo}")
        if name and not all(part.isidentifier() for part in name.split(".")):
            raise origin.error(place, f"`{name}` is not the name of a function")
        if (workspace.repo / path).is_dir():
            prefix = "" if path == "." else path + "/"
            held = [p for p in workspace.files if p.startswith(prefix) and p.endswith(".py")]
            if not (held := list(filter(workspace.is_editable, held))):
                raise origin.error(place, f"the folder {given} holds no Python file that may change")
            entries += [(p, name) for p in held]
            continue
        if (workspace.repo / path).exists() and b"\0\0" in workspace.source(
            _existing(workspace, origin, place, given)
        ).content:
            raise origin.error(place, f"{given} is not a text file")
        if any(path.startswith(other + "/") for other in workspace.files):
            raise origin.error(place, f"{given} cannot be made: part of its path is a file")
        entries.append((path, name))
    return Scope(tuple(entries))


def _existing(workspace: Workspace, origin: Origin, place: tuple[str, int], given: str) -> str:
    path = workspace.inside(given)
    if path is None or path not in workspace.files:
        there = path is not None and (workspace.repo / path).is_file()
        cause = (
            "is ignored by git or too large, so it is not in the copy" if there else f"is no file in {workspace.repo}"
        )
        raise origin.error(place, f"{given} {cause}")
    return path


def _check_test_paths(workspace: Workspace, origin: Origin, key: str, arguments: list[str]) -> None:
    for index, argument in enumerate(arguments):
        path = argument.partition("::")[0]
        option = argument.startswith("-") or (index and arguments[index - 1].startswith("-"))
        if not option and (workspace.inside(path) is None or not (workspace.repo / path).exists()):
            raise origin.error((key, index), f"{path} is no file or folder in {workspace.repo}")
