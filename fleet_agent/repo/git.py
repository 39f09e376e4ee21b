"""Running git, with bytes in and out: text mode would rewrite line endings and drop the last one."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

from fleet_agent.errors import EnvironmentFault

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git is reported on use, with advice

from git import Git, GitCommandNotFound

# git sets these for a hook. They name the hook's repository, and would make any folder look like its root.
_PLACING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_IMPLICIT_WORK_TREE")


class GitError(EnvironmentFault):
    pass


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, given: bytes = b"") -> bytes:
    """Return the command's output. `given` is its standard input."""
    unset = [word for name in _PLACING if name in os.environ and name not in (env or {}) for word in ("-u", name)]
    program = ["env", *unset, "git"] if unset else ["git"]
    try:
        with tempfile.TemporaryFile() if given else nullcontext() as stdin:
            if stdin:
                stdin.write(given)
                stdin.seek(0)
            code, output, errors = Git(folder).execute(
                [*program, *arguments],
                istream=stdin,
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


def scratch_repository(folder: Path) -> dict[str, str]:
    """Make the folder a repository that none of the user's settings reach, and return the variables to use it with."""
    env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    env |= {"GIT_DIR": f"{folder}/.git", "GIT_INDEX_FILE": f"{folder}/.git/index", "GIT_WORK_TREE": str(folder)}
    git(folder, "init", "--quiet", env=env)
    return env


def refusal(folder: Path) -> str:
    """Return git's reason for not using the repository that the folder is in, such as its owner. Else nothing."""
    try:
        git(folder, "rev-parse", "--git-dir")
    except GitError as error:
        return "" if "not a git repository" in str(error) else str(error)
    return ""


def is_ignored(folder: Path, path: str) -> bool:
    try:
        git(folder, "check-ignore", "--quiet", "--", path)
    except GitError:
        return False
    return True


def submodule_of(repo: Path, path: str) -> Path | None:
    """Return the inner repository that holds the file, if one does."""
    folders = (repo / parent for parent in Path(path).parents[:-1])
    return next((folder for folder in folders if (folder / ".git").exists()), None)


def toplevel(folder: Path) -> Path | None:
    """The root of the git work tree that `folder` is part of. A folder that it ignores is no part of it."""
    try:
        top = Path(os.fsdecode(git(folder, "rev-parse", "--show-toplevel")).removesuffix("\n"))
    except GitError:
        return None
    return top if top == folder or not is_ignored(folder, ".") else None
