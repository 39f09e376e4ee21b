"""Real and injected bugs: reading their records, and rebuilding each as a repository with an environment."""

import fcntl
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from fleet_agent.config.folders import cache_folder
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.repo.git import GitError, git
from fleet_agent.repo.snapshot import built_files
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.environments.interpreter import inspect
from fleet_agent.sandbox.local import LocalSandbox
from fleet_agent.sandbox.protocol import Project

_HISTORY = 20  # the number of commits in a rebuilt repository
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{7,64}$")]


class _Case(BaseModel, frozen=True):
    id: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    repo: Annotated[str, Field(pattern=r"^\w[\w.-]*/\w[\w.-]*$")]
    pytest_args: list[str] = []
    pythonpath: str = "."
    requirements: list[Annotated[str, Field(pattern=r"^\w")]] = []


class Fix(_Case, frozen=True):
    """The commit before a maintainer's fix, with the tests of that fix."""

    fix_commit: Commit
    parent_commit: Commit
    test_files: list[str]


class RealBug(Fix, frozen=True):
    """A fix inside one function, with a hidden test that tells a correct patch from one that only passes."""

    source_file: str  # this and the rest are for scoring, and never reach `fix`
    function: str
    hidden_test: str


class OwnFix(Fix, frozen=True):
    """A fix from the user's own history. Its tests run in the project's environment."""

    prefix: Path
    checkout: Path


class InjectedBug(_Case, frozen=True):
    """A real commit's changes, left uncommitted, with one mistake added."""

    commit: Commit
    # The mistake, as replacements: path, start, end, and the new text or a byte range of the file in the parent commit.
    spoil: list[tuple[str, int, int, str | tuple[int, int]]]

    def __repr_name__(self) -> str:
        return "Slip"  # stored journals are named by a hash of the repr, which had this class name


Case = Fix | InjectedBug


def read_cases(data: Path) -> list[Case] | None:
    """Return the cases in the file, or None if it holds another kind of data set."""
    try:
        records = json.loads(data.read_bytes())
    except (OSError, ValueError):
        return None
    if not (isinstance(records, list) and records and isinstance(records[0], dict)):
        return None
    if not records[0].keys() & {"fix_commit", "spoil"}:
        return None
    kind = InjectedBug if "spoil" in records[0] else RealBug if "hidden_test" in records[0] else Fix
    cases: list[Case] = []
    for number, record in enumerate(records, 1):
        try:
            cases.append(kind.model_validate(record))
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise InputError(f"{data}: record {number} is malformed: `{place}`: {problem['msg']}") from error
    return cases


def find_clone(case: _Case, clones: Path | None) -> Path:
    """Return a repository that has the case's commits: one under `clones`, or else a cached clone from GitHub."""
    if clones:
        for folder in (clones / case.repo, clones / case.repo.partition("/")[2]):
            if folder.is_dir():
                return folder.resolve()
        raise InputError(f"{clones} has no clone of {case.repo}. Put one at {clones / case.repo}.")
    folder = cache_folder() / "clones" / case.repo
    with _locked(folder):
        if not folder.exists():
            git(folder.parent, "clone", "--quiet", "--bare", f"https://github.com/{case.repo}", folder.name)
    return folder


def rebuild(case: Case, clone: Path, folder: Path) -> None:
    """Create the repository in `folder` as it was before the fix, with no later history."""
    parent = case.parent_commit if isinstance(case, Fix) else f"{case.commit}^"
    parent = git(clone, "rev-parse", parent).decode().strip()
    folder.mkdir(parents=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "fetch", "--quiet", "--no-tags", f"--depth={_HISTORY}", clone.as_uri(), parent)
    git(folder, "reset", "--quiet", "--hard", parent)
    if isinstance(case, Fix):
        files = {path: file_if_any(clone, case.fix_commit, path) for path in case.test_files}
        if isinstance(case, OwnFix):
            files |= {path: (clone / path).read_bytes() for path in built_files(clone)}
    else:
        files = commit_files(case.commit, clone)
        for path, start, end, new in sorted(case.spoil, key=lambda replacement: -replacement[1]):
            text = new.encode() if isinstance(new, str) else file_at(clone, parent, path)[new[0] : new[1]]
            content = files.get(path) or b""
            files[path] = content[:start] + text + content[end:]
    for path, data in files.items():
        if not (folder / path).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{case.id}: {path} is outside the repository.")
        if data is None:
            (folder / path).unlink()
        else:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(data)


def commit_files(commit: str, clone: Path) -> dict[str, bytes | None]:
    """Return the new content of each file that the commit changed, or None if it was deleted."""
    listed = git(clone, "diff", "--name-status", "--no-renames", "--ignore-submodules", "-z", f"{commit}^", commit)
    words = os.fsdecode(listed).split("\0")[:-1]
    return {
        path: None if status == "D" else file_at(clone, commit, path)
        for status, path in zip(words[::2], words[1::2], strict=True)
    }


def file_at(clone: Path, commit: str, path: str) -> bytes:
    return git(clone, "cat-file", "blob", f"{commit}:{path}")


def file_if_any(clone: Path, commit: str, path: str) -> bytes | None:
    with suppress(GitError):
        return file_at(clone, commit, path)
    return None


def environment(case: _Case) -> Path:
    """Return a cached virtual environment with pytest and the case's requirements."""
    if isinstance(case, OwnFix):
        return case.prefix
    wanted = ["pytest", *sorted(case.requirements)]
    folder = cache_folder() / "environments" / hashlib.sha256(repr((sys.version, wanted)).encode()).hexdigest()[:12]
    with _locked(folder):
        if not (folder / "ready").exists():
            for command in (
                [sys.executable, "-m", "venv", "--clear", folder],
                [folder / "bin/pip", "install", *wanted],
            ):
                done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
                if done.returncode:
                    raise EnvironmentFault(
                        f"Cannot create the virtual environment for {case.id}:\n{done.stderr[-600:]}"
                    )
            (folder / "ready").touch()
    return folder


def sandbox_for(case: _Case, repo: Path) -> LocalSandbox:
    """Return a sandbox that holds the rebuilt repository, in the case's environment."""
    python = inspect(str(environment(case) / "bin/python"))
    if isinstance(case, OwnFix):
        python = python.moved(case.checkout, repo)
    roots = tuple(dict.fromkeys([case.pythonpath, *python.roots_in(repo)]))
    project = Project(Workspace(repo).files, roots=roots, aliases=python.aliases_in(repo))
    return LocalSandbox(project, python, python.readable(repo))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Lock `folder` while it is created, since several `bench --part` processes may need it."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
