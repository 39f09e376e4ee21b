"""A repository's own recent fixes as a benchmark."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from fleet_agent.bench.cases import OwnFix
from fleet_agent.bench.mining import GREEN_BEFORE, commits_with_tests, confirmed
from fleet_agent.config.folders import write_atomically
from fleet_agent.errors import InputError
from fleet_agent.repo.git import toplevel
from fleet_agent.repo.git_log import head_of, is_shallow
from fleet_agent.sandbox.environments.interpreter import find_interpreter

_MAX_LINES, _TRIED_FOR_EACH = 60, 4
_Tried = TypeAdapter(dict[str, OwnFix | str])


def recent_fixes(
    repo: Path, pytest_args: list[str], most: int, kept: Path, say: Callable[[str], None]
) -> Iterator[OwnFix]:
    """Yield the newest commits that take their tests from red to green. What has been tried is `kept` in a file."""
    if toplevel(repo) != repo or not head_of(repo):
        raise InputError(f"{repo} is not the top of a git repository with commits.")
    python = find_interpreter(repo)
    like = OwnFix(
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
    known, found, tried = _Tried.validate_json(kept.read_bytes()) if kept.exists() else {}, 0, 0
    for commit in commits_with_tests(repo, _MAX_LINES):
        if isinstance(fix := known.get(commit.name, ""), str) and fix != GREEN_BEFORE:  # the rest may have been fixed
            say(f"trying {commit.name[:7]}: do its tests go from red to green?")
            known[commit.name] = fix = confirmed(commit, repo, like, commit.name[:7])
            write_atomically(kept, _Tried.dump_json(known))
        tried += 1
        if isinstance(fix, str):
            say(f"skipping {commit.name[:7]}: {fix}")
        else:
            found += 1
            yield fix
        if found == most or tried == _TRIED_FOR_EACH * most:
            break
    if not tried:
        advice = "\nThis clone is shallow. Get its history with: git fetch --unshallow" * is_shallow(repo)
        raise InputError(f"No recent commit of {repo} changes a test and at most {_MAX_LINES} lines of Python.{advice}")
    if not found:
        raise InputError(
            f"Of {tried} commits that change a test and a little code, none fails before and passes after in "
            f"{python.prefixes[0]}.\nCheck that its tests run there: fleet-agent diagnose --sandbox local"
        )
