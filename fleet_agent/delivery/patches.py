"""Write changes as a diff, or apply them to the user's tree."""

import os
import re
import shutil
import stat
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fleet_agent.core.baseline import Changes
from fleet_agent.core.files import WithMode
from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.git import git, git_text, scratch_repository
from fleet_agent.repo.git_log import branch_of, contents_at, head_of
from fleet_agent.repo.patch_file import write_file
from fleet_agent.repo.workspace import Workspace

_HUNK_HEADING = re.compile(rb"^(@@ [-+\d, ]+ @@).*", re.M)  # git quotes an earlier line there


def make_patch(workspace: Workspace, changes: Changes) -> bytes:
    """Return a diff with paths from the work tree's root. Context lines are reduced if they contain a secret."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        env = scratch_repository(scratch)
        trees = []
        for files in (workspace.files, workspace.with_files(changes).files):
            for path in changes:
                write_file(scratch / workspace.from_root(path), files.get(path))
            git(scratch, "add", "--force", "--all", env=env)
            trees.append(git_text(scratch, "write-tree", env=env))
        for path in changes:
            workspace.secrets.scan(path)
        for context in (3, 2, 1):  # `git apply` needs one line
            env["GIT_DIFF_OPTS"] = f"-u{context}"
            patch = git(scratch, "diff", "--binary", "--no-renames", "--no-color", "--no-ext-diff", *trees, env=env)
            if not _has_secret(workspace, patch):
                break
            patch = _HUNK_HEADING.sub(rb"\1", patch)
            if not _has_secret(workspace, patch):
                break
        return patch


def _has_secret(workspace: Workspace, patch: bytes) -> bool:
    text = patch.decode(errors="replace")
    return workspace.secrets.mask(text) != text


def reverts_saved_work(workspace: Workspace, changes: Changes) -> bool:
    """Return whether the changes restore a line that the user has removed, or remove uncommitted lines."""
    committed = contents_at(workspace.repo, workspace.head, list(changes)) if workspace.head else {}
    for path, content in changes.items():
        old, now, new = map(_lines, (committed.get(path), workspace.original(path), content))
        added, lost = new - now, (now - new) & (now - old)
        if added & (old - now) or lost.total() > added.total():
            return True
    return False


def _lines(content: bytes | None) -> Counter[bytes]:
    return Counter(line.strip() for line in (content or b"").splitlines() if line.strip())


def _check_checkout(workspace: Workspace, changes: Changes) -> None:
    """Raise unless the branch and the files to change are still those that the search saw."""
    repo = workspace.repo
    if branch_of(repo) != workspace.branch or (not workspace.branch and head_of(repo) != workspace.head):
        original = workspace.branch or workspace.head[:12]
        raise EnvironmentFault(f"You left {original} during the search, so nothing was applied. The patch is kept.")
    for path in changes:
        full = repo / path
        if workspace.inside(path) != path or (full.read_bytes() if full.exists() else None) != workspace.original(path):
            raise EnvironmentFault(f"{path} changed during the search, so nothing was applied. The patch is kept.")


def apply(workspace: Workspace, changes: Changes) -> None:
    """Write all of the changes, or none."""
    _check_checkout(workspace, changes)
    touched = []
    try:
        written = {path: content for path, content in changes.items() if content is not None}
        for path, content in written.items():
            touched.append(path)
            _overwrite(workspace.repo / path, content, workspace.mode_after(path, changes))
        for path, content in written.items():
            os.truncate(workspace.repo / path, len(content))
            if isinstance(content, WithMode) and path in workspace.files:
                os.chmod(workspace.repo / path, stat.S_IMODE(workspace.mode_after(path, changes)))
        for path in changes.keys() - written.keys():
            touched.append(path)
            _delete(workspace, path)
    except BaseException as error:
        for path in touched:
            with suppress(OSError):  # the file that failed may never have been touched
                _restore(workspace, path)
        if not isinstance(error, OSError):
            raise
        raise EnvironmentFault(
            f"Cannot write {touched[-1]}: {error.strerror}. Nothing was applied, and the patch is kept."
        ) from error


def _overwrite(path: Path, content: bytes, mode: int) -> None:
    """Write in place, to keep the owner, mode and links. The caller truncates, so a rollback needs no new space."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(stat.S_IMODE(mode) | stat.S_IWUSR)
    with path.open("r+b") as file:
        file.write(content)


def _delete(workspace: Workspace, path: str) -> None:
    """Delete the file and, as git does, the folders that this leaves empty."""
    (workspace.repo / path).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in Path(path).parents[:-1]:
            if os.listdir(workspace.repo / folder) == ["__pycache__"]:  # which would keep it importable
                shutil.rmtree(workspace.repo / folder / "__pycache__")
            (workspace.repo / folder).rmdir()


def _restore(workspace: Workspace, path: str) -> None:
    if (original := workspace.original(path)) is None:
        _delete(workspace, path)
    else:
        _overwrite(workspace.repo / path, original, workspace.mode(path))
        os.truncate(workspace.repo / path, len(original))
