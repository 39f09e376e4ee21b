"""Comparing a patch's behaviour with the maintainers' fix, for cases that have no hidden test."""

from contextlib import closing
from pathlib import Path

from fleet_agent.bench.cases import Fix, commit_files, sandbox_for
from fleet_agent.bench.mining import code_of
from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.meter import Meter
from fleet_agent.judge.behaviour import observe
from fleet_agent.repo.patch_file import read_patch
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.triage import triage


def difference_from_theirs(fix: Fix, clone: Path, repo: Path, patch: bytes) -> str | None:
    """Return a call on which the two differ, "" if there is none, or None if they cannot be compared.

    Both run on the tests' calls and on variations of those. A call on which the maintainers' code crashes is left out.
    """
    workspace, jobs = Workspace(repo), Jobs(Task(tests=fix.pytest_args))
    with closing(Pool(lambda seed=0: sandbox_for(fix, repo), 1, Meter())) as pool:
        suite = triage(pool, jobs)
        baseline = Baseline(workspace.baseline.originals, suite=suite)
        origin = Origin("patch", "", "", tuple(suite.failing))
        sides = (read_patch(workspace, patch, "The patch"), code_of(commit_files(fix.fix_commit, clone)))
        ours, theirs = (Candidate.of_changes(baseline, changes, origin) for changes in sides)
        if ours.key == theirs.key:
            return ""
        seen = pool.run(lambda sandbox: observe([ours, theirs], suite, jobs, sandbox)) if suite.failing else {}
    return seen[theirs].difference(seen[ours]) if len(seen) == 2 else None
