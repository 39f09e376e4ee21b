"""A repository's own recent fixes as a benchmark."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from fleet_agent.bench.cases import OwnFix
from fleet_agent.bench.mining import PASSES_BEFORE, as_case, commits_with_tests
from fleet_agent.config.folders import write_atomically
from fleet_agent.errors import InputError
from fleet_agent.repo.git import toplevel
from fleet_agent.repo.git_log import head_of, is_shallow
from fleet_agent.sandbox.environments.interpreter import find_interpreter

_MAX_LINES, _COMMITS_PER_FIX = 60, 4
_Cache = TypeAdapter(dict[str, OwnFix | str])


def recent_fixes(
    repo: Path, pytest_args: list[str], limit: int, cache: Path, say: Callable[[str], None]
) -> Iterator[OwnFix]:
    """Yield the newest commits whose tests fail before them and pass after. `cache` stores the commits checked."""
    if toplevel(repo) != repo or not head_of(repo):
        raise InputError(f"{repo} is not the top of a git repository with commits.")
    python = find_interpreter(repo)
    template = OwnFix(
        id="fix",
        repo="own/" + re.sub(r"\W", "_", repo.name),
        fix_commit=head_of(repo),
        parent_commit=head_of(repo),
        test_files=[],
        pytest_args=pytest_args,
        pythonpath=next(iter(python.roots_in(repo)), "src" if (repo / "src").is_dir() else "."),
        prefix=Path(python.prefixes[0]),
        checkout=repo,
    )
    known = _Cache.validate_json(cache.read_bytes()) if cache.exists() else {}
    found = tried = 0
    for commit in commits_with_tests(repo, _MAX_LINES):
        fix = known.get(commit.name, "")
        if isinstance(fix, str) and fix != PASSES_BEFORE:  # any other reason may have gone away, so check again
            say(f"checking that the tests of {commit.name[:7]} fail before it and pass after")
            known[commit.name] = fix = as_case(commit, repo, template, commit.name[:7])
            write_atomically(cache, _Cache.dump_json(known))
        tried += 1
        if isinstance(fix, str):
            say(f"skipping {commit.name[:7]}: {fix}")
        else:
            found += 1
            yield fix
        if found == limit or tried == _COMMITS_PER_FIX * limit:
            break
    if not tried:
        advice = "\nThis clone is shallow. Get its history with: git fetch --unshallow" if is_shallow(repo) else ""
        raise InputError(f"No recent commit of {repo} changes a test and at most {_MAX_LINES} lines of Python.{advice}")
    if not found:
        raise InputError(
            f"Of {tried} commits that change a test and a little code, none fails before and passes after in "
            f"{python.prefixes[0]}.\nCheck that its tests run there: fleet-agent diagnose --sandbox local"
        )
