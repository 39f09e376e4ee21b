"""Running a suite again when nothing has failed steadily, since one green run may have been luck."""

import re
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.core.outcome import SuiteResult
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.hash_seed import tests_with_sets
from fleet_agent.suite.jobs import Jobs, run_whole
from fleet_agent.suite.repeats import flaky_among

_SEEDS, _TESTS = 3, 40
_CHANCE = re.compile(r"\b(random|urandom|secrets|uuid[14]|faker|threading|concurrent\.futures|time_ns|microsecond)\b")


@dataclass(frozen=True)
class RedRun:
    seed: int
    failed: frozenset[str]  # less any that may have failed only because the rest of the suite was left out


def red_run(suite: SuiteResult, workspace: Workspace, jobs: Jobs, pool: Pool, whole: bool) -> RedRun | None:
    """Return a run in which a test fails, if one of a few does. Each has another hash seed, and none is traced.

    Unless `whole` is set, only those tests run that were flaky, make a set, or use a source of chance.
    """
    job = jobs.whole(suite, {})
    if not whole:
        suspects = [*sorted(suite.flaky), *tests_with_sets(suite, workspace), *_tests_with_chance(suite, workspace)]
        chosen = set(list(dict.fromkeys(suspects))[:_TESTS])
        if not chosen:
            return None
        job = replace(job, only=tuple(name for name in suite.order if name in chosen))
    for seed in range(1, _SEEDS + 1):
        with closing(pool.open(seed)) as sandbox:
            outcomes = run_whole(sandbox, job).outcomes
            failed = [name for name, outcome in outcomes.items() if outcome.failing and outcome.outcome != "timeout"]
            if failed and whole:
                return RedRun(seed, frozenset(failed))
            if failed:
                return RedRun(seed, suite.flaky.intersection(failed) | flaky_among(sandbox, jobs, suite, {}, failed))
    return None


def _tests_with_chance(suite: SuiteResult, workspace: Workspace) -> list[str]:
    ran = {path for outcome in suite.passing.values() for path in outcome.covered}
    files = {path for path in ran if _CHANCE.search(workspace.baseline.source(path).text)}
    return [name for name, outcome in suite.passing.items() if not files.isdisjoint(outcome.covered)]
