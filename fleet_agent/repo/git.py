"""Running git, with bytes in and out: text mode would rewrite line endings and drop the last one."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from fleet_agent.errors import EnvironmentFault

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git is reported on use, with advice

from git import Git, GitCommandNotFound

# git sets these for a hook. They name the hook's repository, and would make any folder look like its root.
_PLACING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_IMPLICIT_WORK_TREE")

NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitError(EnvironmentFault):
    pass


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, given: bytes = b"") -> bytes:
    """Run git in the folder, and return its output. `given` is its standard input."""
    unset = [word for name in _PLACING if name in os.environ and name not in (env or {}) for word in ("-u", name)]
    program = ["env", *unset, "git"] if unset else ["git"]
    with tempfile.TemporaryFile() as stdin:
        stdin.write(given)
        stdin.seek(0)
        try:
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


def git_text(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> str:
    """Run git, and return its output as text without the last line feed."""
    return os.fsdecode(git(folder, *arguments, env=env)).removesuffix("\n")


def git_list(folder: Path, *arguments: str) -> list[str]:
    """Run git with arguments that include `-z`, and return the entries that it lists."""
    return git_text(folder, *arguments).split("\0")[:-1]


def git_succeeds(folder: Path, *arguments: str) -> bool:
    try:
        git(folder, *arguments)
    except GitError:
        return False
    return True


def scratch_repository(folder: Path) -> dict[str, str]:
    """Make the folder a repository that none of the user's settings reach, and return the variables to use it with."""
    env = NO_USER_SETTINGS | {"GIT_DIR": f"{folder}/.git", "GIT_WORK_TREE": str(folder)}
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
    return git_succeeds(folder, "check-ignore", "--quiet", "--", path)


def submodule_of(repo: Path, path: str) -> Path | None:
    """Return the inner repository that holds the file, if one does."""
    folders = (repo / parent for parent in Path(path).parents[:-1])
    return next((folder for folder in folders if (folder / ".git").exists()), None)


def toplevel(folder: Path) -> Path | None:
    """Return the root of the git work tree that `folder` is part of. A folder that it ignores is no part of it."""
    try:
        top = Path(git_text(folder, "rev-parse", "--show-toplevel"))
    except GitError:
        return None
    return top if top == folder or not is_ignored(folder, ".") else None
