"""The stages of a run, and their order."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fleet_agent.agent.search import AgentSearch
from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.step import Search
from fleet_agent.diagnosis.site import Site
from fleet_agent.judge.reviewer import Reviewer
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.pipeline.job import Job
from fleet_agent.pipeline.progress import Progress
from fleet_agent.repairs.certain import CertainRepairs
from fleet_agent.repairs.guesses import Guesses
from fleet_agent.repairs.queues import edit_queues, error_fixes
from fleet_agent.repairs.selection import PatchSelector
from fleet_agent.repairs.stale_tests import stale_test_fixes
from fleet_agent.suite.ledger import Ledger

# Nominal seconds for guesses after a capable model has run out of ideas, and after it has stopped and said why.
_EFFORT_AFTER_FAILURE = 30.0
_EFFORT_AFTER_STOP = 3.0


@dataclass(frozen=True)
class Stage:
    search: Callable[[Baseline], Search]
    reviewer: Reviewer | None = None


class Stages:
    def __init__(self, job: Job, found: Inspection, ledger: Ledger) -> None:
        self._job, self._found, self._ledger = job, found, ledger
        self._selector = PatchSelector(found.suite, found.change)

    def test_update(self) -> Stage:
        found = self._found
        return Stage(
            lambda baseline: CertainRepairs(
                stale_test_fixes(found.suite, baseline, found.change), baseline, self._ledger, self._selector
            )
        )

    def certain_repairs(self) -> Stage:
        return Stage(self._certain_repairs)

    def searches(self) -> Iterator[Stage]:
        """Yield the search stages. A capable model goes first, and reviews any guess that is made after it fails."""
        job = self._job
        if not (job.converses and job.model.is_capable):
            yield Stage(lambda baseline: self._guesses(baseline, math.inf, converses=job.converses))
            return
        reviewer = job.reviewer(self._found)
        yield Stage(self._agent, reviewer)
        if not job.notes.stop_reason:
            yield Stage(lambda baseline: self._guesses(baseline, _EFFORT_AFTER_FAILURE), reviewer)
        elif not blames_the_test(job.notes.stop_reason):  # a guess would only fit the code to a wrong test
            job.observer.say("the model has stopped; trying only the likeliest templates")
            yield Stage(lambda baseline: self._guesses(baseline, _EFFORT_AFTER_STOP, uses_model=False), reviewer)

    def finish(self, best: Progress) -> None:
        """Update the priors, and warn if the model never made a usable edit."""
        job = self._job
        if best.verdict:
            job.model.teach([step.key for step in best.steps])
        made_no_edit = job.run.replies and not any(attempt.exchange for attempt in job.run.attempts)
        if made_no_edit and best.baseline.suite.failing and not job.limit and not job.notes.stop_reason:
            replies = job.run.folder / "replies.jsonl"
            job.warnings.append(f"None of the model's replies contained an edit that could be used: see {replies}.")

    def _certain_repairs(self, baseline: Baseline) -> Search:
        job, found = self._job, self._found
        generators = error_fixes(job.task.generators, baseline, found.change, found.suite, job.context.locator.permits)
        return CertainRepairs(generators, baseline, self._ledger, self._selector)

    def _agent(self, baseline: Baseline) -> Search:
        return AgentSearch(self._job.conversation(baseline, self._sites(baseline)), baseline, self._ledger)

    def _guesses(
        self, baseline: Baseline, max_effort: float, converses: bool = False, uses_model: bool = True
    ) -> Search:
        job, found, sites = self._job, self._found, self._sites(baseline)
        permits = job.context.locator.permits
        edits = edit_queues(job.task.generators, baseline, sites, found.change, found.suite, permits)
        models = job.model_queues(baseline, sites, converses, is_only=not edits) if uses_model else []
        return Guesses([*edits, *models], baseline, self._ledger, self._selector, job.observer.say, max_effort)

    def _sites(self, baseline: Baseline) -> Sequence[Site]:
        sites = self._job.context.locator.sites(baseline, self._found.change)
        if sites:
            labels = ", ".join(site.span.label for site in sites[:3])
            self._job.observer.say(f"{len(baseline.suite.failing)} failing; looking in {labels}")
        return sites
