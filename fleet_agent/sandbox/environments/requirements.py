"""What a project declares that its tests need, and which installer reads it."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fleet_agent.core.files import File
from fleet_agent.errors import InputError
from fleet_agent.sandbox.environments import version_ranges
from fleet_agent.sandbox.environments.pyproject import TEST_NAMES, PyProject, for_tests, inner_projects
from fleet_agent.sandbox.environments.requirements_files import requirements_files
from fleet_agent.sandbox.environments.uv_workspace import Selection, default_groups, select, workspace_members

Installer = Literal["uv", "poetry", "pylock", "pip"]
_PYLOCKS = (*(f"pylock.{name}.toml" for name in (*TEST_NAMES, "dev")), "pylock.toml")
_LOCKS: dict[str, Installer] = {"uv.lock": "uv", "poetry.lock": "poetry", **dict.fromkeys(_PYLOCKS, "pylock")}
_NOT_A_MEMBER = re.compile(r"(^|/)(tests?|docs?|examples?|fixtures)(/|$)")
# A change to one of these can change what an install leaves behind.
_BUILD_INPUT = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|Cargo\.(toml|lock)|package(-lock)?\.json)$"
    r"|(^|/)(pylock(\.\w+)?|uv|poetry)\.toml$"
    r"|(requirements|constraints).*\.(txt|in)$|\.(c|cc|cpp|h|hpp|pyx|pxd|rs|lock|whl)$"
)


@dataclass(frozen=True)
class Requirements:
    installer: Installer
    installer_versions: str  # the range of uv or Poetry that the project allows
    lock: str  # its path, or empty
    selection: Selection  # of the installer's own extras and groups
    requirements: tuple[str, ...]  # for pip: the lists in pyproject.toml, as they are written
    members: tuple[str, ...]  # for pip: the repository's other projects that are needed, as FOLDER[EXTRAS]
    files: tuple[str, ...]  # for pip: requirements files
    member_files: tuple[tuple[str, str], ...]  # and those for members' tests: the member's folder, and the path in it
    installable: bool
    extras: tuple[str, ...]  # for pip: those of the project itself
    python: str  # a range of versions
    names: frozenset[str]  # every word that might name a dependency
    version: str = "9999"  # for a build that would ask git. Where no tag says, one that any lower bound admits


def read_requirements(files: Mapping[str, File], pyproject: dict[str, Any]) -> Requirements:
    try:
        return _declared(files, PyProject(PurePosixPath(), pyproject))
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"pyproject.toml: the project's name, dependencies or groups are not of the types that pip takes ({error})."
        ) from error


def build_inputs(files: Mapping[str, File]) -> list[str]:
    return sorted(filter(_BUILD_INPUT.search, files))


def _declared(files: Mapping[str, File], root: PyProject) -> Requirements:
    lock = next((path for path in _LOCKS if path in files), "")
    installer = _LOCKS[lock] if lock else _installer(root)
    inner = inner_projects(files)
    projects = [root, *([] if installer == "poetry" else workspace_members(root, inner))]
    requirements: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    if installer in ("pip", "pylock"):
        requirements, members, projects = _split(projects, inner)
    selection = _selection(installer, projects, _toml(files, lock) if installer == "pylock" else {})
    lists = [str(p.folder / path) for p in projects for path in requirements_files(files, p.folder).every]
    member_files = [(str(p.folder), path) for p in projects[1:] for path in _files(files, p, installer, lock)]
    theirs = {f"{folder}/{path}" for folder, path in member_files}
    manifests = ["setup.py", "setup.cfg", *lists, *(str(project.folder / "pyproject.toml") for project in projects)]
    words = " ".join(_text(files, path) for path in manifests)
    has_setup = "setup.py" in files or "[metadata]" in _text(files, "setup.cfg")
    return Requirements(
        installer,
        _installer_versions(installer, root, files),
        lock,
        selection,
        requirements,
        members,
        files=tuple(path for path in _files(files, root, installer, lock) if path not in theirs),
        member_files=tuple(member_files),
        installable=bool(root.project or root.tool("poetry")) or has_setup,
        extras=tuple(for_tests(root.extras)) if root.project or root.tool("poetry") else TEST_NAMES,
        python=_python(files, installer, lock, projects, selection),
        names=frozenset(re.findall(r"\w+", words.lower().replace("-", "_"))),
    )


def _installer(root: PyProject) -> Installer:
    """Return the installer of a project without a lock file, by the tool whose table it has."""
    uv = root.tool("uv")
    if uv.keys() - {"pip"} and uv.get("managed", True) and (root.project or "workspace" in uv):
        return "uv"
    return "poetry" if "poetry" in root.tables.get("tool", {}) else "pip"


def _installer_versions(installer: Installer, root: PyProject, files: Mapping[str, File]) -> str:
    if installer == "poetry":
        return version_ranges.from_poetry(root.tool("poetry").get("requires-poetry", ""))
    settings = _toml(files, "uv.toml") if "uv.toml" in files else root.tool("uv")
    return re.sub(r"^(?=\d)", "==", settings.get("required-version", "").strip())


def _selection(installer: Installer, projects: Sequence[PyProject], pylock: Mapping[str, Any]) -> Selection:
    if installer == "uv":
        return select(projects)
    if installer == "poetry":  # it installs every group but those that its own table makes optional
        root = projects[0]
        return Selection(tuple(for_tests(root.extras)), tuple(for_tests(root.tool("poetry").get("group", {}))))
    return Selection(tuple(for_tests(pylock.get("extras", ()))), tuple(for_tests(pylock.get("dependency-groups", ()))))


def _files(files: Mapping[str, File], project: PyProject, installer: Installer, lock: str) -> list[str]:
    """Return the requirements files to install. Beside a lock, one that repeats pyproject.toml is a stale export."""
    found, poetry = requirements_files(files, project.folder), project.tool("poetry")
    base = [] if project.folder.parts or installer == "pylock" else found.base
    if installer == "pip":
        return [*base, *found.test, *found.dev]
    has_base = project.project.get("dependencies") or poetry.get("dependencies", {}).keys() - {"python"}
    sets = [*project.extras, *project.groups, *poetry.get("group", {}), *lock.split(".")[1:-1]]
    sets += ["dev"] if poetry.get("dev-dependencies") else []
    named = {canonicalize_name(name) for name in for_tests(sets)} if lock else set()
    return [*([] if has_base else base), *([] if named - {"dev"} else found.test), *([] if named else found.dev)]


def _python(
    files: Mapping[str, File], installer: Installer, lock: str, projects: Sequence[PyProject], selection: Selection
) -> str:
    """Return the Pythons that every range allows, since the installer refuses to run outside any of them."""
    pinned = re.match(r"\s*(3\.\d+)", _text(files, ".python-version"))
    locked = re.search(r'^requires-python = "(.*)"', _text(files, lock), re.M)
    ranges = [f"=={pinned[1]}.*" if pinned else "", locked[1] if locked else ""]
    for project in projects:
        standard = project.project.get("requires-python", "").strip()
        if installer == "poetry" or not standard:
            own = project.tool("poetry").get("dependencies", {}).get("python", "")
            ranges += map(version_ranges.from_poetry, (standard, own))
        else:
            ranges.append(standard)
        if installer == "uv":
            groups = project.with_included({*selection.groups, *default_groups(projects)} - {*selection.left_out})
            tables = project.tool("uv").get("dependency-groups", {}).items()
            ranges += [table.get("requires-python", "") for name, table in tables if canonicalize_name(name) in groups]
    return version_ranges.intersection(*ranges)


def _split(
    workspace: Sequence[PyProject], inner: Sequence[PyProject]
) -> tuple[tuple[str, ...], tuple[str, ...], list[PyProject]]:
    """Return what comes from an index, what comes from a folder, and all the repository's projects that are needed.

    A project of the repository is never asked of an index, which may have a stranger's of that name.
    """
    named = [project for project in inner if not _NOT_A_MEMBER.search(str(project.folder))]
    local = {project.name: project for project in (*named, *workspace)}
    wanted = [*workspace[0].test_requirements(), *(member.name for member in workspace[1:])]
    public, members, projects, seen = [], [], [workspace[0]], set()
    for item in wanted:  # the list grows during the loop
        if item in seen:
            continue
        seen.add(item)
        project = None
        with suppress(InvalidRequirement):  # pip says what is wrong with it, if an image is ever built
            requirement = Requirement(item)
            project = local.get(canonicalize_name(requirement.name))
        if project is None:
            public.append(item)
            continue
        extras = sorted(requirement.extras)
        wanted += project.requirements(extras)
        if project not in projects:
            projects.append(project)
            wanted += project.test_requirements()
        if project is not workspace[0]:
            members.append(f"./{project.folder}[{','.join(extras)}]" if extras else f"./{project.folder}")
    return tuple(public), tuple(dict.fromkeys(members)), projects


def _text(files: Mapping[str, File], path: str) -> str:
    return files[path].content.decode("utf-8-sig", errors="replace") if path in files else ""


def _toml(files: Mapping[str, File], path: str) -> dict[str, Any]:
    """Return nothing of a file that does not parse: its installer says why, if an image is ever built."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(_text(files, path))
    return {}
