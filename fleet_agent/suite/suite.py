"""A task's tests, with the pool of sandboxes that runs them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.languages.python.support import removed_tests
from fleet_agent.languages.registry import is_test_file
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Report
from fleet_agent.suite.jobs import Jobs, appeared, of_new_files, passes, passing_among, run_whole, under
from fleet_agent.suite.other_tests import OtherTests
from fleet_agent.suite.score import score
from fleet_agent.suite.triage import TRACE, check_usable, suite_of, triage, watch, with_watch_details, without_flaky


class Suite:
    """Creating a Suite runs the tests on the unchanged code. `first` has the results."""

    def __init__(
        self,
        task: Task,
        workspace: Workspace,
        modules: Mapping[str, str],
        pool: Pool,
        placeholders: Mapping[str, str] | None = None,
    ) -> None:
        self.workspace, self.modules, self.pool = workspace, modules, pool
        held = self._run_holdout(Jobs(task)) if task.holdout else Report({})
        self.jobs = Jobs(task, tuple(filter(None, held.outcomes)), workspace.baseline.originals)
        self.holdout = [name for name, outcome in held.outcomes.items() if outcome.outcome != "skipped"]
        self.others = OtherTests(self.jobs, workspace, pool)
        self._sentinels: dict[str, None] = {}
        self._latest: tuple[Changes, Report | None] = ({}, None)
        self.first = triage(pool, self.jobs, placeholders or {})
        outcomes = [*held.outcomes.values(), *self.first.failing.values(), *self.first.passing.values()]
        # Whatever pytest collects is a test, unless it is source with a doctest or a linter's check.
        workspace.protect(o.file for o in outcomes if o.file and not o.in_source and o.outcome != "broken")

    def score(self, candidate: Candidate) -> Evaluation:
        """Test a candidate, without a model's new tests, so that they cannot be what makes another test pass."""
        if candidate.origin.generator == "conversation" and not self.jobs.task.update_tests:
            candidate = replace(candidate, edits=tuple(e for e in candidate.edits if not is_test_file(e.path)))
        results = self.with_sentinels(candidate.baseline.suite)
        may_go = removed_tests(candidate) if self.jobs.task.update_tests else []
        results = replace(results, passing={name: test for name, test in results.passing.items() if name not in may_go})
        evaluation = score(candidate, results, self.jobs, self.workspace, self._run_warm, self._run_all)
        if evaluation.fixed:
            self.add_sentinels(evaluation.broken[:1])
        return evaluation

    def add_sentinels(self, names: Iterable[str]) -> None:
        """Run these tests for every later candidate, since they have caught one."""
        self._sentinels.update(dict.fromkeys(names))

    def with_sentinels(self, results: SuiteResult) -> SuiteResult:
        return replace(results, sentinels=tuple(name for name in self._sentinels if name in results.passing))

    def advance(self, baseline: Baseline, changes: Changes) -> Baseline:
        """Return the baseline with these changes, and with all that a search needs to know of its tests."""
        job = replace(self.jobs.whole(baseline.suite, changes), trace=TRACE)
        results = results_after(baseline.suite, self.report_of(changes) or self._run_all(job))
        if results.failing and not job.command:
            results = with_watch_details(
                results, self.pool.run(lambda sandbox: watch(sandbox, self.jobs, results, changes))
            )
        return Baseline(baseline.originals, changes, results)

    def run(self, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> Report:
        return self._run_warm(self.jobs.some(suite, changes, names))

    def report_of(self, changes: Changes) -> Report | None:
        """Return the latest run of all the tests in a fresh sandbox, if it had these changes."""
        edits, report = self._latest
        return report if edits == changes else None

    def run_new_tests(self, changes: Changes, files: Mapping[str, str]) -> dict[str, Outcome]:
        """Run only these test files, which are given by their text."""
        edits = {**changes, **{path: text.encode(errors="replace") for path, text in files.items()}}
        job = replace(self.jobs.of_files(list(files), edits), trace=TRACE)
        return of_new_files(self.pool.run(lambda sandbox: run_whole(sandbox, job)), files, self.first)

    def passing(self, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> list[str]:
        return passing_among(names, self.run(suite, changes, names))

    def own_fixes(self, baseline: Baseline) -> Changes:
        """Return the files as the command's tools rewrite them, when they are asked for their safe fixes."""
        job = replace(self.jobs.plain, command=self.jobs.plan.fix_script, edits=baseline.changes, rewrites=True)
        written = self._run_warm(job).rewritten if job.command else {}
        return {path: content for path, content in written.items() if path in baseline.files}

    def sufficiency(self, results: SuiteResult, wanted: Sequence[str]) -> Callable[[Changes], bool]:
        """Return a check that with some changes the `wanted` tests pass, and so do those that run changed files."""

        def suffices(changes: Changes) -> bool:
            guards = [name for name, outcome in results.passing.items() if outcome.covered.keys() & changes.keys()]
            guards = list(results.passing) if self.jobs.plain.command else guards
            names = list(dict.fromkeys([*wanted, *guards]))
            report = self._run_warm(self.jobs.some(results, changes, names, wanted[:1]))
            return len(passing_among(names, report)) == len(names) and not appeared(report, results)

        return suffices

    def _run_warm(self, job: Job) -> Report:
        return self.pool.run(lambda sandbox: sandbox.run(job))

    def _run_all(self, job: Job) -> Report:
        """Run a job of all the tests as the final check would, so that it need not run them again."""
        with closing(self.pool.open()) as sandbox:
            report = run_whole(sandbox, job)
        ended = {name for name, test in report.outcomes.items() if test.outcome != "timeout"}
        if not report.stopped and ended.issuperset(report.collected):
            self._latest = job.edits, report
        return report

    def _run_holdout(self, jobs: Jobs) -> Report:
        report = self.pool.run(lambda sandbox: run_whole(sandbox, jobs.held_out({})))
        check_usable(report, jobs.held_out({}))
        return report


def results_after(before: SuiteResult, report: Report) -> SuiteResult:
    """Return where the suite stands after a run of all of it. A test that is skipped or gone has not been fixed."""
    seen = without_flaky(suite_of(report), set(before.flaky))
    failing = dict(seen.failing)
    for name, outcome in before.failing.items():
        if not passes(name, report) and not any(under(other, name) for other in seen.failing):
            failing[name] = outcome
    return replace(
        seen,
        failing=failing,
        blocked=before.blocked,
        touched=before.touched,
        earlier=tuple(name for name in before.earlier if name in seen.passing or name in failing),
        collects_all=before.collects_all,
        fixture_seconds=max(before.fixture_seconds, seen.fixture_seconds),
    )
