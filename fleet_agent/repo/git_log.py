"""Query git history: commits that may be good, and what has changed since."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleet_agent.errors import InputError
from fleet_agent.repo.git import GitError, git, git_list, git_text, toplevel

UNCOMMITTED = "your uncommitted work"
_STEPS_BACK = (1, 3, 10, 30)
_MAX_FILES = 300


@dataclass(frozen=True)
class Base:
    commit: str
    is_work_in_progress: bool  # everything after it is the user's current work, not just recent history


def check_base(repo: Path, revision: str) -> None:
    if not _resolve(repo, revision):
        raise InputError(f"--base: commit {revision!r} was not found in {repo}. Fetch it, or choose another.")


def head_of(repo: Path) -> str:
    """Return the hash of HEAD, or "" if there is no commit."""
    return _resolve(repo, "HEAD") if toplevel(repo) else ""


def branch_of(repo: Path) -> str:
    """Return the current branch, or "" if there is none."""
    return git_text(repo, "branch", "--show-current") if toplevel(repo) else ""


def is_shallow(repo: Path) -> bool:
    return git_text(repo, "rev-parse", "--is-shallow-repository") == "true"


def bases(repo: Path, given: str | None) -> Iterator[Base]:
    """Yield commits where the tests may have passed, nearest first: HEAD, the merge base, then older ones."""
    if given:
        yield Base(_resolve(repo, given), True)
        return
    head = head_of(repo)
    if not head:
        return
    yield Base(head, True)
    seen = {head, ""}
    for branch in ("@{upstream}", "origin/HEAD", "origin/main", "origin/master", "main", "master"):
        with suppress(GitError):
            fork = git_text(repo, "merge-base", "HEAD", branch)
            if fork not in seen:
                seen.add(fork)
                yield Base(fork, True)
                break
    chain = git_text(repo, "rev-list", "--first-parent", f"--max-count={_STEPS_BACK[-1] + 1}", "HEAD").split()
    for commit in dict.fromkeys(chain[min(steps, len(chain) - 1)] for steps in _STEPS_BACK):
        if commit not in seen:
            yield Base(commit, False)


def tagged_version(repo: Path) -> str:
    """Return the version in the nearest tag, or ""."""
    with suppress(GitError):
        tag = git_text(repo, "describe", "--tags", "--abbrev=0", "--match=*[0-9]*")
        if found := re.search(r"\d+(\.\d+)+", tag):
            return found[0]
    return ""


def changed_since(repo: Path, commit: str) -> list[str]:
    """Return the paths, relative to `repo`, that differ between the commit and the working tree, or are new.

    Filters are disabled, because one such as git-lfs may not be installed. So a filtered file is listed even if only
    its timestamp changed.
    """
    settings = git_list(repo, "config", "--list", "--name-only", "-z")
    filters = [word for name in settings if name.startswith("filter.") for word in ("-c", f"{name}=")]
    options = ("--name-only", "--no-renames", "--relative", "-z")
    tracked = git_list(repo, *filters, "--no-optional-locks", "diff", *options, commit, "--")
    return sorted({*tracked, *untracked(repo)})


def untracked(repo: Path) -> list[str]:
    return git_list(repo, "ls-files", "--others", "--exclude-standard", "-z")


def contents_at(repo: Path, commit: str, paths: list[str]) -> dict[str, bytes]:
    """Return each file's content at the commit, or b"" if it did not exist. Return {} if there are too many."""
    paths = [path for path in paths if "\n" not in path]
    if not paths or len(paths) > _MAX_FILES:
        return {}
    asked = b"".join(os.fsencode(f"{commit}:./{path}\n") for path in paths)
    output, found = git(repo, "cat-file", "--batch", stdin=asked), {}
    for path in paths:
        header, _, output = output.partition(b"\n")
        size = header.rpartition(b" ")[2]
        found[path] = output[: int(size)] if size.isdigit() and b" blob " in header else b""
        output = output[int(size) + 1 :] if size.isdigit() else output
    return found


def author_of(repo: Path, base: str, path: str, content: bytes, lines: range) -> str:
    """Return the short hash and subject of the newest commit since `base` that changed any of the lines.

    `lines` refer to `content`, because the file in the working tree may contain a patch that is being judged.
    """
    with suppress(GitError):
        commits = set()
        if lines:
            span = f"-L{lines.start},{lines.stop - 1}"
            blamed = git(repo, "blame", "-l", "-s", "--root", "--contents", "-", span, "--", path, stdin=content)
            commits = {row.split()[0].decode() for row in blamed.splitlines()}
        elif content.splitlines() != contents_at(repo, "HEAD", [path]).get(path, b"").splitlines():
            return UNCOMMITTED
        if any(not commit.strip("0") for commit in commits):
            return UNCOMMITTED
        log = git(repo, "log", "--no-show-signature", "--format=%H %h %s", f"{base}..HEAD", "--", path)
        for row in log.decode(errors="replace").splitlines():
            commit, _, description = row.partition(" ")
            if commit in commits or not lines:
                return description
    return UNCOMMITTED


def _resolve(repo: Path, revision: str) -> str:
    with suppress(GitError):
        return git_text(repo, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    return ""
