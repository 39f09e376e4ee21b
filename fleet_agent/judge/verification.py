"""The final check: the whole suite in a fresh sandbox, and again where the patch could have passed by chance."""

from collections.abc import Sequence, Set
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.sandbox.protocol import Report, Sandbox
from fleet_agent.suite.evasions import meddling, silenced
from fleet_agent.suite.hash_seed import may_hang_on_hashes
from fleet_agent.suite.jobs import passes, passing_among, run_whole
from fleet_agent.suite.repeats import flaky_among, only_flaky, pass_rates, repeated
from fleet_agent.suite.score import tampering
from fleet_agent.suite.suite import Suite, results_after
from fleet_agent.suite.triage import suite_of, without_flaky

HOLDOUT_FAILS = "it fails a holdout test"
_SEEDS, _SEEDS_FOR_SETS = 1, 10  # further hash seeds; more for code whose order may depend on them
_REPEATS = 12  # runs of the fixed tests
_MOST_TESTS, _MOST_SENTINELS = 20, 8


@dataclass(frozen=True)
class Verification:
    results: SuiteResult  # with the patch or, if it is refused, without it
    refusal: str = ""
    failure: Outcome | None = None  # of the test that the refusal names
    tests_run: int = 0
    notes: Sequence[str] = ()  # on the project's other tests that were left out
    unfinished: Sequence[str] = ()  # other tests that name the changed code, and that there was no time for
    still_red: Set[str] = frozenset()  # flaky tests that the patch is not blamed for, and that keep the suite red


def verify(suite: Suite, baseline: Baseline, changes: Changes, fixed: Sequence[str]) -> Verification:
    """Check that `fixed` pass, all that passed still does, nothing protected changes, and the holdout tests agree.

    What passed includes the project's other tests, where the task names only some or has a command.
    """
    before, jobs = baseline.suite, suite.jobs
    if why := silenced(baseline, changes, jobs) or meddling(baseline, changes, failing_only=True):
        return Verification(before, why)
    with closing(suite.pool.open()) as sandbox:
        report = run_whole(sandbox, jobs.whole(before, changes))
        tests_run = _count(report)
        lost = [name for name in (*before.passing, *fixed) if not passes(name, report)]
        before = without_flaky(before, _flaky(suite, baseline, lost[:_MOST_TESTS]))
        if lost := [name for name in lost if name not in before.flaky]:
            broken = [name for name in lost if name in before.passing]
            suite.add_sentinels(broken[:_MOST_SENTINELS])
            why = f"it breaks {broken[0]}" if broken else f"{lost[0]} fails in a fresh sandbox"
            return Verification(before, why, report.outcomes.get(lost[0]), tests_run)
        if tampered := tampering(report, before, suite.workspace):
            return Verification(before, f"it changes {tampered}", tests_run=tests_run)
        after = results_after(before, report)
        if suite.holdout and not after.failing:
            held = run_whole(sandbox, jobs.held_out(changes))
            tests_run += _count(held)
            if len(passing_among(suite.holdout, held)) < len(suite.holdout):
                return Verification(before, HOLDOUT_FAILS, tests_run=tests_run)
        with_flaky = replace(suite_of(report), earlier=after.earlier, collects_all=after.collects_all)
        still_red = _red_among_flaky(suite, sandbox, with_flaky, before.flaky, changes)
    if unsteady := _unsteady(suite, baseline, changes, after):
        flaky = _flaky(suite, baseline, [name for name in unsteady if name in before.failing])
        why = f"{unsteady[0]} passes only now and then"
        return Verification(without_flaky(before, flaky), why, tests_run=tests_run)
    if fixed and before.flaky.issuperset(fixed):
        return Verification(before, f"{fixed[0]} passes now and then without it too", tests_run=tests_run)
    others = suite.others.check(before, changes)
    tests_run += others.ran
    if others.broken:
        return Verification(before, f"it breaks {others.broken[0]}", others.failure, tests_run, others.notes)
    return Verification(after, "", None, tests_run, others.notes, others.unfinished, still_red)


def _unsteady(suite: Suite, baseline: Baseline, changes: Changes, after: SuiteResult) -> list[str]:
    """Return those of the newly passing tests that fail again in some run, or under some hash seed."""
    won = [name for name in after.passing if name not in baseline.suite.passing][:_MOST_TESTS]
    if not won:
        return []
    seeds = _SEEDS_FOR_SETS if may_hang_on_hashes(baseline, changes) else _SEEDS
    for seed in range(1, seeds + 1):
        with closing(suite.pool.open(seed)) as sandbox:
            runs = repeated(sandbox, suite.jobs, after, changes, won, _REPEATS if seed == 1 else 1)
        if failed := [name for name in won if not all(name in run for run in runs)]:
            return failed
    return []


def _flaky(suite: Suite, baseline: Baseline, names: Sequence[str]) -> set[str]:
    """Return those of the tests that both pass and fail without the patch. Raises if no other test fails."""
    if not names:
        return set()
    with closing(suite.pool.open()) as sandbox:
        flaky = flaky_among(sandbox, suite.jobs, baseline.suite, baseline.changes, names)
    failing = baseline.suite.failing.keys()
    if failing and failing <= flaky:
        raise only_flaky(failing)
    return flaky


def _red_among_flaky(suite: Suite, sandbox: Sandbox, seen: SuiteResult, flaky: Set[str], changes: Changes) -> set[str]:
    """Return the flaky tests that failed in this run, or that fail as often as not."""
    rates = pass_rates(sandbox, suite.jobs, seen, changes, sorted(flaky - seen.failing.keys()))
    return {name for name in flaky if name in seen.failing or rates.get(name, 1) <= 0.5}


def _count(report: Report) -> int:
    return sum(
        outcome.outcome not in ("skipped", "broken") and not outcome.is_finding for outcome in report.outcomes.values()
    )
