"""Running tests several times over, to see whether they pass or fail by chance."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from fleet_agent.core.baseline import Changes
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox.protocol import Sandbox, Screening
from fleet_agent.suite.jobs import Jobs, passing_among, run_whole
from fleet_agent.suite.screen import run_patches

_REPEATS_IF_SLOW, _SLOW = 2, 0.25  # runs, and seconds
_RUNS, _MOST_TESTS = 16, 3  # for a rate


def repeated(
    sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: list[str], times: int
) -> list[set[str]]:
    """Run the tests several times, and return for each run those that were not seen to fail."""
    job = jobs.some(suite, changes, names)
    outcomes = [suite.passing.get(name) or suite.failing[name] for name in job.only or names]
    if job.command or sum(o.seconds + o.fixture_seconds for o in outcomes) > _SLOW:
        times = min(times, _REPEATS_IF_SLOW * (1 if len(names) > 1 or job.command else 2))
    if not job.command:
        earlier = tuple(name for name in job.only or () if name not in names)
        screening = Screening((), tuple(names), earlier=earlier, limits=job.limits)
        results = run_patches(replace(job, screening=screening), [[]] * times, sandbox)
        runs = [set(names) - set(names[result.passed : result.passed + 1]) for result in results]
        # Tests that never pass in a fork may need each other, or a process of their own.
        if all(result.swapped for result in results) and any(len(run) == len(names) for run in runs):
            return runs
        whole = job if len(names) == 1 and names[0] in suite.failing else jobs.whole(suite, changes)
        return [set(passing_among(names, run_whole(sandbox, whole)))]
    return [set(passing_among(names, sandbox.run(job))) for _ in range(times)]


def pass_rates(
    sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: Sequence[str]
) -> dict[str, float]:
    """Return, for the first few of the tests, the share of its runs in which it passes."""
    ran = [name for name in names if name in suite.order and (name in suite.passing or name in suite.failing)]
    return {
        name: fmean(name in run for run in repeated(sandbox, jobs, suite, changes, [name], _RUNS))
        for name in ran[:_MOST_TESTS]
    }


def flaky_among(sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> set[str]:
    """Return those of the tests that both pass and fail, under one hash seed."""
    rates = pass_rates(sandbox, jobs, suite, changes, names)
    # A failing test has been seen to fail. A passing one may fail here only for want of its company.
    return {name for name, rate in rates.items() if rate > 0 and (name in suite.failing or rate < 1)}


def only_flaky(names: Iterable[str]) -> EnvironmentFault:
    """Return the error for a suite that is red only through flaky tests."""
    listed = "".join(f"\n  {name}" for name in sorted(names)[:8])
    return EnvironmentFault(
        f"These tests fail in some runs and pass in others, so no patch for them could be verified:{listed}\n"
        "Make them repeatable, for example with a fixed seed, or leave them out with pytest's --deselect."
    )
