"""Track the best patch that the stages have found, and turn it into a conclusion."""

from dataclasses import replace

from fleet_agent.core.baseline import Changes
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.step import Step
from fleet_agent.judge.evidence import source_and_places
from fleet_agent.judge.judge import Case
from fleet_agent.pipeline.bug_report import Reproduced
from fleet_agent.pipeline.gaps import is_trusted, with_gaps
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.pipeline.job import Job
from fleet_agent.pipeline.progress import Progress
from fleet_agent.repairs.stale_tests import stale_tests

_MAX_REFUSALS, _MAX_TIES = 3, 16


class Results:
    def __init__(self, job: Job, found: Inspection, reproduced: Reproduced | None) -> None:
        self._job, self._found, self._reproduced = job, found, reproduced
        report_test = reproduced.changes if reproduced else {}
        self.case = Case(found.suite, found.change, job.rejected_patches(without=report_test))
        self.observer = job.observer
        self.ledger = job.ledger(found.suite.score)
        self.best = Progress(found.baseline, found.baseline)  # only a patch that has passed the final check, or none
        self._refusals: dict[Step, str] = {}
        self._unfinished: Changes = {}  # the latest steps that fix no test yet
        self._favourite: Step | None = None  # the reward model's choice among the closest attempts
        self._test_update: Changes = {}

    @property
    def is_settled(self) -> bool:
        """Whether the best patch fixes everything and is trusted, so the search can stop."""
        best = self.best
        return not best.baseline.suite.failing and is_trusted(best.doubts, best.verdict, self._job.task)

    def keep(self, progress: Progress) -> None:
        """Remember the patch if it is the best so far, and otherwise why it was refused."""
        verdict = progress.verdict
        if verdict is None:
            self._unfinished = progress.baseline.changes
        elif verdict.check.refusal:
            self.observer.say(f"refused: {verdict.check.refusal}")
            self._refusals[progress.steps[-1]] = verdict.check.refusal
            self.best = self.best.without_flaky(verdict.check.results.flaky)
        else:
            if verdict.doubts:
                self.observer.say(f"doubtful: {verdict.doubts[0]}")
            if progress.merit > self.best.merit or not self.best.steps:
                self.best = progress

    def add_last_resorts(self) -> None:
        """Without a trusted patch, check for outdated tests, and let the reward model pick a failing attempt."""
        job, found = self._job, self._found
        if self.is_settled and not self.best.doubts:
            return
        if not self.best.updates_tests:
            self._test_update = stale_tests(found.suite, found.baseline, found.change)
        if job.task.reward_model != "auto" and not self.best.steps and len(tied := self._closest()) > 1:
            scorer = job.model.judge()
            job.judge_name = f"tests, with ties broken by {scorer.scorer.name}"
            scores = scorer([step.candidate for step in tied])
            self._favourite = tied[scores.index(max(scores))]

    def conclusion(self) -> Conclusion:
        """Return the best result so far. This runs no code."""
        best = self.best
        if best.verdict:
            conclusion = self._verified()
        elif best.first.suite.failing:
            conclusion = self._unverified()
        else:
            conclusion = Conclusion("nothing_to_fix", flaky=tuple(sorted(best.first.suite.flaky)))
        conclusion = replace(conclusion, warnings=(*self._warnings(), *conclusion.warnings))
        if self._reproduced:
            conclusion = self._reproduced.added_to(conclusion)
        return with_gaps(conclusion, self._found, best.verdict, self._job.task)

    def _verified(self) -> Conclusion:
        best, suite = self.best, self.best.baseline.suite
        assert best.verdict is not None
        evidence = (*(source_and_places(step.candidate) for step in best.steps), *best.verdict.evidence)
        last, changes, new_tests = best.steps[-1], best.baseline.changes, list(best.verdict.check.new_tests)
        if not self._job.task.files:
            changes = {**changes, **best.verdict.added_tests}
            new_tests += best.verdict.added_ids
        return Conclusion(
            "unsolved" if suite.failing else "solved",
            changes=changes,
            new_tests=tuple(new_tests),
            verified=True,
            fixed=best.fixed,
            failing=tuple(suite.failing),
            flaky=tuple(sorted(suite.flaky | best.verdict.check.results.flaky)),
            doubts=tuple(best.doubts),
            finalists=(Finalist(last.key, changes, evidence), *last.alternatives),
            kept=tuple(step.key for step in best.steps),
            test_changes=self._test_update,
        )

    def _unverified(self) -> Conclusion:
        """Conclude with the closest attempt. It may even pass, if the run ended before its final check."""
        suite = self.best.first.suite
        closest = self._favourite or next(iter(self._closest()), None)
        broken = closest.evaluation.broken if closest else ()
        return Conclusion(
            "unsolved",
            changes=closest.candidate.changes if closest else self._unfinished,
            failing=() if closest and closest.is_complete else tuple(suite.failing),
            flaky=tuple(sorted(suite.flaky)),
            warnings=tuple(f"The closest attempt breaks {name.partition('[')[0]}." for name in broken[:1]),
            test_changes=self._test_update,
        )

    def _closest(self) -> list[Step]:
        """Return the attempts that tie for best. If one that passed was refused, others that pass are excluded."""
        refused = {step.key for step in self._refusals}
        steps = [step for step in self.ledger.steps if step.key not in refused]
        if refused:
            steps = [step for step in steps if not step.evaluation.clears]
        highest = max((step.merit for step in steps), default=None)
        return [step for step in steps if step.merit == highest][:_MAX_TIES]

    def _warnings(self) -> list[str]:
        change = self._found.change
        warnings = self._found.findings_in_tests(self.best.baseline.suite.failing.values())
        if self.best.baseline.suite.failing:
            reasons = list(dict.fromkeys(self._refusals.values()))[:_MAX_REFUSALS]
            warnings += [f"An attempt passed its tests, and was refused: {reason}." for reason in reasons]
        if self.best.updates_tests:
            warnings.append(
                f"The patch changes what the tests expect, to match {change.name}. Check that the new values are right."
            )
        if self._test_update:
            warnings.append(
                f"The tests passed before {change.name}. If that change was intended, they are out of date: "
                "run again with --update-tests, or apply `test_patch`."
            )
        return warnings
