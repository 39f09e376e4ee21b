"""The last word on a patch: the whole suite in a fresh sandbox, and then again where chance could have passed it."""

from collections.abc import Sequence, Set
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Report, Sandbox
from fleet_agent.suite import triage
from fleet_agent.suite.evasions import meddling, silenced
from fleet_agent.suite.hash_seed import may_hang_on_hashes
from fleet_agent.suite.jobs import Jobs, passes, passing_among, run_whole, under
from fleet_agent.suite.other_tests import OtherTests
from fleet_agent.suite.repeats import flaky_among, only_flaky, pass_rates, repeated
from fleet_agent.suite.score import tampering

HOLDOUT_FAILS = "it fails a holdout test"
_SEEDS, _SEEDS_FOR_SETS = 1, 10  # further hash seeds; more for code whose order may hang on them
_REPEATS = 12  # runs of the fixed tests
_MOST_TESTS = 20


@dataclass(frozen=True)
class Verification:
    suite: SuiteResult  # with the patch or, if there is an objection, without it
    objection: str = ""


class Verifier:
    def __init__(self, jobs: Jobs, workspace: Workspace, pool: Pool, holdout: Sequence[str]) -> None:
        """`holdout` has the ids of the held-out tests that must pass."""
        self._jobs, self._workspace, self._pool, self._holdout = jobs, workspace, pool, holdout
        self._others = OtherTests(jobs, workspace, pool)
        self.notes: list[str] = []  # what the last check of the project's other tests left out
        self.tests_run = 0  # by the last check
        self.still_red: set[str] = set()  # flaky tests that the patch is not blamed for, and that keep the suite red

    def verify(self, baseline: Baseline, changes: Changes, fixed: Sequence[str]) -> Verification:
        """`fixed` pass, all that passed still does, nothing protected changes, and the holdout tests agree.

        What passed includes the project's other tests, where the task names only some or has a command.
        """
        before, jobs = baseline.suite, self._jobs
        if why := silenced(baseline, changes, jobs) or meddling(baseline, changes, failing_only=True):
            return Verification(before, why)
        goes_on = len(fixed) < len(before.failing)  # and so needs the lines that each test now runs
        with closing(self._pool.open()) as sandbox:
            report = run_whole(sandbox, replace(jobs.whole(before, changes), trace=triage.TRACE if goes_on else 0))
            self.tests_run = _count(report)
            lost = [name for name in (*before.passing, *fixed) if not passes(name, report)]
            if lost:
                before = triage.without_flaky(before, self._flaky(baseline, lost[:_MOST_TESTS]))
            if lost := [name for name in lost if name not in before.flaky]:
                caught = [name for name in lost if name in before.passing][:8]
                why = f"it breaks {caught[0]}" if caught else f"{lost[0]} fails in a fresh sandbox"
                return Verification(replace(before, sentinels=tuple(dict.fromkeys([*before.sentinels, *caught]))), why)
            if tampered := tampering(report, before, self._workspace):
                return Verification(before, f"it changes {tampered}")
            seen = triage.without_flaky(triage.suite_of(report), set(before.flaky))
            # A test that is skipped or gone has not been fixed.
            failing = dict(seen.failing) | {
                name: outcome
                for name, outcome in before.failing.items()
                if not passes(name, report) and not any(under(other, name) for other in seen.failing)
            }
            after = replace(seen, failing=failing, blocked=before.blocked, touched=before.touched)
            earlier = tuple(name for name in before.earlier if name in after.passing or name in failing)
            after = replace(after, earlier=earlier, collects_all=before.collects_all)
            if self._holdout and not failing:
                held = run_whole(sandbox, jobs.held_out(changes))
                self.tests_run += _count(held)
                if len(passing_among(self._holdout, held)) < len(self._holdout):
                    return Verification(before, HOLDOUT_FAILS)
            others = self._others.check(before, changes)
            self.notes, self.tests_run = list(others.notes), self.tests_run + others.ran
            if others.broken:
                return Verification(before, f"it breaks {others.broken[0]}")
            whole = replace(triage.suite_of(report), earlier=earlier, collects_all=before.collects_all)
            red = self._red_among_flaky(sandbox, whole, before.flaky, changes)
            if failing and not jobs.plain.command:
                after = triage.deepened(after, triage.watch(sandbox, jobs, after, changes))
        won = [name for name in after.passing if name not in before.passing][:_MOST_TESTS]
        if unsteady := self._unsteady(baseline, changes, after, won):
            flaky = self._flaky(baseline, [name for name in unsteady if name in before.failing])
            return Verification(triage.without_flaky(before, flaky), f"{unsteady[0]} passes only now and then")
        if fixed and before.flaky.issuperset(fixed):
            return Verification(before, f"{fixed[0]} passes now and then without it too")
        self.still_red = red
        return Verification(after)

    def _unsteady(self, baseline: Baseline, changes: Changes, suite: SuiteResult, won: list[str]) -> list[str]:
        """Return those of the newly passing tests that fail again in some run, or under some hash seed."""
        seeds = _SEEDS_FOR_SETS if may_hang_on_hashes(baseline, changes) else _SEEDS
        for seed in range(1, seeds + 1) if won else ():
            with closing(self._pool.open(seed)) as sandbox:
                runs = repeated(sandbox, self._jobs, suite, changes, won, _REPEATS if seed == 1 else 1)
            if failed := [name for name in won if not all(name in run for run in runs)]:
                return failed
        return []

    def _flaky(self, baseline: Baseline, names: Sequence[str]) -> set[str]:
        """Return those of the tests that both pass and fail without the patch. Raises if no other test fails."""
        with closing(self._pool.open()) as sandbox:
            flaky = flaky_among(sandbox, self._jobs, baseline.suite, baseline.changes, names)
        failing = flaky.intersection(baseline.suite.failing)
        if failing and not baseline.changes and failing == baseline.suite.failing.keys():
            raise only_flaky(failing)
        self.still_red |= failing
        return flaky

    def _red_among_flaky(self, sandbox: Sandbox, seen: SuiteResult, flaky: Set[str], changes: Changes) -> set[str]:
        """Return the flaky tests that failed in this run, or that fail as often as not."""
        rates = pass_rates(sandbox, self._jobs, seen, changes, sorted(flaky - seen.failing.keys()))
        return {name for name in flaky if name in seen.failing or rates.get(name, 1) <= 0.5}


def _count(report: Report) -> int:
    return sum(
        outcome.outcome not in ("skipped", "broken") and not outcome.is_finding for outcome in report.outcomes.values()
    )
