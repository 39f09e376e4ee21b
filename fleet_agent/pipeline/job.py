"""One run's task, model and sandboxes, and the state that goes into its result."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Protocol

from fleet_agent.agent.branching import Branching, likeness_for
from fleet_agent.agent.context.relevance import Brief
from fleet_agent.agent.conversation import Setup
from fleet_agent.agent.edits.dependencies import lock_warnings
from fleet_agent.agent.edits.draft import changes_of
from fleet_agent.agent.forks import Forks
from fleet_agent.agent.loop import AgentLoop
from fleet_agent.agent.notes import Notes
from fleet_agent.agent.review import ReviewChat
from fleet_agent.agent.shell import SandboxShell
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.delivery.deliver import write_up
from fleet_agent.diagnosis.site import Site
from fleet_agent.judge.reviewer import Reviewer
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.host import Host
from fleet_agent.pipeline.inspection import Inspection, inspect
from fleet_agent.pipeline.models import RunModel
from fleet_agent.repairs.queues import ModelQueue, editor_queues
from fleet_agent.repo.change import Change
from fleet_agent.repo.patch_file import read_patch
from fleet_agent.runs.records import LeftOutEdit, Limit, Result
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.ledger import Ledger


class PartialResults(Protocol):
    def conclusion(self) -> Conclusion:
        """Return the best result so far, without running any code."""


class Job:
    def __init__(self, host: Host, context: RepairContext, run: Run) -> None:
        self._host, self.context, self.task, self.run = host, context, context.task, run
        self.meter, self.observer = host.meter, host.observer
        self.workspace = context.workspace  # patches are made against this, even if the context is replaced
        self.model = RunModel(host, context.task, run)
        self._forks = Forks(
            likeness_for(self.task.strategy), lambda: None if self.task.server else self.model.local.calibration
        )
        self._pool: Pool | None = None
        # The rest is recorded during the run, so that an interrupted run still has a result.
        self._inspection: Inspection | None = None
        self.results: PartialResults | None = None
        self.notes = Notes()
        self.limit: Limit | None = None
        self.warnings: list[str] = []
        self.sandbox_name = self.judge_name = ""

    def open_pool(self, context: RepairContext) -> Pool:
        """Start sandboxes for this context, and close any earlier ones."""
        self.close()
        self.context = context
        self._pool = self._host.pool(context)
        self.sandbox_name = self._pool.run(lambda sandbox: sandbox.description)
        self.observer.say(f"sandbox: {self.sandbox_name}")
        return self._pool

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def inspect(self, context: RepairContext, may_be_stale: bool = True) -> Inspection:
        """Run the tests on these files, and diagnose what fails. A test that was just written cannot be stale."""
        self.observer.stage("running the tests")
        pool, self.judge_name = self.open_pool(context), "tests"
        with self.meter.timing("first run"):
            found = inspect(context, pool, self.sandbox_name, self.observer.say)
        self._inspection = found if may_be_stale else replace(found, change=replace(found.change, regressed=()))
        return self._inspection

    def ledger(self, evaluate: Callable[[Candidate], Evaluation]) -> Ledger:
        return Ledger(self.run, evaluate, self.meter, self.observer, self._host.min_reward)

    def rejected_patches(self, without: Collection[str] = ()) -> list[Changes]:
        """Return the patches that the user has rejected, without their changes to the paths in `without`."""
        diffs = (each.diff.encode(errors="surrogateescape") for each in self.run.header.rejections)
        patches = (read_patch(self.workspace.on_disk, diff, "The rejected patch") for diff in diffs)
        return [{path: content for path, content in changes.items() if path not in without} for changes in patches]

    @property
    def converses(self) -> bool:
        return self.task.converses and self._host.may_converse

    def brief(self, baseline: Baseline, sites: Sequence[Site] = ()) -> Brief:
        """Return everything that a model may be told about the task."""
        context, task, found = self.context, self.task, self._inspection
        held_out = [name for name in task.holdout if not name.startswith("-")]
        held_out += found.suite.jobs.holdout if found else ()
        visible = context.visible(baseline, held_out)
        shown = [context.workspace.inside(path) or path for path in task.context]
        change = found.change if found else Change()
        return Brief(visible, task.prompt, context.scope, shown, sites, change, self.run.header.rejections)

    def setup(self, baseline: Baseline, sites: Sequence[Site] = ()) -> Setup:
        """Return what a conversation about this baseline needs."""
        brief = self.brief(baseline, sites)
        assert self._pool is not None
        return Setup(brief, self.model.asker, SandboxShell(brief.visible, self._pool, self.run), self.observer.detail)

    def conversation(self, baseline: Baseline, sites: Sequence[Site]) -> AgentLoop:
        branching = Branching(self._forks, self.model.asker, self.task.strategy)
        return AgentLoop(self.setup(baseline, sites), branching, self.notes, self._host.max_wasted)

    def reviewer(self, found: Inspection, template: str = "fix") -> Reviewer:
        """`template` names the first message of a review that has no conversation to continue."""
        sites = self.context.locator.sites(found.baseline, found.change)
        chat = ReviewChat(self.setup(found.baseline, sites), self.run, template)
        return Reviewer(chat, found.suite, self.observer.say)

    def model_queues(
        self, baseline: Baseline, sites: Sequence[Site], converses: bool, is_only: bool
    ) -> list[ModelQueue]:
        """Return the ways to use a small model: edits of one function, and a conversation if it is large enough."""
        queues = []
        if self.task.infills:
            queues = editor_queues(sites, self._host.model_generators(self.model.shared, sites, is_only))
        if converses and (not queues or "conversation" in self.task.generators or not self.model.is_tiny):
            conversation = self.conversation(baseline, sites)
            queues.append(ModelQueue(conversation, close=conversation.close))
        return queues

    def write_up(self, conclusion: Conclusion) -> Result:
        """Store the patches, and return the result."""
        run, found = self.run, self._inspection
        explanation, left_out = self.notes.on_patch(conclusion)
        if proposals := {edit.path: edit.text for edit in left_out if edit.is_proposal}:
            conclusion = replace(conclusion, test_changes=changes_of(proposals, self.workspace.baseline))
        result = write_up(run, self.workspace, conclusion)
        facts = {
            "explanation": explanation,
            "left_out": [LeftOutEdit(path=edit.path, reason=edit.reason) for edit in left_out],
            "requests": len(run.replies),
            "attempts": len(run.attempts),
            "screened": len(run.screenings),
            "seconds": round(time.monotonic() - self.meter.began, 2),
            "timings": self.meter.timings(),
            "limit": self.limit,
            "warnings": [*result.warnings, *self.warnings, *lock_warnings(conclusion.changes, self.workspace.baseline)],
            "run_dir": run.folder,
            "task": self.context.origin.name,
            "model": run.header.model,
            "steering": self.model.steering,
            "tokens": self.model.tokens,
            "sandbox": self.sandbox_name,
            "judge": self.judge_name,
            "searched": run.header.job != "verify",
            "diagnosis": found.diagnosis if found else [],
            "skipped": found.skipped if found else [],
        }
        return result.model_copy(update=facts)
