"""The repository as it was when the run began, and the changes kept so far. Never writes to the user's tree."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from fleet_agent.code.snapshot import snapshot
from fleet_agent.core.source import Source
from fleet_agent.sandbox.protocol import File

Changes = Mapping[str, bytes]

_PROTECTED = re.compile(
    r"(^|/)(tests?|__tests__|\.git|\.github|\.ci)/"
    r"|(^|/)(test_[^/]*|[^/]*_test\.\w+|[^/]*\.(test|spec)\.\w+|tests?\.py|conftest\.py)$"
    r"|(^|/)(pyproject\.toml|\.?pytest\.(ini|toml)|tox\.ini|setup\.(cfg|py)|noxfile\.py|package\.json|Makefile)$"
    r"|(^|/)((site|user)customize\.py|[^/]*\.pth|\.gitattributes|\.gitignore)$"
)
_NOT_SOURCE = re.compile(r"(^|/)(docs?|examples?|build|dist|benchmarks?|testing|fixtures|site-packages)/")


class Workspace:
    def __init__(self, repo: Path) -> None:
        self.repo = repo
        self.files: dict[str, File]
        self.files, self.notes = snapshot(repo)
        self.kept: dict[str, bytes] = {}
        self._guarded: set[str] = set()
        self._sources: dict[str, Source] = {}

    def original(self, path: str) -> bytes | None:
        return self.files[path].content if path in self.files else None

    def source(self, path: str) -> Source:
        """The file with the kept changes. One that does not exist is empty."""
        content = self.kept.get(path, self.original(path) or b"")
        if path not in self._sources or self._sources[path].content != content:
            self._sources[path] = Source(path, content)
        return self._sources[path]

    def protect(self, paths: Iterable[str]) -> None:
        self._guarded.update(paths)

    def is_protected(self, path: str) -> bool:
        """Tests, conftest and configuration. A patch never changes these, and nor may the code it runs."""
        return path in self._guarded or bool(_PROTECTED.search(path))

    def is_editable(self, path: str) -> bool:
        return path in self.files and stat.S_ISREG(self.files[path].mode) and not self.is_protected(path)

    def inside(self, path: str) -> str | None:
        """`path` relative to the repository with links followed, or None if it leads outside."""
        full = Path(os.path.realpath(self.repo / os.path.expanduser(path)))
        return full.relative_to(self.repo).as_posix() if full.is_relative_to(self.repo) else None

    def import_roots(self, known: Iterable[str]) -> list[str]:
        """Folders to import the project from: its root, `src`, and any other that holds a top-level package."""
        roots = {".", *known, *(["src"] if any(path.startswith("src/") for path in self.files) else [])}
        for path in map(PurePosixPath, self.files):
            if path.name == "__init__.py" and len(path.parts) > 2 and path.parts[-3] in ("src", "lib", "python"):
                above = path.parent.parent
                if (
                    f"{above}/__init__.py" not in self.files
                    and not _NOT_SOURCE.search(str(path))
                    and not self.is_protected(str(path))
                ):
                    roots.add(str(above))
        if "src/__init__.py" in self.files:
            roots.discard("src")
        return sorted(roots, key=lambda root: (root == ".", root))

    def modules(self, roots: Iterable[str], extra: Iterable[str] = ()) -> dict[str, str]:
        """Dotted module name -> path, for the Python files under `roots`."""
        found: dict[str, str] = {}
        for root in roots:
            prefix = "" if root == "." else root + "/"
            for path in (*self.files, *extra):
                if path.startswith(prefix) and path.endswith(".py"):
                    found.setdefault(path[len(prefix) : -3].removesuffix("/__init__").replace("/", "."), path)
        return found
