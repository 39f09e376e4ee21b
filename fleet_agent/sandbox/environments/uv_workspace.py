"""The members of a uv workspace, and which of their extras and groups can be installed together."""

import posixpath
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from packaging.utils import canonicalize_name

from fleet_agent.sandbox.environments.pyproject import PyProject, for_tests

_Choice = tuple[str, str]  # "group" or "extra", and its name


class Selection(NamedTuple):
    extras: tuple[str, ...]
    groups: tuple[str, ...]
    left_out: tuple[str, ...] = ()  # groups that uv would install by default


def workspace_members(root: PyProject, inner: Sequence[PyProject]) -> list[PyProject]:
    workspace = root.tool("uv").get("workspace", {})
    return [
        project
        for project in inner
        if _matches(project.folder, workspace.get("members", ()))
        and not _matches(project.folder, workspace.get("exclude", ()))
        and project.tool("uv").get("managed", True)
    ]


def select(workspace: Sequence[PyProject]) -> Selection:
    """Select the extras and groups for tests. If `tool.uv.conflicts` forbids a pair, `dev` is dropped.

    The root comes first in `workspace`. uv applies each flag, and the root's default groups, to every member.
    """
    wanted = [("group", name) for project in workspace for name in for_tests(project.groups)]
    wanted += [("extra", name) for project in workspace for name in for_tests(project.extras)]
    wanted = sorted(dict.fromkeys(wanted), key=lambda choice: choice[1] == "dev")
    defaults = [("group", name) for name in default_groups(workspace)]
    taken: list[_Choice] = []
    for choice in (*wanted, *defaults):
        if not _conflict(workspace, [*taken, choice]):
            taken.append(choice)
    return Selection(
        extras=tuple(name for kind, name in wanted if kind == "extra" and (kind, name) in taken),
        groups=tuple(name for kind, name in wanted if kind == "group" and (kind, name) in taken),
        left_out=tuple(name for kind, name in defaults if (kind, name) not in taken),
    )


def default_groups(workspace: Sequence[PyProject]) -> list[str]:
    named = workspace[0].tool("uv").get("default-groups", ["dev"])
    defined = dict.fromkeys(name for project in workspace for name in project.groups)
    return [name for name in defined if named == "all" or name in [*map(canonicalize_name, named)]]


def _conflict(workspace: Sequence[PyProject], choices: Sequence[_Choice]) -> bool:
    groups = [name for kind, name in choices if kind == "group"]
    active = {(project.name, "group", name) for project in workspace for name in project.with_included(groups)}
    active |= {(project.name, *choice) for project in workspace for choice in choices if choice[0] == "extra"}
    for project in workspace:
        for conflict in project.tool("uv").get("conflicts", ()):
            named = {
                (canonicalize_name(entry.get("package", project.name)), kind, canonicalize_name(entry[kind]))
                for entry in conflict
                for kind in ("group", "extra")
                if kind in entry
            }
            if len(named & active) > 1:
                return True
    return False


def _matches(folder: PurePosixPath, globs: Iterable[str]) -> bool:
    """Return whether a glob matches the folder. `*` stays within one folder's name, and `**` does not."""
    return any(
        fnmatchcase(str(folder), glob.replace("**/", "*")) if "**" in glob else ("/" / folder).match(f"/{glob}")
        for glob in map(posixpath.normpath, globs)
    )
