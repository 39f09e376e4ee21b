"""`verify`: the judgement of a search, for a patch from anywhere. There is no search."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.judge import changed_tests
from fleet_agent.judge.changed_tests import Outcomes
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.judge import Judge
from fleet_agent.judge.signs import signs_against
from fleet_agent.languages.python.support import support_files
from fleet_agent.languages.registry import is_test_or_settings
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.inspection import Inspection, inspect
from fleet_agent.pipeline.job import Job
from fleet_agent.pipeline.reviewer import ModelReviewer
from fleet_agent.repo.change import Change
from fleet_agent.repo.git_log import UNCOMMITTED
from fleet_agent.runners.pytest import TEST_FILE
from fleet_agent.runs.transcript import transcribe
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.jobs import run_whole
from fleet_agent.suite.other_tests import OtherTests
from fleet_agent.suite.triage import TRACE

_LISTED = 10


class VerifyJob(Job):
    """Its context holds the files from before the patch. The patch's tests are laid over those first."""

    def _conclude(self, delivery: Delivery) -> Conclusion:
        given = self._context
        patch = given.patch
        while True:  # again, if running the tests shows that more of the patch's files belong to them
            tests = {path: content for path, content in patch.items() if given.workspace.is_protected(path)}
            source = {path: content for path, content in patch.items() if path not in tests}
            self._context = context = given.with_files(tests)
            with closing(self._pool()) as pool:
                self._inspection = found = inspect(context, pool, self._describe(pool), self._say)
                self._judge = "tests"
                self._say("running the tests with the patch")
                after = _outcomes(found, pool, source, trace=TRACE)
                more = _tests_among(source, context, [*_outcomes_before(found).values(), *after.values()])
                if not more:
                    return self._compared(found, pool, tests, source, after)
            given.workspace.protect(more)

    def _compared(self, found: Inspection, pool: Pool, tests: Changes, source: Changes, after: Outcomes) -> Conclusion:
        before = self._workspace.baseline
        origin = Origin("patch", ", ".join(source), "as given", tuple(found.baseline.suite.failing), reasoned=True)
        candidate = Candidate.of_changes(found.baseline, source, origin)
        old_tests = {path: before.originals.get(path) for path in tests}
        old = _outcomes(found, pool, old_tests) if tests else {}
        old_after = _outcomes(found, pool, {**old_tests, **source}) if tests and source else old
        runs = [old, old_after, _outcomes_before(found), after]
        if tests:
            others = OtherTests(found.suite.jobs, found.suite.workspace, pool)
            versions: list[Changes] = [old_tests, {**old_tests, **source}, {}, source]
            unchosen = others.outcomes(versions, list(tests))
            runs = [{**other, **chosen} for other, chosen in zip(unchosen, runs, strict=False)] or runs
        doubts = [*changed_tests.weakened(*runs), *changed_tests.lost_checks(before, tests, old, after)]
        doubts = [*doubts, *changed_tests.weakened_doctests(candidate)][:_LISTED]
        conclusion = self._judged(found, candidate, source, after)
        if unrun := changed_tests.lines_not_run(candidate, after):
            conclusion = replace(
                conclusion, warnings=(*conclusion.warnings, f"No test runs these changed lines: {unrun}.")
            )
        doubts += [doubt for doubt in conclusion.doubts if doubt not in doubts]
        return replace(
            conclusion,
            status="unsolved" if doubts and not conclusion.verified else conclusion.status,
            changes=self._context.patch,
            warnings=tuple(warning for warning in conclusion.warnings if warning not in doubts),
            doubts=tuple(doubts),
            new_tests=tuple(name for name in after if name not in old and tests),
        )

    def _judged(self, found: Inspection, candidate: Candidate, source: Changes, after: Outcomes) -> Conclusion:
        suite, was = found.suite, found.baseline.suite
        checked = suite.verifier.verify(
            found.baseline, source, [n for n in was.failing if n in after and after[n].passed]
        )
        if checked.objection:
            failing = tuple(name for name, test in after.items() if test.failing)
            return Conclusion("unsolved", failing=failing, warnings=(f"The patch is refused: {checked.objection}.",))
        fixed = tuple(name for name in was.failing if name not in checked.suite.failing)
        conclusion = Conclusion("unsolved", fixed=fixed, failing=tuple(checked.suite.failing), verified=bool(fixed))
        conclusion = replace(conclusion, flaky=tuple(sorted(checked.suite.flaky)))
        if not fixed:
            signs = signs_against(Evidence(candidate, Evaluation(reward=0)), Change())
            notes = ("No test fails without the patch, so none confirms it.", *signs.values())
            return conclusion if conclusion.failing else replace(conclusion, status="unverified", warnings=notes)
        # Someone who undoes a commit means to. Only work that is not committed could be lost.
        judge = Judge(suite, found.change if found.change.commit == UNCOMMITTED else Change())
        if self._task.server or self._task.model != "auto":
            self._say(f"reviewer: {self._model.asker.chat.name}")
            review = ModelReviewer(self._model, suite, self._brief, self._say)
            judge.reviewer, judge.is_general = review, review.is_general
        evaluation = Evaluation(reward=len(fixed) / len(was.failing), fixed=fixed, clears=not conclusion.failing)
        best = judge.reviewed(judge.rank([(candidate, evaluation)]))[0]
        self._run.add(transcribe(candidate, evaluation, ()))
        return replace(
            conclusion,
            status="unsolved" if conclusion.failing else "solved",
            doubts=tuple(best.doubts),
            finalists=(Finalist(candidate.key, self._context.patch, best.summary),),
            kept=(candidate.key,),
        )


def _tests_among(source: Changes, context: RepairContext, outcomes: Sequence[Outcome]) -> set[str]:
    """Return the files that belong to the tests though no path shows it: what pytest collects, and support code."""
    tests = [test for test in outcomes if not test.in_source and test.outcome != "broken"]
    collected = set() if context.task.command else {test.file for test in tests}
    files = {path: content for path, content in source.items() if content is not None}
    files |= context.workspace.baseline.files  # a file that was there is judged as it was
    modules = {path: path for path in files if path.endswith(".py")}
    users = {*collected, *filter(TEST_FILE.search, files)}
    support = support_files(Baseline(files), modules, users, lambda path: path in users or is_test_or_settings(path))
    return (source.keys() & (collected | support)) - {path for path, _ in context.scope.entries}


def _outcomes(found: Inspection, pool: Pool, changes: Changes, trace: int = 0) -> Outcomes:
    job = replace(found.suite.jobs.whole(found.baseline.suite, changes), trace=trace)
    return pool.run(lambda sandbox: run_whole(sandbox, job)).outcomes


def _outcomes_before(found: Inspection) -> Outcomes:
    suite = found.baseline.suite
    return {**suite.skipped, **suite.passing, **suite.failing}
