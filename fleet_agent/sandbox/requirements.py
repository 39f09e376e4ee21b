"""What a project declares that its tests need."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fleet_agent.errors import InputError
from fleet_agent.sandbox.protocol import File

_TEST_NAMES = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(r"([\w-]+/)?[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt")
# A change to one of these can change what an install leaves behind.
_BUILD_INPUT = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|CMakeLists\.txt|meson\.build|Cargo\.(toml|lock)|package(-lock)?\.json)$"
    r"|(requirements|constraints).*\.(txt|in)$|\.(c|cc|cpp|h|hpp|pyx|pxd|rs|lock)$"
)


@dataclass(frozen=True)
class Declared:
    requirements: tuple[str, ...]  # as pip takes them
    files: tuple[str, ...]  # requirements files
    installable: bool
    extras: tuple[str, ...]
    python: str  # a version specifier, or empty
    names: frozenset[str]  # every word that might name a dependency


def declared(files: Mapping[str, File], pyproject: dict[str, Any]) -> Declared:
    try:
        return _declared(files, pyproject)
    except (AttributeError, TypeError, KeyError) as error:
        raise InputError(
            f"pyproject.toml: the project's name, dependencies or groups are not of the types that pip takes ({error})."
        ) from error


def _declared(files: Mapping[str, File], pyproject: dict[str, Any]) -> Declared:
    def text(path: str) -> str:
        return files[path].content.decode(errors="replace") if path in files else ""

    project, poetry = pyproject.get("project", {}), pyproject.get("tool", {}).get("poetry", {})
    optional, groups = project.get("optional-dependencies", {}), pyproject.get("dependency-groups", {})
    wanted = [*project.get("dependencies", ())]
    wanted += [item for name in _for_tests(optional) for item in optional[name]]
    wanted += [item for name in _for_tests(groups) for item in _group(groups, name, ())]
    poetry_groups = {name: table.get("dependencies", {}) for name, table in poetry.get("group", {}).items()}
    poetry_groups.setdefault("dev", poetry.get("dev-dependencies", {}))
    wanted += [item for name in _for_tests(poetry_groups) for item in poetry_groups[name]]
    own = re.compile(rf"{re.escape(project.get('name', '/'))}\[", re.I)  # an extra that includes another

    lists = sorted(path for path in files if _REQUIREMENTS.fullmatch(path) and "doc" not in path)
    base = [path for path in lists if path in ("requirements.txt", "requirements/base.txt")]
    chosen = base + ([path for path in lists if "test" in path] or [path for path in lists if "dev" in path])
    installable = bool(project or poetry) or "setup.py" in files or "[metadata]" in text("setup.cfg")
    pinned = re.match(r"\s*(3\.\d+)", text(".python-version"))
    manifests = " ".join(map(text, ("pyproject.toml", "setup.py", "setup.cfg", *lists)))
    return Declared(
        requirements=tuple(item for item in wanted if not own.match(item)),
        files=tuple(chosen),
        installable=installable,
        extras=tuple(_for_tests(optional)) if project else _TEST_NAMES,
        python=f"=={pinned[1]}.*" if pinned else project.get("requires-python", "").strip(),
        names=frozenset(re.findall(r"\w+", manifests.lower().replace("-", "_"))),
    )


def build_inputs(files: Mapping[str, File]) -> list[str]:
    return sorted(filter(_BUILD_INPUT.search, files))


def _for_tests(sets: Mapping[str, Any]) -> list[str]:
    return [name for name in _TEST_NAMES if name in sets] or [name for name in ("dev",) if name in sets]


def _group(groups: Mapping[str, Any], name: str, outer: tuple[str, ...]) -> list[str]:
    items = [] if name in outer else groups.get(name, [])
    return [
        requirement
        for item in items
        for requirement in (
            [item] if isinstance(item, str) else _group(groups, item.get("include-group"), (*outer, name))
        )
    ]
