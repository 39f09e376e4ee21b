"""Read the dependencies that a project declares for its tests, and choose the installer."""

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
# A change to one of these can change the result of an install.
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
    member_files: tuple[tuple[str, str], ...]  # for pip: (folder, path) of members' requirements files
    installable: bool
    extras: tuple[str, ...]  # for pip: those of the project itself
    python: str  # a range of versions
    names: frozenset[str]  # every word that might name a dependency
    version: str = "9999"  # for builds that read it from git. The default satisfies any lower bound


def read_requirements(files: Mapping[str, File], pyproject: dict[str, Any]) -> Requirements:
    try:
        return _read(files, PyProject(PurePosixPath(), pyproject))
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"pyproject.toml: the project's name, dependencies or groups have the wrong type ({error})."
        ) from error


def build_inputs(files: Mapping[str, File]) -> list[str]:
    return sorted(filter(_BUILD_INPUT.search, files))


def _read(files: Mapping[str, File], root: PyProject) -> Requirements:
    lock = next((path for path in _LOCKS if path in files), "")
    installer = _LOCKS[lock] if lock else _installer(root)
    inner = inner_projects(files)
    projects = [root, *([] if installer == "poetry" else workspace_members(root, inner))]
    requirements: tuple[str, ...] = ()
    members: tuple[str, ...] = ()
    if installer in ("pip", "pylock"):
        requirements, members, projects = _split_local_and_public(projects, inner)
    selection = _selection(installer, projects, _read_toml(files, lock) if installer == "pylock" else {})
    txt_files = [str(p.folder / path) for p in projects for path in requirements_files(files, p.folder).every]
    member_files = [
        (str(p.folder), path) for p in projects[1:] for path in _files_to_install(files, p, installer, lock)
    ]
    member_paths = {f"{folder}/{path}" for folder, path in member_files}
    pyprojects = [str(project.folder / "pyproject.toml") for project in projects]
    manifests = ["setup.py", "setup.cfg", *txt_files, *pyprojects]
    words = " ".join(_read_text(files, path) for path in manifests)
    has_setup = "setup.py" in files or "[metadata]" in _read_text(files, "setup.cfg")
    return Requirements(
        installer,
        _installer_versions(installer, root, files),
        lock,
        selection,
        requirements,
        members,
        files=tuple(path for path in _files_to_install(files, root, installer, lock) if path not in member_paths),
        member_files=tuple(member_files),
        installable=bool(root.project or root.tool("poetry")) or has_setup,
        extras=tuple(for_tests(root.extras)) if root.project or root.tool("poetry") else TEST_NAMES,
        python=_python_range(files, installer, lock, projects, selection),
        names=frozenset(re.findall(r"\w+", words.lower().replace("-", "_"))),
    )


def _installer(root: PyProject) -> Installer:
    """Choose the installer for a project without a lock file, from its [tool] tables."""
    uv = root.tool("uv")
    if uv.keys() - {"pip"} and uv.get("managed", True) and (root.project or "workspace" in uv):
        return "uv"
    return "poetry" if "poetry" in root.tables.get("tool", {}) else "pip"


def _installer_versions(installer: Installer, root: PyProject, files: Mapping[str, File]) -> str:
    if installer == "poetry":
        return version_ranges.from_poetry(root.tool("poetry").get("requires-poetry", ""))
    settings = _read_toml(files, "uv.toml") if "uv.toml" in files else root.tool("uv")
    return re.sub(r"^(?=\d)", "==", settings.get("required-version", "").strip())


def _selection(installer: Installer, projects: Sequence[PyProject], pylock: Mapping[str, Any]) -> Selection:
    if installer == "uv":
        return select(projects)
    if installer == "poetry":  # it installs every group but those that its own table makes optional
        root = projects[0]
        return Selection(tuple(for_tests(root.extras)), tuple(for_tests(root.tool("poetry").get("group", {}))))
    return Selection(tuple(for_tests(pylock.get("extras", ()))), tuple(for_tests(pylock.get("dependency-groups", ()))))


def _files_to_install(files: Mapping[str, File], project: PyProject, installer: Installer, lock: str) -> list[str]:
    """Return the requirements files to install. With a lock, skip those that only repeat pyproject.toml."""
    found, poetry = requirements_files(files, project.folder), project.tool("poetry")
    base = [] if project.folder.parts or installer == "pylock" else found.base
    if installer == "pip":
        return [*base, *found.test, *found.dev]
    has_base = project.project.get("dependencies") or poetry.get("dependencies", {}).keys() - {"python"}
    group_names = [*project.extras, *project.groups, *poetry.get("group", {}), *lock.split(".")[1:-1]]
    if poetry.get("dev-dependencies"):
        group_names.append("dev")
    locked_groups = {canonicalize_name(name) for name in for_tests(group_names)} if lock else set()
    paths = [] if has_base else list(base)
    if locked_groups <= {"dev"}:
        paths += found.test
    if not locked_groups:
        paths += found.dev
    return paths


def _python_range(
    files: Mapping[str, File], installer: Installer, lock: str, projects: Sequence[PyProject], selection: Selection
) -> str:
    """Return the Python versions that satisfy every declared range. The installer refuses any other."""
    pinned = re.match(r"\s*(3\.\d+)", _read_text(files, ".python-version"))
    locked = re.search(r'^requires-python = "(.*)"', _read_text(files, lock), re.M)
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


def _split_local_and_public(
    workspace: Sequence[PyProject], inner: Sequence[PyProject]
) -> tuple[tuple[str, ...], tuple[str, ...], list[PyProject]]:
    """Return the requirements from an index, those from local folders, and the local projects needed.

    A project in the repository is never fetched from an index, where someone else may own that name.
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
        with suppress(InvalidRequirement):  # pip reports this if an image is built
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


def _read_text(files: Mapping[str, File], path: str) -> str:
    return files[path].content.decode("utf-8-sig", errors="replace") if path in files else ""


def _read_toml(files: Mapping[str, File], path: str) -> dict[str, Any]:
    """Return the file's tables, or {} if it does not parse. The installer reports that if an image is built."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(_read_text(files, path))
    return {}
