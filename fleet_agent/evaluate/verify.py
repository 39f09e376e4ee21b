"""The last word on a patch: the whole suite in a fresh sandbox, and then again where chance could have passed it."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.code.workspace import Workspace
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.evaluate import triage
from fleet_agent.evaluate.hashing import may_hang_on_hashes
from fleet_agent.evaluate.jobs import Jobs, passes, passing_among, run_whole, under
from fleet_agent.evaluate.pool import Pool
from fleet_agent.evaluate.score import tampering
from fleet_agent.evaluate.screen import run_patches
from fleet_agent.sandbox.protocol import Sandbox, Screening

_SEEDS, _SEEDS_FOR_SETS = 1, 10  # further hash seeds; more for code whose order may hang on them
_REPEATS, _REPEATS_IF_SLOW, _SLOW = 12, 2, 0.25  # runs of the fixed tests for each seed, and seconds
_CONTROLS = 16  # runs without the patch, of a test that passed only now and then with it
_MOST_TESTS = 20


@dataclass(frozen=True)
class Verification:
    suite: SuiteResult  # with the patch or, if there is an objection, without it
    objection: str = ""


class Verifier:
    def __init__(self, jobs: Jobs, workspace: Workspace, pool: Pool, holdout: Sequence[str]) -> None:
        """`holdout` has the ids of the held-out tests that must pass."""
        self._jobs, self._workspace, self._pool, self._holdout = jobs, workspace, pool, holdout

    def verify(self, baseline: Baseline, changes: Changes, fixed: Sequence[str]) -> Verification:
        """`fixed` pass, all that passed still does, nothing protected changes, and the holdout tests agree."""
        before, jobs = baseline.suite, self._jobs
        goes_on = len(fixed) < len(before.failing)  # and so needs the lines that each test now runs
        with closing(self._pool.open()) as sandbox:
            report = run_whole(sandbox, replace(jobs.whole(before, changes), trace=triage.TRACE if goes_on else 0))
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
            after = replace(after, earlier=tuple(n for n in before.earlier if n in after.passing or n in failing))
            if self._holdout and not failing:
                held = run_whole(sandbox, jobs.held_out(changes))
                if len(passing_among(self._holdout, held)) < len(self._holdout):
                    return Verification(before, "it fails a holdout test")
            if failing and not jobs.plain.command:
                after = triage.deepened(after, triage.watch(sandbox, jobs, after, changes))
        won = [name for name in after.passing if name not in before.passing][:_MOST_TESTS]
        if unsteady := self._unsteady(baseline, changes, after, won):
            flaky = self._flaky(baseline, [name for name in unsteady if name in before.failing])
            return Verification(triage.without_flaky(before, flaky), f"{unsteady[0]} passes only now and then")
        if fixed and before.flaky.issuperset(fixed):
            return Verification(before, f"{fixed[0]} passes now and then without it too")
        return Verification(after)

    def _unsteady(self, baseline: Baseline, changes: Changes, suite: SuiteResult, won: list[str]) -> list[str]:
        """Return those of the newly passing tests that fail again in some run, or under some hash seed."""
        seeds = _SEEDS_FOR_SETS if may_hang_on_hashes(baseline, changes) else _SEEDS
        for seed in range(1, seeds + 1) if won else ():
            with closing(self._pool.open(seed)) as sandbox:
                runs = self._repeated(sandbox, suite, changes, won, _REPEATS if seed == 1 else 1)
            if failed := [name for name in won if not all(name in run for run in runs)]:
                return failed
        return []

    def _flaky(self, baseline: Baseline, names: Sequence[str]) -> set[str]:
        """Return those of the tests that both pass and fail without the patch, under one hash seed."""
        suite, flaky = baseline.suite, set()
        with closing(self._pool.open()) as sandbox:
            for name in [name for name in names if name in suite.order][:3]:
                seen = {name in run for run in self._repeated(sandbox, suite, baseline.changes, [name], _CONTROLS)}
                # A failing test has been seen to fail. A passing one may fail here only for want of its company.
                if True in seen and (name in suite.failing or False in seen):
                    flaky.add(name)
        return flaky

    def _repeated(
        self, sandbox: Sandbox, suite: SuiteResult, changes: Changes, names: list[str], times: int
    ) -> list[set[str]]:
        """Run the tests several times, and return for each run those that were not seen to fail."""
        job = self._jobs.some(suite, changes, names)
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
            whole = job if len(names) == 1 and names[0] in suite.failing else self._jobs.whole(suite, changes)
            return [set(passing_among(names, run_whole(sandbox, whole)))]
        return [set(passing_among(names, sandbox.run(job))) for _ in range(times)]
