"""Files that tests need besides the project's own: parent folders' pytest settings, empty folders and .git."""

import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleet_agent.core.files import File, Store
from fleet_agent.errors import InputError
from fleet_agent.repo.git import NO_USER_SETTINGS, GitError, git, git_text, toplevel
from fleet_agent.repo.git_log import is_shallow
from fleet_agent.repo.snapshot import empty_folders, list_files, snapshot

_FOLDER = File(stat.S_IFDIR | 0o755, b"")
_SETTINGS = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), b""),
    "pyproject.toml": b"[tool.pytest",
    "tox.ini": b"[pytest]",
    "setup.cfg": b"[tool:pytest]",
}
_MAX_COMMITS, _MAX_TREES = 20_000, 30
_MAX_BLOB_BYTES = 32 * 2**20


def copy_extra_files(repo: Path, size: int, store: Store) -> dict[str, File]:
    """Copy the extra files into the store, and return them by their paths relative to the repository."""
    work_tree = toplevel(repo)
    found = dict.fromkeys(empty_folders(repo), _FOLDER)
    found |= _copy_parent_files(repo, pytest_rootdir(repo, work_tree), store, is_in_git=work_tree is not None)
    if work_tree:
        git_folder = os.path.relpath(work_tree / ".git", repo)
        # If this fails, the tests that need git are reported later.
        with suppress(GitError), tempfile.TemporaryDirectory() as scratch:
            _make_git_folder(work_tree, Path(scratch), with_blobs=work_tree == repo and size < _MAX_BLOB_BYTES)
            found |= {f"{git_folder}/refs": _FOLDER, f"{git_folder}/objects": _FOLDER}
            for source in filter(Path.is_file, Path(scratch).rglob("*")):
                path = f"{git_folder}/{source.relative_to(scratch)}"
                os.utime(source, (10**9, 10**9))  # so that the same history gives equal files
                found[path] = store.copy(path, source)
    return found


def pytest_rootdir(repo: Path, work_tree: Path | None) -> Path:
    """Return the folder whose settings pytest would take, looking no higher than the work tree."""
    folders = [folder for folder in (repo, *repo.parents) if work_tree is None or folder.is_relative_to(work_tree)]
    for folder in folders:
        for name, mark in _SETTINGS.items():
            if os.access(folder / name, os.R_OK) and mark in (folder / name).read_bytes():
                return folder
    marked = (folder for name in ("pyproject.toml", "setup.py") for folder in folders if (folder / name).is_file())
    return next(marked, repo) if work_tree else repo


def _copy_parent_files(repo: Path, rootdir: Path, store: Store, is_in_git: bool) -> dict[str, File]:
    """Copy the parent folders' pytest files. If those may import other code, copy all that git lists there."""
    parents = [folder for folder in repo.parents if folder.is_relative_to(rootdir)]
    paths = [folder / name for folder in parents for name in (*_SETTINGS, "setup.py", "conftest.py", "__init__.py")]
    paths = [path for path in paths if path.is_file()]
    files = {os.path.relpath(path, repo): store.copy(os.path.relpath(path, repo), path) for path in paths}
    may_import = any(
        path.name in ("conftest.py", "__init__.py") or b"pythonpath" in path.read_bytes() for path in paths
    )
    if is_in_git and may_import:
        others = {os.path.relpath(rootdir / path, repo) for path in list_files(rootdir)} - files.keys()
        with suppress(InputError):  # it is too large
            files |= snapshot(repo, (path for path in others if path.startswith("../")), store, within=rootdir)[0]
    return files


def _make_git_folder(work_tree: Path, folder: Path, with_blobs: bool) -> None:
    """Create a .git with the commits, tags, branches and index, but no remotes, config, hooks or old content."""
    object_format = git_text(work_tree, "rev-parse", "--show-object-format")
    options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}")
    git(folder, "init", *options, str(folder), env=NO_USER_SETTINGS)
    env = NO_USER_SETTINGS | {"GIT_DIR": str(folder)}
    git(folder, "config", "core.bare", "false", env=env)
    git(folder, "config", "diff.renames", "false", env=env)  # rename detection needs old content
    git(folder, "update-index", "-z", "--index-info", env=env, stdin=git(work_tree, "ls-files", "--stage", "-z"))
    head = git_text(work_tree, "rev-parse", "--git-path", "HEAD")
    (folder / "HEAD").write_bytes((work_tree / head).read_bytes())
    with suppress(GitError):  # there is no commit yet
        _copy_history(work_tree, folder, with_blobs)


def _copy_history(work_tree: Path, folder: Path, with_blobs: bool) -> None:
    history = git_text(work_tree, "rev-list", "--parents", f"--max-count={_MAX_COMMITS}", "HEAD")
    parents = {commit: rest for commit, *rest in map(str.split, history.splitlines())}
    boundary = [commit for commit, rest in parents.items() if not rest or not parents.keys() >= set(rest)]
    if is_shallow(work_tree) or len(parents) == _MAX_COMMITS:
        (folder / "shallow").write_text("".join(f"{commit}\n" for commit in boundary))
    refs = dict(_refs(work_tree, set(parents)))
    (folder / "packed-refs").write_text("".join(f"{name} {ref}\n" for ref, name in sorted(refs.items())), "latin-1")
    options = () if with_blobs else ("--filter=blob:none",)
    present = git_text(work_tree, "rev-list", "--objects", "--no-object-names", *options, "HEAD^{tree}").split()
    # Even `git show --no-patch` compares a commit's tree with its parent's.
    recent = ("--filter=blob:none", "--missing=allow-any", f"--max-count={_MAX_TREES}", "HEAD")
    present += git_text(work_tree, "rev-list", "--objects", "--no-object-names", *recent).split()
    objects = "".join(f"{name}\n" for name in dict.fromkeys((*parents, *refs.values(), *present))).encode()
    pack = git(work_tree, "pack-objects", "--quiet", "--stdout", "--window=0", stdin=objects)
    git(folder, "index-pack", "--stdin", env=NO_USER_SETTINGS | {"GIT_DIR": str(folder)}, stdin=pack)


def _refs(work_tree: Path, commits: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each tag and branch that points into the history, with its object."""
    shape = "--format=%(refname) %(objectname) %(*objectname)"
    for row in git(work_tree, "for-each-ref", shape, "refs/tags", "refs/heads").decode("latin-1").splitlines():
        ref, name, *target = re.split(" +", row.strip(" "))
        if commits & {name, *target}:
            yield ref, name
