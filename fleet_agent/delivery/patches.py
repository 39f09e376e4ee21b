"""Handing changes over: as a patch, into the user's tree, or as a commit on a new branch."""

import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from fleet_agent.code.git import GitError, git, toplevel
from fleet_agent.code.workspace import Workspace
from fleet_agent.core.baseline import Changes
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.folders import write_whole

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIFF_OPTS": "-u3"}


def make_patch(workspace: Workspace, changes: Changes) -> bytes:
    """A diff by git, with paths from the work tree's root, so that it applies there and in `repo` alike."""
    prefix = workspace.repo.relative_to(toplevel(workspace.repo) or workspace.repo)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        env = _NO_SETTINGS | {"GIT_DIR": f"{folder}/.git", "GIT_INDEX_FILE": f"{folder}/.git/index"}
        env["GIT_WORK_TREE"] = folder
        git(scratch, "init", "--quiet", env=env)
        trees = []
        for contents in ({path: workspace.original(path) for path in changes}, changes):
            for path, content in contents.items():
                if content is not None:
                    write_whole(scratch / prefix / path, content, _mode(workspace, path))
            git(scratch, "add", "--force", "--all", env=env)
            trees.append(git(scratch, "write-tree", env=env).decode().strip())
        return git(scratch, "diff", "--binary", "--no-color", "--no-ext-diff", *trees, env=env)


def apply(workspace: Workspace, changes: Changes) -> None:
    """All of the changes, or none if any of their files is no longer as the search saw it."""
    for path in changes:
        full = workspace.repo / path
        if workspace.inside(path) != path or (full.read_bytes() if full.exists() else None) != workspace.original(path):
            raise EnvironmentFault(f"{path} changed during the search, so nothing was applied. The patch is kept.")
    begun = []
    try:
        for path, content in changes.items():
            begun.append(path)
            _overwrite(workspace.repo / path, content)
        for path, content in changes.items():
            os.truncate(workspace.repo / path, len(content))
    except BaseException as error:
        for path in begun:
            with suppress(OSError):  # the file that failed may never have been touched
                _put_back(workspace.repo / path, workspace.original(path))
        if not isinstance(error, OSError):
            raise
        raise EnvironmentFault(
            f"Cannot write {begun[-1]}: {error.strerror}. Nothing was applied, and the patch is kept."
        ) from error


def _overwrite(path: Path, content: bytes) -> None:
    """In place, so that its owner, mode and links stay, and giving up no space that putting it back would need."""
    if path.exists():
        with path.open("r+b") as file:
            file.write(content)
    else:
        write_whole(path, content)


def _put_back(path: Path, original: bytes | None) -> None:
    if original is None:
        path.unlink(missing_ok=True)
    else:
        _overwrite(path, original)
        os.truncate(path, len(original))


def check_branch(repo: Path, name: str) -> None:
    if toplevel(repo) is None or not _succeeds(repo, "rev-parse", "--verify", "HEAD"):
        raise InputError(f"--branch needs a git repository with a commit, and {repo} is not one.")
    if name.startswith("-") or not _succeeds(repo, "check-ref-format", f"refs/heads/{name}"):
        raise InputError(f"{name!r} is not a valid branch name.")
    if _succeeds(repo, "show-ref", "--verify", f"refs/heads/{name}"):
        raise InputError(f"The branch {name} exists already. Choose another name, or delete it.")


def commit(workspace: Workspace, changes: Changes, message: str, parent: str = "HEAD") -> str:
    """A commit of the changed files on top of `parent`, made without the user's index or checkout."""
    top = toplevel(workspace.repo) or workspace.repo
    with tempfile.TemporaryDirectory() as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        for role in ("AUTHOR", "COMMITTER"):
            if not _succeeds(top, "-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT"):
                env |= {f"GIT_{role}_NAME": "fleet-agent", f"GIT_{role}_EMAIL": "fleet-agent@localhost"}
        git(top, "read-tree", parent, env=env)
        for path, content in changes.items():
            name = (workspace.repo / path).relative_to(top).as_posix()
            Path(folder, "blob").write_bytes(content)
            # --path applies the repository's attributes and autocrlf, as `git add` would.
            blob = git(top, "hash-object", "-w", f"--path={name}", f"{folder}/blob").decode().strip()
            mode = "100755" if _mode(workspace, path) & stat.S_IXUSR else "100644"
            git(top, "update-index", "--add", "--cacheinfo", mode, blob, name, env=env)
        tree = git(top, "write-tree", env=env).decode().strip()
        parent = git(top, "rev-parse", parent).decode().strip()
        message = f"{message}\n\n{_seal(tree, parent)}"
        return git(top, "commit-tree", tree, "-p", parent, "-m", message, env=env).decode().strip()


def ancestry(repo: Path, name: str) -> tuple[str, list[str], str]:
    """A commit's tree, parents and message. Read from its object, since a shallow clone hides parents."""
    head, _, message = git(repo, "cat-file", "commit", name).decode(errors="replace").partition("\n\n")
    return head.split()[1], re.findall(r"^parent (\w+)", head, re.M), message


def is_ours(repo: Path, name: str) -> bool:
    """Whether `commit` made it, and nobody has amended or rebased it since."""
    tree, parents, message = ancestry(repo, name)
    return len(parents) == 1 and _seal(tree, parents[0]) in message


def _seal(tree: str, parent: str) -> str:
    return f"Fleet-Agent-Patch: {parent[:12]}..{tree[:12]}"


def make_branch(workspace: Workspace, changes: Changes, name: str, message: str) -> None:
    git(workspace.repo, "update-ref", f"refs/heads/{name}", commit(workspace, changes, message), "")


def has_uncommitted_work(repo: Path) -> bool:
    return bool(git(repo, "--no-optional-locks", "status", "--porcelain", "--", "."))


def _mode(workspace: Workspace, path: str) -> int:
    return stat.S_IMODE(workspace.files[path].mode) if path in workspace.files else 0o644


def _succeeds(repo: Path, *arguments: str) -> bool:
    try:
        git(repo, *arguments)
    except GitError:
        return False
    return True
