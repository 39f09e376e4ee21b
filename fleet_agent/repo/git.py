"""Run git. Input and output are bytes, because text mode would change line endings."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from fleet_agent.errors import EnvironmentFault

os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # a missing git is reported on use, with advice

from git import Git, GitCommandNotFound

# git sets these inside a hook. They point at the hook's repository, whichever folder git runs in.
_HOOK_ENV = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_IMPLICIT_WORK_TREE")

NO_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class GitError(EnvironmentFault):
    pass


def git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None, stdin: bytes = b"") -> bytes:
    """Run git in the folder, and return its output. Raises GitError if it fails."""
    unset = [word for name in _HOOK_ENV if name in os.environ and name not in (env or {}) for word in ("-u", name)]
    program = ["env", *unset, "git"] if unset else ["git"]
    with tempfile.TemporaryFile() as input_file:
        input_file.write(stdin)
        input_file.seek(0)
        try:
            code, output, errors = Git(folder).execute(
                [*program, *arguments],
                istream=input_file,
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
    """Create a repository that ignores the user's git settings. Return the environment for using it."""
    env = NO_USER_SETTINGS | {"GIT_DIR": f"{folder}/.git", "GIT_WORK_TREE": str(folder)}
    git(folder, "init", "--quiet", "--template=", env=env)
    return env


def access_error(folder: Path) -> str:
    """Return why git will not use the folder's repository, such as unsafe ownership, or "" if it will."""
    try:
        git(folder, "rev-parse", "--git-dir")
    except GitError as error:
        return "" if "not a git repository" in str(error) else str(error)
    return ""


def is_ignored(folder: Path, path: str) -> bool:
    return git_succeeds(folder, "check-ignore", "--quiet", "--", path)


def submodule_of(repo: Path, path: str) -> Path | None:
    """Return the folder of the submodule or nested repository that contains the file, if any."""
    folders = (repo / parent for parent in Path(path).parents[:-1])
    return next((folder for folder in folders if (folder / ".git").exists()), None)


def toplevel(folder: Path) -> Path | None:
    """Return the root of the work tree that contains `folder`, or None if there is none or `folder` is ignored."""
    try:
        top = Path(git_text(folder, "rev-parse", "--show-toplevel"))
    except GitError:
        return None
    return top if top == folder or not is_ignored(folder, ".") else None
