"""The final check: the whole suite in a fresh sandbox, and again where the patch could have passed by chance."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeVar

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.judge.coverage import Coverage
from fleet_agent.languages.python.support import removed_tests
from fleet_agent.sandbox.protocol import Job, Report
from fleet_agent.suite.breakage import passing_on_retry
from fleet_agent.suite.evasions import meddling, silenced
from fleet_agent.suite.hash_seed import may_depend_on_hashes
from fleet_agent.suite.jobs import passes, passing_among, run_whole
from fleet_agent.suite.other_tests import Checked
from fleet_agent.suite.repeats import flaky_among, mostly_failing, only_flaky, repeated
from fleet_agent.suite.score import SMALL_SUITE, reaching_tests, tampering
from fleet_agent.suite.suite import Suite, results_after
from fleet_agent.suite.triage import RUN_TRACE, TRACE, suite_of, without_flaky

Value = TypeVar("Value")
HOLDOUT_FAILS = "it fails a holdout test"
_SEEDS, _SEEDS_FOR_SETS = 1, 10  # further hash seeds; more for code whose order may depend on them
_REPEATS = 12  # runs of the fixed tests
_MAX_TESTS, _MAX_SENTINELS = 20, 8
_MAX_TRACED = 12  # tests. Of a large suite, only the fixed ones and a few others are traced


@dataclass(frozen=True)
class Verification:
    results: SuiteResult  # with the patch or, if it is refused, without it
    refusal: str = ""
    failure: Outcome | None = None  # of the test that the refusal names
    tests_run: int = 0
    others: Checked = field(default_factory=Checked)  # the project's other tests
    still_red: Set[str] = frozenset()  # flaky tests that the patch is not blamed for, and that keep the suite red
    new_tests: Sequence[str] = ()  # that the patch adds


class FinalCheck:
    """Checks that `fixed` and the patch's new tests pass, all that passed still does, and the holdout tests agree.

    What passed includes the project's other tests, where the task names only some or has a command.
    The runs start at once, in parallel, unless there is one core or a command that uses them all.
    """

    def __init__(self, suite: Suite, patch: Candidate, fixed: Sequence[str], report: Report | None = None) -> None:
        """`report` is of a traced run of all the tests in a fresh sandbox, if the caller has made one."""
        self._suite, self._baseline, self._changes, self._fixed = suite, patch.baseline, patch.changes, fixed
        self._paths, self._cancelled = patch.paths, threading.Event()
        self._removable = removed_tests(patch) if suite.jobs.task.update_tests else []
        jobs, before = suite.jobs, patch.baseline.suite
        self._threads = ThreadPoolExecutor(5) if suite.pool.size > 1 else None
        self._evasion = silenced(patch.baseline, patch.changes, jobs) or meddling(patch.baseline, patch.changes, True)

        self._job = whole = jobs.whole(before, patch.changes)
        is_one_run = bool(report or whole.command) or len(before.order) <= SMALL_SUITE
        others = list(filter(reaching_tests(patch, before).__contains__, before.passing))
        is_known = all(test.trace_is_whole for test in before.passing.values())
        self._has_all_tests = is_one_run or (is_known and len(others) <= _MAX_TRACED and len(fixed) <= _MAX_TESTS)
        some = whole if is_one_run else jobs.some(before, patch.changes, [*fixed[:_MAX_TESTS], *others[:_MAX_TRACED]])
        traced = replace(some, trace=TRACE, trace_total=RUN_TRACE)
        if is_one_run:
            self._whole = self._traced = self._start(lambda: report or self._run_fresh(traced))
        else:
            self._whole = self._start(lambda: self._run_fresh(whole))
            self._traced = self._start(lambda: suite.pool.run(lambda sandbox: sandbox.run(traced)))
        self._intermittent = self._start(self._find_intermittent)
        self._others = self._start(lambda: suite.others.check(before, patch.changes, self._cancelled))
        self.result = self._threads.submit(self._conclude).result if self._threads else cache(self._conclude)

    def coverage(self) -> Coverage:
        """Wait for the run that is traced."""
        if self._evasion or self._suite.jobs.plain.command:
            return Coverage({})
        return Coverage(self._traced().outcomes, self._has_all_tests)

    @property
    def has_refused(self) -> bool:
        """Whether the patch is refused. This waits for the whole check only if the traced run shows a failure."""
        meant_to_pass = {*self._fixed, *self._baseline.suite.passing}
        lost = [name for name, test in self.coverage().outcomes.items() if test.failing and name in meant_to_pass]
        return bool(self._evasion or lost) and bool(self.result().refusal)

    def close(self) -> None:
        """Start no more of the project's other tests."""
        self._cancelled.set()
        if self._threads:
            self._threads.shutdown(wait=False)

    def _start(self, work: Callable[[], Value]) -> Callable[[], Value]:
        """Start the work if there is a core for it, and return a function that waits for its result."""
        if self._threads and not self._evasion and not self._suite.jobs.plain.command:
            return self._threads.submit(work).result
        return cache(work)

    def _run_fresh(self, job: Job) -> Report:
        with closing(self._suite.pool.open()) as sandbox:
            return run_whole(sandbox, job)

    def _conclude(self) -> Verification:
        suite, baseline, changes, fixed = self._suite, self._baseline, self._changes, self._fixed
        before = baseline.suite
        if self._evasion:
            return Verification(before, self._evasion)
        report = self._whole()
        tests_run = _count(report.outcomes)
        lost = [name for name in before.passing if not passes(name, report) and name not in self._removable]
        retried = suite.pool.run(lambda sandbox: passing_on_retry(sandbox, suite.jobs, self._job, before, lost))
        report = replace(report, outcomes={**report.outcomes, **retried})
        lost = [name for name in (*lost, *fixed) if not passes(name, report)]
        before = without_flaky(before, _flaky(suite, baseline, lost[:_MAX_TESTS]))
        if lost := [name for name in lost if name not in before.flaky]:
            broken = [name for name in lost if name in before.passing]
            suite.add_sentinels(broken[:_MAX_SENTINELS])
            why = f"it breaks {broken[0]}" if broken else f"{lost[0]} fails in a fresh sandbox"
            return Verification(before, why, report.outcomes.get(lost[0]), tests_run)
        if tampered := tampering(report, before, suite.workspace):
            return Verification(before, f"it changes {tampered}", tests_run=tests_run)
        added = self._added_tests(report)
        tests_run += _count({name: test for name, test in added.items() if name not in report.outcomes})
        if failure := next((test for test in added.values() if test.failing), None):
            return Verification(before, f"its new test {failure.id} fails", failure, tests_run)
        after = results_after(before, report)
        if suite.holdout and not after.failing:
            held = self._run_fresh(suite.jobs.held_out(changes))
            tests_run += _count(held.outcomes)
            if len(passing_among(suite.holdout, held)) < len(suite.holdout):
                return Verification(before, HOLDOUT_FAILS, tests_run=tests_run)
        seen = replace(suite_of(report), earlier=after.earlier, collects_all=after.collects_all)
        still_red = suite.pool.run(lambda sandbox: mostly_failing(sandbox, suite.jobs, seen, changes, before.flaky))
        if intermittent := [name for name in self._intermittent() if name in after.passing]:
            flaky = _flaky(suite, baseline, [name for name in intermittent if name in before.failing])
            why = f"{intermittent[0]} passes only now and then"
            return Verification(without_flaky(before, flaky), why, tests_run=tests_run)
        if fixed and before.flaky.issuperset(fixed):
            return Verification(before, f"{fixed[0]} passes now and then without it too", tests_run=tests_run)
        others = self._others()
        tests_run += others.ran
        if others.broken:
            return Verification(before, f"it breaks {others.broken[0]}", others.failure, tests_run, others)
        return Verification(after, "", None, tests_run, others, still_red, list(added))

    def _added_tests(self, report: Report) -> dict[str, Outcome]:
        """Return the outcomes of the tests that the patch adds, also where the task's arguments leave them out."""
        before, jobs, outcomes = self._baseline.suite, self._suite.jobs, dict(report.outcomes)
        paths = [path for path in self._paths if self._suite.workspace.is_protected(path) and self._changes[path]]
        if job := jobs.of_added(paths, self._changes, outcomes):
            outcomes.update(self._run_fresh(job).outcomes)

        def is_new(test: Outcome) -> bool:
            function = re.escape(test.id.partition("[")[0].rpartition("::")[2])
            is_known = test.id in before.order or test.id in before.failing or test.id in before.passing
            return not is_known and not re.search(rf"def {function}\b", self._baseline.source(test.file).text)

        return {name: test for name, test in outcomes.items() if test.file in paths and is_new(test)}

    def _find_intermittent(self) -> list[str]:
        """Return those of the newly passing tests that fail again in some run, or under some hash seed."""
        suite, before, seen = self._suite, self._baseline.suite, suite_of(self._traced())
        fixed = [name for name in seen.passing if name not in before.passing and name not in before.flaky][:_MAX_TESTS]
        if not fixed:
            return []
        failing = {name: test for name, test in before.failing.items() if name not in seen.passing}
        after = replace(before, passing={**before.passing, **seen.passing}, failing=failing)
        seeds = _SEEDS_FOR_SETS if may_depend_on_hashes(self._baseline, self._changes) else _SEEDS
        for seed in range(1, seeds + 1):
            with closing(suite.pool.open(seed)) as sandbox:
                runs = repeated(sandbox, suite.jobs, after, self._changes, fixed, _REPEATS if seed == 1 else 1)
            if failed := [name for name in fixed if not all(name in run for run in runs)]:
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


def _count(outcomes: Mapping[str, Outcome]) -> int:
    return sum(outcome.outcome not in ("skipped", "broken") and not outcome.is_finding for outcome in outcomes.values())
