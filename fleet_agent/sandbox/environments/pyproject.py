"""The extras and dependency groups of one pyproject.toml, by their normalised names."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from fleet_agent.core.files import File
from fleet_agent.errors import InputError

TEST_NAMES = ("test", "tests", "testing")


@dataclass(frozen=True, eq=False)
class PyProject:
    folder: PurePosixPath
    tables: Mapping[str, Any]

    @property
    def project(self) -> Mapping[str, Any]:
        return self.tables.get("project", {})

    @property
    def name(self) -> str:
        return canonicalize_name(self.project.get("name", ""))

    def tool(self, name: str) -> Mapping[str, Any]:
        return self.tables.get("tool", {}).get(name, {})

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """The extras by name. Poetry's own are empty here, because pip cannot read their requirements."""
        poetry: dict[str, list[str]] = {canonicalize_name(name): [] for name in self.tool("poetry").get("extras", {})}
        return poetry | {canonicalize_name(k): v for k, v in self.project.get("optional-dependencies", {}).items()}

    @cached_property
    def groups(self) -> dict[str, list[Any]]:
        """The dependency groups by name. uv's `dev-dependencies` count as part of `dev`."""
        groups: dict[str, list[Any]] = {}
        for name, items in self.tables.get("dependency-groups", {}).items():
            if canonicalize_name(name) in groups:
                raise self._error(f"the dependency group `{name}` appears twice, with different spellings. Merge them")
            groups[canonicalize_name(name)] = items
        if older := self.tool("uv").get("dev-dependencies"):
            groups["dev"] = [*groups.get("dev", ()), *older]
        return groups

    def with_included(self, names: Iterable[str]) -> list[str]:
        """Return the named groups that exist, and all the groups that they include."""
        found = [name for name in names if name in self.groups]
        for name in found:  # the list grows during the loop
            for other in (item["include-group"] for item in self.groups[name] if not isinstance(item, str)):
                if canonicalize_name(other) not in self.groups:
                    raise self._error(f"the dependency group `{name}` includes `{other}`, which is not defined")
                if canonicalize_name(other) not in found:
                    found.append(canonicalize_name(other))
        return found

    def requirements(self, extras: Iterable[str]) -> list[str]:
        optional = [item for name in extras for item in self.extras.get(canonicalize_name(name), ())]
        return [*self.project.get("dependencies", ()), *optional]

    def test_requirements(self) -> list[str]:
        grouped = [item for name in self.with_included(for_tests(self.groups)) for item in self.groups[name]]
        return [*self.requirements(for_tests(self.extras)), *(item for item in grouped if isinstance(item, str))]

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.folder / 'pyproject.toml'}: {cause}.")


def for_tests(names: Collection[str]) -> list[str]:
    """Return the extras or groups that have a test name, or else `dev`, in their original spelling."""
    tests = [name for name in names if canonicalize_name(name) in TEST_NAMES]
    return tests or [name for name in names if canonicalize_name(name) == "dev"]


def inner_projects(files: Mapping[str, File]) -> list[PyProject]:
    """Return the named projects in subfolders. Invalid files are skipped, since they may be test data."""
    found = []
    for path in sorted(path for path in files if path.endswith("/pyproject.toml")):
        with suppress(ValueError, TypeError, AttributeError):
            manifest = PyProject(PurePosixPath(path).parent, tomllib.loads(files[path].content.decode("utf-8-sig")))
            if manifest.name:
                found.append(manifest)
    return found
