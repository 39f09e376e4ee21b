"""Find the last commit where the tests passed, and the hunks since then that break them."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.repo import git_log
from fleet_agent.repo.change import Change, Hunk, undone
from fleet_agent.repo.git import GitError
from fleet_agent.repo.workspace import Workspace

Passes = Callable[[Changes, Sequence[str]], Sequence[str]]  # which of the tests pass with these changes
_MAX_TESTS, _MAX_BASES, _MAX_RUNS = 12, 4, 10
_SLOW_RUN, _MAX_RUNS_IF_SLOW = 2.0, 1  # a run that takes more seconds than this is slow
_MAX_BYTES = 2**20


def find_change(workspace: Workspace, baseline: Baseline, given: str | None, passes: Passes) -> Change:
    """Return the change since the nearest commit where a failing test passes, or else the work in progress."""
    in_progress, tried = Change(), 0
    tests, test_files = list(baseline.suite.failing)[:_MAX_TESTS], {o.file for o in baseline.suite.failing.values()}
    with suppress(GitError):
        for base in git_log.bases(workspace.repo, given):
            paths = git_log.changed_since(workspace.repo, base.commit)
            tests_are_newer = not test_files.isdisjoint(paths)
            change = Change(_old_sources(workspace, base.commit, paths), has_new_tests=tests_are_newer)
            if change.old:
                tried += 1
                began = time.monotonic()
                if regressed := tuple(passes(change.old, tests)):
                    runs = _MAX_RUNS_IF_SLOW if time.monotonic() - began > _SLOW_RUN else _MAX_RUNS
                    change = replace(change, regressed=regressed)
                    culprits = _bisect_hunks(baseline, change, passes, runs)
                    return _with_blame(workspace, baseline, change, base.commit, culprits)
                if not in_progress.old and (base.is_work_in_progress or (tests_are_newer and tried == 1)):
                    in_progress = change
            if tests_are_newer or tried == _MAX_BASES:  # older commits did not have these tests
                break
    return in_progress


def _old_sources(workspace: Workspace, commit: str, paths: list[str]) -> dict[str, bytes]:
    def is_source(path: str) -> bool:
        deleted = path.endswith(".py") and not (workspace.repo / path).exists() and not workspace.is_protected(path)
        return deleted or (workspace.is_editable(path) and not path.endswith((".md", ".rst")))

    def is_text(content: bytes) -> bool:
        return len(content) < _MAX_BYTES and b"\0" not in content

    old = git_log.contents_at(workspace.repo, commit, list(filter(is_source, paths)))
    now = {path: workspace.original(path) or b"" for path in old}
    # A new file that is not code, such as a note, cannot have broken a test by being there.
    changed = {
        path: content
        for path, content in old.items()
        if content != now[path] and is_text(content) and is_text(now[path]) and (content or path.endswith(".py"))
    }
    for path, content in changed.items():  # both sides of a hunk may be shown
        workspace.secrets.scan(path)
        workspace.secrets.scan_version(path, content)
    return changed


def _bisect_hunks(baseline: Baseline, change: Change, passes: Passes, max_runs: int) -> list[Hunk]:
    """Return a small set of hunks that, when reverted, makes the regressed tests pass.

    Start with those that the tests ran. Then halve the set while one half is enough, and drop hunks one at a time.
    """
    failing = [baseline.suite.failing[name] for name in change.regressed]
    ran = {(path, line) for o in failing for path, lines in o.covered.items() for line in lines}
    ran |= {place for outcome in failing for place in outcome.frames}
    needed = change.hunks(baseline)
    reached = [hunk for hunk in needed if any((hunk.path, line) in ran for line in hunk.around)]
    runs = 0

    def fixes_tests(hunks: Sequence[Hunk]) -> bool:
        nonlocal runs
        runs += 1
        return runs <= max_runs and len(passes(undone(baseline, hunks), change.regressed)) == len(change.regressed)

    if 0 < len(reached) < len(needed) and fixes_tests(reached):
        needed = reached
    while len(needed) > 2:
        middle = len(needed) // 2
        half = next(filter(fixes_tests, (needed[:middle], needed[middle:])), None)
        if half is None:
            break
        needed = half
    for hunk in needed[::-1]:
        rest = [other for other in needed if other is not hunk]
        if rest and fixes_tests(rest):
            needed = rest
    return needed


def _with_blame(workspace: Workspace, baseline: Baseline, change: Change, base: str, needed: list[Hunk]) -> Change:
    """Return the change with these hunks as its culprits, and the commit that introduced the first."""
    if not needed:  # only the line endings differ
        return Change()
    path = needed[0].path
    commit = git_log.author_of(workspace.repo, base, path, baseline.source(path).content, needed[0].lines)
    return replace(change, culprits=tuple(needed), commit=commit)
