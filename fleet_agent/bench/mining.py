"""Finding fixes in a repository's log: commits that change its tests and a little of its code, from red to green."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from fleet_agent.bench.cases import Fix, commit_files, rebuild, sandbox_for
from fleet_agent.diagnosis.failures import summary
from fleet_agent.languages.registry import is_test_or_settings
from fleet_agent.repo.git import git
from fleet_agent.repo.workspace import is_product_code
from fleet_agent.sandbox.protocol import Job
from fleet_agent.suite.jobs import run_whole

Kind = TypeVar("Kind", bound=Fix)
GREEN_BEFORE = "its tests pass without its code too"
_MAX_COMMITS = 2000
_MAX_STILL_FAILING = 8  # a commit whose own code fails more tests than this needs another environment
_SECONDS = 120.0


@dataclass(frozen=True)
class Commit:
    name: str
    parent: str
    tests: list[str]
    code: dict[str, bytes | None]  # each source file that it changed, as it left it


def commits_with_tests(clone: Path, max_lines: int) -> Iterator[Commit]:
    """Yield, newest first, the commits that change a test and at most this many lines of the code."""
    options = (
        "--no-merges",
        "--no-renames",
        "--ignore-submodules",
        "--numstat",
        "--format=%x00%H %P",
        f"-{_MAX_COMMITS}",
    )
    for entry in os.fsdecode(git(clone, "-c", "core.quotePath=false", "log", *options)).split("\0")[1:]:
        head, *rows = filter(None, entry.split("\n"))
        name, _, parent = head.partition(" ")
        counts = (row.split("\t", 2) for row in rows)
        sizes = {path: int(added) + int(removed) for added, removed, path in counts if added != "-"}
        tests = [path for path in sizes if is_test_or_settings(path) and "test" in path]
        if parent and tests and 0 < sum(size for path, size in sizes.items() if is_product_code(path)) <= max_lines:
            yield Commit(name, parent, tests, code_of(commit_files(name, clone)))


def code_of(files: dict[str, bytes | None]) -> dict[str, bytes | None]:
    return {path: content for path, content in files.items() if is_product_code(path)}


def confirmed(commit: Commit, clone: Path, like: Kind, name: str) -> Kind | str:
    """Return the commit as a case if its tests go from red to green, or else why not. `like` says how they are run."""
    fix = like.model_copy(
        update={"id": name, "fix_commit": commit.name, "parent_commit": commit.parent, "test_files": commit.tests}
    )
    with tempfile.TemporaryDirectory(prefix="fleet-agent-bench-") as scratch:
        rebuild(fix, clone, repo := Path(scratch, "repo"))
        with closing(sandbox_for(fix, repo)) as sandbox:
            after = run_whole(sandbox, Job(tuple(fix.pytest_args), edits=commit.code, total=_SECONDS)).outcomes
            left = [test for test in after.values() if test.failing]
            unusable = any(test.outcome == "broken" for test in left) or len(left) > _MAX_STILL_FAILING
            if unusable or len(left) == len(after):
                return f"its own code fails here: {' '.join(summary(left[0]).split())[:200]}" if left else "no test ran"
            arguments = [*fix.pytest_args, *(f"--deselect={test.id}" for test in left)]
            before = run_whole(sandbox, Job(tuple(arguments), total=_SECONDS)).outcomes
    is_red = any(test.failing for test in before.values())
    return fix.model_copy(update={"pytest_args": arguments}) if is_red else GREEN_BEFORE
