"""Running git, with bytes in and out: text mode would rewrite line endings and drop the last one."""

import os
from collections.abc import Mapping
from pathlib import Path

from fleet_agent.errors import EnvironmentFault

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git is reported on use, with advice

from git import Git, GitCommandNotFound


class GitError(EnvironmentFault):
    pass


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> bytes:
    try:
        code, output, errors = Git(folder).execute(
            ["git", *arguments],
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            env=dict(env or {}),
        )
    except GitCommandNotFound as error:
        raise EnvironmentFault("git is not installed. Install it, and run again.") from error
    if code:
        raise GitError(f"git {arguments[0]} failed in {folder}: {errors.strip()}")
    return bytes(output)


def toplevel(folder: Path) -> Path | None:
    """The root of the git work tree that `folder` is part of. A folder that it ignores is no part of it."""
    try:
        top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError:
        return None
    try:
        git(folder, "check-ignore", "--quiet", ".")
    except GitError:
        return top
    return top if top == folder else None
