"""Reading a patch: from a file, or as the difference between a commit and the working tree."""

import os
import stat
import tempfile
from pathlib import Path

from fleet_agent.config.folders import write_atomically
from fleet_agent.core.baseline import Changes
from fleet_agent.core.files import File
from fleet_agent.errors import InputError
from fleet_agent.repo import git_log
from fleet_agent.repo.git import GitError, git, git_list, git_text, scratch_repository
from fleet_agent.repo.workspace import Workspace


def read_patch(workspace: Workspace, patch: bytes, name: str, *direction: str) -> Changes:
    """Return the patched files. Paths in the patch may be relative to the work tree's root or to the repository.

    `direction` may be `--reverse`.
    """
    ends_in_binary = b"\nGIT binary patch\n" in patch.rpartition(b"diff --git ")[2]
    patch = patch.rstrip(b"\n") + (b"\n\n" if ends_in_binary else b"\n")
    causes = []
    # With wrong line counts, git may silently drop lines. --recount fixes that, but misreads some valid patches.
    for options in (["--recount"], []):
        with tempfile.TemporaryDirectory() as folder:
            try:
                return _apply_in_scratch(workspace, patch, name, Path(folder), [*direction, *options])
            except GitError as error:
                causes.append(str(error).partition(f"{folder}: ")[2].replace("error: ", "").strip())
    raise InputError(f"{name} does not apply to {workspace.repo}: {causes[0 if 'corrupt' in causes[1] else 1]}")


def patched_paths(workspace: Workspace, patch: bytes, *direction: str) -> list[str]:
    """Return the files that the patch would change, or [] if it does not apply."""
    try:
        return list(read_patch(workspace, patch, "", *direction))
    except InputError:
        return []


def _apply_in_scratch(workspace: Workspace, patch: bytes, name: str, scratch: Path, options: list[str]) -> Changes:
    prefix = workspace.repo.relative_to(workspace.root)
    env = scratch_repository(scratch)
    # git lists a renamed file by its new name, and with --reverse by its old name.
    listed = b"".join(
        git(scratch, "apply", "--numstat", "-z", *options, *direction, env=env, stdin=patch)
        for direction in (["--reverse"], ["--no-reverse"])
    )
    paths = [Path(os.fsdecode(entry.split(b"\t", 2)[-1])) for entry in listed.split(b"\0") if entry]
    under_prefix = [path.is_relative_to(prefix) for path in paths]
    is_ambiguous = (workspace.repo / prefix).exists()  # the repository `app/` may contain a package `app`
    starts_at_root = all(under_prefix) if is_ambiguous else any(under_prefix)
    base = prefix if starts_at_root else Path()
    repo_paths = {path.as_posix(): os.path.relpath(path, base) for path in paths}
    # Where git checks files out with CRLF, its diffs still have LF.
    crlf = {path for path in repo_paths.values() if _is_crlf(workspace.original(path) or b"") and b"\r\n" not in patch}
    for patch_path, path in repo_paths.items():
        folder = os.path.dirname(path) or "."
        if workspace.inside(folder) != folder:
            raise InputError(f"{name} changes {patch_path}, which is outside {workspace.repo} or behind a symlink.")
        if old := workspace.files.get(path):
            if path in crlf:
                old = File(old.mode, old.content.replace(b"\r\n", b"\n"))
            write_file(scratch / patch_path, old)
    git(scratch, "apply", *options, "--whitespace=nowarn", env=env, stdin=patch)
    after: dict[str, File | None] = dict.fromkeys(repo_paths.values())
    for patch_path, path in repo_paths.items():
        full = scratch / patch_path
        if full.is_symlink():
            if not Path(os.path.realpath(full)).is_relative_to(scratch.resolve() / base):
                raise InputError(f"{name} makes {patch_path} a symlink that points outside {workspace.repo}.")
            after[path] = File(full.lstat().st_mode, os.fsencode(os.readlink(full)))
        elif full.is_file():
            new = full.read_bytes()
            new = new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") if path in crlf else new
            after[path] = File(full.stat().st_mode, new)
    return workspace.changes_to(after)


def write_file(path: Path, file: File | None) -> None:
    """Write a file or a symlink in a scratch folder. None deletes it."""
    path.unlink(missing_ok=True)
    if file and stat.S_ISLNK(file.mode):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.fsdecode(file.content))
    elif file:
        write_atomically(path, file.content, stat.S_IMODE(file.mode))


def _is_crlf(content: bytes) -> bool:
    return b"\0" not in content and 0 < content.count(b"\n") == content.count(b"\r\n")


def earlier_files(workspace: Workspace, revision: str) -> Changes:
    """Return the old content of each file changed since the merge base with `revision`. A new file has None."""
    repo = workspace.repo
    if not git_log.head_of(repo):
        raise InputError(f"{repo} has no commit to compare with. Pass the patch with --patch.")
    revision = git_text(repo, "merge-base", revision, "HEAD")
    paths = [p for p in git_log.changed_since(repo, revision) if p in workspace.files or not os.path.lexists(repo / p)]
    before: dict[str, File | None] = dict.fromkeys(path for path in paths if path not in workspace.included)
    has_modes = git_text(repo, "config", "--type=bool", "--default=true", "core.fileMode") == "true"
    for row in git_list(repo, "ls-tree", "-r", "-z", revision):
        details, _, path = row.partition("\t")
        if path in before and " blob " in details:
            mode = int(details.split()[0], 8) if has_modes else workspace.mode(path)
            before[path] = File(mode, git(repo, "cat-file", "--filters", f"{revision}:./{path}"))
    return workspace.changes_to(before)
