"""Finding fixes in a repository's history: small commits whose tests fail before them and pass after."""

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
PASSES_BEFORE = "its tests pass without its code too"  # stored in the cache of `bench --history`
_MAX_COMMITS = 2000
_MAX_STILL_FAILING = 8  # a commit whose own code fails more tests than this needs another environment
_SECONDS = 120.0


@dataclass(frozen=True)
class Commit:
    name: str
    parent: str
    tests: list[str]
    code: dict[str, bytes | None]  # the new content of each source file that it changed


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


def as_case(commit: Commit, clone: Path, template: Kind, name: str) -> Kind | str:
    """Return the commit as a case, or the reason why it cannot be one. `template` says how to run its tests."""
    fix = template.model_copy(
        update={"id": name, "fix_commit": commit.name, "parent_commit": commit.parent, "test_files": commit.tests}
    )
    with tempfile.TemporaryDirectory(prefix="fleet-agent-bench-") as scratch:
        rebuild(fix, clone, repo := Path(scratch, "repo"))
        with closing(sandbox_for(fix, repo)) as sandbox:
            after = run_whole(sandbox, Job(tuple(fix.pytest_args), edits=commit.code, total=_SECONDS)).outcomes
            failing = [test for test in after.values() if test.failing]
            unusable = any(test.outcome == "broken" for test in failing) or len(failing) > _MAX_STILL_FAILING
            if not after:
                return "no test ran"
            if unusable or len(failing) == len(after):
                return f"its tests fail here even with its code: {' '.join(summary(failing[0]).split())[:200]}"
            arguments = [*fix.pytest_args, *(f"--deselect={test.id}" for test in failing)]
            before = run_whole(sandbox, Job(tuple(arguments), total=_SECONDS)).outcomes
    fails_before = any(test.failing for test in before.values())
    return fix.model_copy(update={"pytest_args": arguments}) if fails_before else PASSES_BEFORE
