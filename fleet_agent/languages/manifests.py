"""Read the dependencies in a manifest, such as pyproject.toml or package.json."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

_NAME = r"[\w@][\w@/.-]*"
_DEPENDENCY_TABLES = re.compile(
    r"/(project/(optional-)?dependencies|dependency-groups|tool/poetry/(group/[^/]+/|dev-)?dependencies"
    r"|(dev|peer|optional)Dependencies|(workspace/|target/.+/)?(dev-|build-)?dependencies)"
)
_GO_REQUIREMENT = re.compile(r"(?:require )?(\S+\.\S+) (v\S+)( // indirect)?")


@dataclass(frozen=True)
class Dependency:
    name: str
    entry: str  # includes the table that lists it, and its version


Parsed = tuple[set[Dependency], object]  # the dependencies, and everything else in the file


@dataclass(frozen=True)
class Manifest:
    file_name: str  # a pattern for the end of its path
    read: Callable[[str], Parsed]
    probe: str  # a command that succeeds, in the manifest's folder, if `{name}` is installed
    install: str  # the command to suggest to the user
    locks: dict[str, str]  # each lock file's name, and the command that replaces `install` where it is used


def _from_tables(data: Any, key_path: str = "") -> Parsed:
    if _DEPENDENCY_TABLES.fullmatch(key_path) and isinstance(data, dict | list):
        return _entries(data, key_path), {}
    if not isinstance(data, dict):
        return set(), data
    parts = {key: _from_tables(value, f"{key_path}/{key}") for key, value in data.items()}
    listed = {dependency for found, _ in parts.values() for dependency in found}
    return listed, {key: rest for key, (_, rest) in parts.items() if rest != {}}


def _entries(data: dict[str, Any] | list[Any], key_path: str) -> set[Dependency]:
    if isinstance(data, list):
        return {Dependency(_name_in(str(entry)), f"{key_path} {entry}") for entry in data}
    groups = [_entries(value, f"{key_path}/{key}") for key, value in data.items() if isinstance(value, list)]
    named = {Dependency(key, f"{key_path} {key} {value}") for key, value in data.items() if not isinstance(value, list)}
    return named.union(*groups)


def _from_requirements(text: str) -> Parsed:
    lines = [line for line in (line.partition("#")[0].strip() for line in text.split("\n")) if line]
    listed = {Dependency(_name_in(line), line) for line in lines if line[0].isalnum()}
    return listed, [line for line in lines if not line[0].isalnum()]


def _from_go_mod(text: str) -> Parsed:
    listed, rest, block = set(), [], ""
    for line in filter(None, map(str.strip, text.split("\n"))):
        found = _GO_REQUIREMENT.fullmatch(line)
        if line.endswith(("(", ")")):
            block = line.rstrip("() ")
        elif found and (block == "require" or line.startswith("require ")):
            listed.add(Dependency(found[1], f"{found[1]} {found[2]}"))
        else:
            rest.append((block, line))
    return listed, rest


def _from_toml(text: str) -> Parsed:
    return _from_tables(tomllib.loads(text))


def _name_in(requirement: str) -> str:
    return "".join(re.findall(r"^[\w.-]+", requirement))


_PYTHON_PROBE = "python -c 'import importlib.metadata as m; m.distribution(\"{name}\")'"
_MANIFESTS = (
    Manifest(
        r"pyproject\.toml",
        _from_toml,
        _PYTHON_PROBE,
        "pip install {name}",
        {"uv.lock": "uv add {name}", "poetry.lock": "poetry add {name}", "pdm.lock": "pdm add {name}"},
    ),
    Manifest(
        r"([^/]*requirements[^/]*|requirements/[^/]+)\.(txt|in)",
        _from_requirements,
        _PYTHON_PROBE,
        "pip install {name}",
        {},
    ),
    Manifest(
        r"package\.json",
        lambda text: _from_tables(json.loads(text)),
        'until [ -e "node_modules/{name}" ]; do [ "$PWD" != / ] && cd .. || exit 1; done',
        "npm install {name}",
        {
            "pnpm-lock.yaml": "pnpm add {name}",
            "yarn.lock": "yarn add {name}",
            "package-lock.json": "npm install {name}",
        },
    ),
    Manifest(
        r"Cargo\.toml", _from_toml, "cargo tree --offline", "cargo add {name}", {"Cargo.lock": "cargo add {name}"}
    ),
    Manifest(
        r"go\.mod", _from_go_mod, "GOPROXY=off go mod download {name}", "go get {name}", {"go.sum": "go get {name}"}
    ),
)


def manifest_of(path: str) -> Manifest | None:
    return next((manifest for manifest in _MANIFESTS if re.search(rf"(^|/){manifest.file_name}$", path)), None)


def added_dependencies(path: str, old: str, new: str) -> list[str]:
    """Return the dependencies that `new` adds, or [] if it changes anything else or is not a manifest."""
    manifest = manifest_of(path)
    if not manifest:
        return []
    try:
        before, settings = manifest.read(old)
        after, new_settings = manifest.read(new)
    except ValueError:
        return []
    added = after - before
    are_plain = all(
        re.fullmatch(_NAME, found.name) and not re.search(r"://|git@|github:", found.entry) for found in added
    )
    if settings != new_settings or before - after or not are_plain:
        return []
    return sorted({found.name for found in added})


def lock_file(path: str, files: Collection[str]) -> str:
    """Return the path of the manifest's lock file, or "". In a workspace it is in a parent folder."""
    manifest, parts = manifest_of(path), path.split("/")
    names = manifest.locks if manifest else ()
    candidates = ("/".join([*parts[:depth], name]) for depth in reversed(range(len(parts))) for name in names)
    return next((key_path for key_path in candidates if key_path in files), "")


def install_command(path: str, names: list[str], files: Collection[str]) -> str:
    manifest, folder = manifest_of(path), posixpath.dirname(path)
    assert manifest is not None
    command = manifest.locks.get(posixpath.basename(lock_file(path, files)), manifest.install)
    return (f"cd {folder} && " if folder else "") + command.format(name=" ".join(names))
