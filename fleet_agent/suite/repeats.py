"""Running tests several times over, to see whether they pass or fail by chance."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace
from statistics import fmean

from fleet_agent.core.baseline import Changes
from fleet_agent.core.outcome import COMMAND_ID, SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox.protocol import Sandbox, Screening
from fleet_agent.suite.jobs import Jobs, passing_among, run_whole
from fleet_agent.suite.screen import run_patches

_SLOW, _VERY_SLOW = 0.25, 3.0  # seconds for one run
_FEW_RUNS = 2  # of what is slow, or needs a new process each time. Twice as many for a single test
_RUNS, _MAX_TESTS = 16, 3  # for a rate


def repeated(
    sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: list[str], times: int
) -> list[set[str]]:
    """Run the tests up to `times` times, fewer if they are slow. Return for each run those not seen to fail."""
    if _seconds(jobs, suite, names) > _VERY_SLOW:
        times = 1
    return _runs(sandbox, jobs, suite, changes, names, times)


def pass_rates(
    sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: Sequence[str]
) -> dict[str, float]:
    """Return, for the first few of the tests, the share of its runs in which it passes."""
    ran = [name for name in names if name in suite.order and (name in suite.passing or name in suite.failing)]
    return {
        name: fmean(name in run for run in _runs(sandbox, jobs, suite, changes, [name], _RUNS))
        for name in ran[:_MAX_TESTS]
    }


def _runs(
    sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: list[str], times: int
) -> list[set[str]]:
    """pytest collects once and runs each repeat in a fork, where it can."""
    job = jobs.some(suite, changes, names)
    if job.command:
        return [set(passing_among(names, sandbox.run(job))) for _ in range(min(times, _FEW_RUNS))]
    few = min(times, _FEW_RUNS if len(names) > 1 else 2 * _FEW_RUNS)
    if _seconds(jobs, suite, names) > _SLOW:
        times = few
    earlier = tuple(name for name in job.only or () if name not in names)
    screening = Screening((), tuple(names), earlier=earlier, limits=job.limits)
    results = run_patches(replace(job, screening=screening), [[]] * times, sandbox)
    if all(result.swapped for result in results):
        runs = [set(names) - set(names[result.passed : result.passed + 1]) for result in results]
    else:
        runs = [set(passing_among(names, sandbox.run(job))) for _ in range(few)]
    if any(len(run) == len(names) for run in runs):
        return runs
    # Tests that never pass so may need each other, or a process of their own.
    if len(names) > 1 or names[0] not in suite.failing:
        job = jobs.whole(suite, changes)
    return [set(passing_among(names, run_whole(sandbox, job)))]


def _seconds(jobs: Jobs, suite: SuiteResult, names: list[str]) -> float:
    """Return how long one run of these tests takes, with the shared fixtures and the tests that must run first."""
    run = [COMMAND_ID] if jobs.plain.command else jobs.some(suite, {}, names).only or names
    outcomes = [suite.passing.get(name) or suite.failing.get(name) for name in run]
    fixtures = sum(outcome.fixture_seconds for outcome in outcomes if outcome)
    return sum(outcome.seconds for outcome in outcomes if outcome) + max(fixtures, suite.fixture_seconds)


def flaky_among(sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> set[str]:
    """Return those of the tests that both pass and fail, under one hash seed."""
    rates = pass_rates(sandbox, jobs, suite, changes, names)
    # A failing test has been seen to fail. A passing one may fail here only because other tests did not run.
    return {name for name, rate in rates.items() if rate > 0 and (name in suite.failing or rate < 1)}


def mostly_failing(sandbox: Sandbox, jobs: Jobs, seen: SuiteResult, changes: Changes, flaky: Set[str]) -> set[str]:
    """Return the flaky tests that failed in the run that was `seen`, or that fail as often as not."""
    rates = pass_rates(sandbox, jobs, seen, changes, sorted(flaky - seen.failing.keys()))
    return {name for name in flaky if name in seen.failing or rates.get(name, 1) <= 0.5}


def only_flaky(names: Iterable[str]) -> EnvironmentFault:
    """Return the error for a suite that is red only through flaky tests."""
    listed = "".join(f"\n  {name}" for name in sorted(names)[:8])
    return EnvironmentFault(
        f"These tests fail in some runs and pass in others, so no patch for them could be verified:{listed}\n"
        "Make them repeatable, for example with a fixed seed, or leave them out with pytest's --deselect."
    )
