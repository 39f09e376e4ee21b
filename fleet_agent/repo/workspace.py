"""A snapshot of the repository from the start of the run. It never writes to the user's tree."""

import copy
import math
import os
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.file_kinds import is_auxiliary
from fleet_agent.core.files import Contents, File, Store, WithMode, git_mode
from fleet_agent.core.source import Source, renamed_from
from fleet_agent.languages.python.imports import any_imports
from fleet_agent.languages.registry import is_test_or_settings
from fleet_agent.repo.extra_files import copy_extra_files, pytest_rootdir
from fleet_agent.repo.git import access_error, toplevel
from fleet_agent.repo.git_log import branch_of, head_of
from fleet_agent.repo.secret_patterns import is_secret_file
from fleet_agent.repo.secrets import Secrets, secret_values
from fleet_agent.repo.snapshot import files_matching, list_files, snapshot


def is_product_code(path: str) -> bool:
    """Return whether it is Python that the project ships, rather than its tests, settings, docs and examples."""
    return path.endswith(".py") and not is_test_or_settings(path) and not is_auxiliary(path)


class Workspace:
    def __init__(self, repo: Path, include: Sequence[str] = (), deadline: float = math.inf) -> None:
        """`include` has globs for ignored files that are copied too. Those are never edited."""
        work_tree = toplevel(repo)
        self.repo = repo
        self.root = work_tree or repo  # where a patch's paths start
        self.head = head_of(repo)  # read before the files, so that it is never newer than they are
        self.branch = branch_of(repo)
        included = {pattern: files_matching(repo, pattern) for pattern in include}
        self.included = frozenset(path for paths in included.values() for path in paths)
        self.store = Store(repo.relative_to(work_tree or pytest_rootdir(repo, None)).as_posix())
        self.files, self.notes = snapshot(repo, [*list_files(repo), *self.included], self.store, deadline)
        self.size = sum(file.size for file in self.files.values())
        self.extra_files = cache(partial(copy_extra_files, repo, self.size, self.store))  # `with_files` shares them
        self.notes += [f"--include {pattern} matches no file" for pattern, paths in included.items() if not paths]
        if reason := access_error(repo):
            self.notes.append(f"the repository's history is not used: {reason}")
        self.baseline = Baseline(Contents(self.files))
        self.secret_values = secret_values(self.baseline.originals, self.included)
        self.secrets = Secrets(self.baseline.originals)
        self._protected = set(self.included)
        self._on_disk: Workspace | None = None
        self.pending: Changes = {}  # the earlier patch that a follow-up builds on

    def with_files(self, changes: Changes) -> "Workspace":
        """Return a copy with the changes applied, as if the user had made them."""
        other = copy.copy(self)
        replaced = {path: File(self.mode_after(path, changes), new) for path, new in changes.items() if new is not None}
        other.files = {path: file for path, file in self.files.items() if path not in changes} | replaced
        other.baseline = Baseline(Contents(other.files))
        other._protected = set(self._protected)
        return other

    @property
    def on_disk(self) -> "Workspace":
        """The workspace without its `pending` changes."""
        return self._on_disk or self

    def with_pending(self, changes: Changes) -> "Workspace":
        """Return a copy with an earlier patch applied. That patch is delivered together with any new changes."""
        other = self.with_files(changes)
        other._on_disk, other.pending = self, changes
        return other

    def digests(self, ignored: Path | None = None) -> dict[str, str]:
        """Return a short hash of each file except `ignored`. A resumed run uses them to detect changes."""
        skipped = os.path.relpath(ignored, self.repo) if ignored else None
        return {path: file.digest for path, file in self.files.items() if path != skipped}

    def changed_on_disk(self, paths: Iterable[str]) -> list[str]:
        """Return those of the files that the user has changed, made or deleted since the snapshot."""
        return [path for path in paths if not self._matches_disk(path)]

    def _matches_disk(self, path: str) -> bool:
        full, file = self.repo / path, self.files.get(path)
        if file is None or not os.path.lexists(full):
            return file is None and not os.path.lexists(full)
        status = full.lstat()
        if status.st_mode != file.mode or not stat.S_ISREG(file.mode):
            return status.st_mode == file.mode
        return status.st_mtime_ns == file.modified or full.read_bytes() == file.content

    def original(self, path: str) -> bytes | None:
        return self.files[path].content if path in self.files else None

    def from_root(self, path: str) -> str:
        """Return the path relative to the work tree's root, as git and patches use it."""
        return (self.repo / path).relative_to(self.root).as_posix()

    def mode(self, path: str) -> int:
        """Return the file's mode and type, or those that a new file gets."""
        return self.files[path].mode if path in self.files else stat.S_IFREG | 0o644

    def changes_to(self, files: Mapping[str, File | None]) -> Changes:
        """Return the changes that produce these files. None deletes a file. A mode is set only if it differs."""
        changes: dict[str, bytes | None] = {}
        for path, file in files.items():
            if file and git_mode(file.mode) != git_mode(self.mode(path)):
                changes[path] = WithMode.of(file.content, git_mode(file.mode))
            elif (content := file.content if file else None) != self.original(path):
                changes[path] = content
        return changes

    def mode_after(self, path: str, changes: Changes) -> int:
        """Return the file's mode and type after the changes. A renamed file keeps its mode."""
        if isinstance(content := changes[path], WithMode):
            return content.mode
        deleted = (self.baseline.source(other) for other, content in changes.items() if content is None)
        old = None if path in self.files else renamed_from(Source(path, changes[path] or b"").lines, deleted)
        return self.mode(old.path if old else path)

    def protect(self, paths: Iterable[str]) -> None:
        self._protected.update(paths)

    def is_protected(self, path: str) -> bool:
        """Return whether it is a test, a setting or a CI file. Neither a patch nor its code may change those."""
        return path in self._protected or is_test_or_settings(path)

    def is_editable(self, path: str) -> bool:
        is_file = path in self.files and stat.S_ISREG(self.files[path].mode)
        return is_file and not self.is_protected(path) and not is_secret_file(path)

    def inside(self, path: str) -> str | None:
        """Return the path relative to the repository with symlinks resolved, or None if it is outside."""
        full = Path(os.path.realpath(self.repo / os.path.expanduser(path)))
        return full.relative_to(self.repo).as_posix() if full.is_relative_to(self.repo) else None

    def import_roots(self, known: Iterable[str]) -> list[str]:
        """Return the folders to import the project from: its root, `src`, and others that hold a top-level package."""
        roots = {".", *known, *(["src"] if any(path.startswith("src/") for path in self.files) else [])}
        for path in self.files:
            if path.endswith("/__init__.py") and not is_auxiliary(path) and not self.is_protected(path):
                above = PurePosixPath(path).parent.parent
                if above.name in ("src", "lib", "python") and f"{above}/__init__.py" not in self.files:
                    roots.add(str(above))
        if "src/__init__.py" in self.files:
            roots.discard("src")
        return sorted(roots, key=lambda root: (root == ".", root))

    def would_shadow(self, root: str) -> bool:
        """Return whether putting `root` on the import path would hide a standard module, or it is a package."""
        inside = [path.removeprefix(root + "/") for path in self.files if path.startswith(root + "/")]
        tops = {path.removesuffix("/__init__.py").removesuffix(".py") for path in inside if path.endswith(".py")}
        sources = (file.content for path, file in self.files.items() if path.endswith(".py"))
        return bool(tops & sys.stdlib_module_names) or any_imports(sources, root.replace("/", "."))

    def modules(self, roots: Iterable[str], extra: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
        """Return the path of each module under `roots`, by dotted name. An aliased module has only its alias."""
        found: dict[str, str] = {}
        paths = [path for path in (*self.files, *extra) if path.endswith(".py")]
        for name, folder in aliases.items():
            for path in (path for path in paths if not self.is_protected(path)):
                if (module := PurePosixPath(path[:-3])).is_relative_to(folder):
                    found[".".join([name, *module.relative_to(folder).parts]).removesuffix(".__init__")] = path
        aliased = set(found.values())
        for root in roots:
            prefix = "" if root == "." else root + "/"
            for path in paths:
                if path.startswith(prefix) and path not in aliased:
                    found.setdefault(path[len(prefix) : -3].removesuffix("/__init__").replace("/", "."), path)
        return found
