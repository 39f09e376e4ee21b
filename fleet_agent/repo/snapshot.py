"""Copy the user's tree: tracked, uncommitted and untracked files, but not .git or untracked secrets."""

import math
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from fleet_agent.core.files import File, Store
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.repo.git import git, git_list, toplevel

MAX_FILE_BYTES = 64 * 2**20
MAX_TOTAL_BYTES = 1024 * 2**20
MAX_FILES = 200_000
_MAX_FOLDERS = 20_000
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".nox", "node_modules", ".hypothesis")
_SECRET = re.compile(r"(^|/)(\.env(\.(?!example|sample|template)[^/]*)?|\.envrc|\.netrc|\.pypirc|\.npmrc)$")
# Ignored, yet needed to import the project: compiled extensions, generated versions, package metadata.
_BUILD_OUTPUT = re.compile(r"\.(so|pyd|dylib)$|(^|/)_*version_*\.py$|\.egg-info/[^/]+$")


def snapshot(
    repo: Path, paths: Iterable[str], store: Store, deadline: float = math.inf, within: Path | None = None
) -> tuple[dict[str, File], list[str]]:
    """Copy the files into the store. Return them by path, and a warning for each one that was skipped.

    Symlinks must point inside `within`, which defaults to the repository.
    """
    paths = sorted(set(paths))
    if len(paths) > MAX_FILES:
        raise InputError(f"{repo} has over {MAX_FILES} files. Choose a smaller folder, or add some to .gitignore.")
    files, notes, total = {}, [], 0
    real_folder = cache(os.path.realpath)
    for path in paths:
        if time.monotonic() > deadline:
            raise EnvironmentFault(f"The time limit passed while {repo} was being copied. Raise --time-limit.")
        full = os.path.normpath(f"{repo}/{path}")
        folder = os.path.dirname(full)
        try:
            status = os.lstat(full)
            target = Path(full).resolve() if stat.S_ISLNK(status.st_mode) else None
            if real_folder(folder) != folder or (target and not target.is_relative_to(within or repo)):
                notes.append(f"left out {path}: it is a symlink that points outside the repository")
            elif target:
                files[path] = File(stat.S_IFLNK | 0o777, os.fsencode(os.path.relpath(target, folder)))
            elif status.st_size > MAX_FILE_BYTES:
                notes.append(f"left out {path}: it is over {MAX_FILE_BYTES >> 20} MiB")
            elif stat.S_ISREG(status.st_mode):
                total += status.st_size
                if total > MAX_TOTAL_BYTES:
                    raise InputError(f"{repo} is over 1 GiB. Choose a smaller folder, or add its data to .gitignore.")
                files[path] = store.copy(path, full)
        except (FileNotFoundError, NotADirectoryError):
            continue  # deleted, but not yet committed
        except (OSError, RuntimeError) as error:
            notes.append(f"left out {path}: {getattr(error, 'strerror', error)}")
    return files, notes


def file_stamps(repo: Path, include: Sequence[str] = ()) -> dict[str, tuple[int, int]]:
    """Return the size and modification time of each file that a snapshot would copy. `include` has globs."""
    found = {}
    for path in (*list_files(repo), *(path for pattern in include for path in files_matching(repo, pattern))):
        with suppress(OSError):
            status = (repo / path).lstat()
            found[path] = (status.st_size, status.st_mtime_ns)
    return found


def files_matching(repo: Path, pattern: str) -> list[str]:
    """Return the files that match the glob, and all files in the folders that match it."""
    found = [path for match in repo.glob(pattern.rstrip("/")) for path in (match, *match.rglob("*"))]
    paths = [path.relative_to(repo) for path in found if not path.is_dir()]
    return [path.as_posix() for path in paths if ".git" not in path.parts]


def built_files(repo: Path) -> list[str]:
    """Return the untracked build outputs that are needed to import the project."""
    tracked = set(git_list(repo, "ls-files", "-z"))
    return [path for path in list_files(repo) if _BUILD_OUTPUT.search(path) and path not in tracked]


def ignored_paths(repo: Path) -> list[str]:
    """Return the ignored files and folders, except caches and virtual environments."""
    if toplevel(repo) is None:
        return []
    ignored = git_list(repo, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [path.rstrip("/") for path in ignored if not is_clutter(path)]


def is_clutter(path: str) -> bool:
    """Return whether the path is in a cache or a virtual environment."""
    return any(part in (*_CACHES, ".git", ".venv", "venv") for part in path.split("/"))


def empty_folders(repo: Path) -> Iterator[str]:
    """Yield the folders with nothing in them, which git does not list."""
    for count, (folder, inner, names) in enumerate(os.walk(repo)):
        if not inner and not names and folder != str(repo):
            yield os.path.relpath(folder, repo)
        inner[:] = [name for name in inner if not is_clutter(name) and "pyvenv.cfg" not in names]
        if count > _MAX_FOLDERS:
            return


def list_files(repo: Path) -> Iterator[str]:
    """Yield the paths that belong in the copy."""
    with tempfile.TemporaryDirectory() as scratch:
        location_options = []
        if toplevel(repo) is None:  # with a temporary empty repository, git still applies .gitignore
            git(repo, "init", "--quiet", "--bare", scratch)
            location_options = ["--git-dir", scratch, "--work-tree", str(repo)]

        def ls_files(*options: str) -> list[str]:
            return git_list(repo, *location_options, "ls-files", "-z", *options)

        environments = [f"/{path.parent.name}/" for path in repo.glob("*/pyvenv.cfg")]
        excluded = [f"--exclude={pattern}" for pattern in (*_CACHES, *environments)]
        untracked = ls_files("--others", "--exclude-standard", *excluded)
        paths = ls_files("--cached") + [path for path in untracked if not _SECRET.search(path)]
        ignored = ls_files("--others", "--ignored", "--exclude-standard", "--directory")
    for path in paths:
        if os.access(f"{repo}/{path}/.git", os.F_OK) and not (repo / path).is_symlink():  # a submodule
            yield from (f"{path.rstrip('/')}/{inner}" for inner in list_files(repo / path))
        else:
            yield path
    for path in ignored:
        inside = [f"{path}{name}" for name in os.listdir(repo / path)] if path.endswith(".egg-info/") else [path]
        yield from filter(_BUILD_OUTPUT.search, inside)
