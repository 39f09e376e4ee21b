"""`fix` and `solve`: choosing the goal and the generators, and running the loop."""

import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from fleet_agent.agent.forks import Forks
from fleet_agent.agent.generator import Conversation
from fleet_agent.agent.moves import plan_for
from fleet_agent.core.baseline import Changes
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.generator import Arm
from fleet_agent.core.meter import OutOfTime
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.diagnosis.site import Site
from fleet_agent.errors import FleetError
from fleet_agent.judge.judge import Judge
from fleet_agent.judge.select import Ranked
from fleet_agent.judge.untested.checks import Checks
from fleet_agent.judge.untested.reward_model import RewardScorer
from fleet_agent.pipeline import loop
from fleet_agent.pipeline.bug_report import Reproduced, reproduce
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.goals.goal import Evaluator, Goal
from fleet_agent.pipeline.goals.tests_goal import TestsGoal
from fleet_agent.pipeline.goals.untested_goal import UntestedGoal
from fleet_agent.pipeline.inspection import Inspection, inspect
from fleet_agent.pipeline.job import Job, Resources
from fleet_agent.pipeline.models import LEADING
from fleet_agent.pipeline.reviewer import ModelReviewer
from fleet_agent.repairs.arms import conversation_arm, model_arms, plain_arms
from fleet_agent.repairs.small_model.generator import Writer
from fleet_agent.repo.patch_file import read_patch
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.evaluator import TestEvaluator
from fleet_agent.suite.ledger import Ledger

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.search.priors import Priors


class SearchJob(Job):
    def __init__(self, solver: Resources, context: RepairContext, run: Run, began: float) -> None:
        super().__init__(solver, context, run, began)
        self._writer = Writer(lambda: self._model.local, lambda: solver.strategy(self._task), self._priors, self._say)
        self._forks = Forks(plan_for(context.task.strategy, None).likeness)
        self._goal: Goal | None = None
        self._reproduced: Reproduced | None = None
        self._sites: Sequence[Site] = ()
        self._is_cut_short = False  # by the time limit or an error, so that the model is asked no more

    def _conclude(self, delivery: Delivery) -> Conclusion:
        with closing(self._pool()) as pool:
            goal, evaluator = self._with_tests(pool) if self._task.has_tests else self._without_tests(pool)
            if self._reproduced and goal.reached:
                reason = f"The model's test, {self._reproduced.path}, shows the problem, but pytest does not select it."
                return Conclusion(
                    "unsolved", warnings=(f"{reason} Name a folder of tests after `--`, with no -k or -m.",)
                )
            if not (self._inspection and goal.reached and self._run.header.job == "report"):
                return self._search(goal, evaluator, delivery)
            if reason := self._reproduce(self._inspection):
                return Conclusion("unsolved", warnings=(f"No test fails, and {reason}",))
        return self._conclude(delivery)

    def _search(self, goal: Goal, evaluator: Evaluator, delivery: Delivery) -> Conclusion:
        delivery.check_diagnosis(self._task.repo, self._inspection.diagnosis if self._inspection else [])
        ledger = Ledger(self._run, evaluator, self._task.attempts or 1, self._show)
        try:
            loop.search(self._solver.pursue(goal), lambda: self._arms(goal), ledger)
            self._limit = None if goal.reached or (ledger.may_attempt and ledger.may_screen) else "attempts"
        except OutOfTime:
            self._limit, self._is_cut_short = "time", True
            self._say("the time limit has passed: the search ends, and only a patch that passes is still checked")
        except Exception:
            self._is_cut_short = True
            # A patch that passes may be waiting to be verified.
            if self._inspection and not self._solver.meter.is_cancelled:
                with suppress(Exception):
                    goal.conclude()
            raise
        self._solver.meter.deadline = math.inf
        conclusion = goal.conclude()
        self._teach(conclusion)
        has_given_up = goal.author is not None and not goal.author.is_open
        if has_given_up and not goal.reached and not any(attempt.exchange for attempt in self._run.attempts):
            place = self._run.folder / "replies.jsonl"
            self._model.warnings.append(f"None of the model's replies held an edit that could be used: see {place}.")
        return self._reproduced.added_to(conclusion) if self._reproduced else conclusion

    def _best_so_far(self) -> Conclusion:
        if self._goal is None or (self._goal.reached and self._run.header.job == "report" and not self._run.attempts):
            return Conclusion("unsolved")
        conclusion = self._goal.conclude(in_haste=True)
        return self._reproduced.added_to(conclusion) if self._reproduced else conclusion

    def _with_tests(self, pool: Pool) -> tuple[Goal, Evaluator]:
        context, task, meter = self._context, self._task, self._solver.meter
        self._judge, sandbox = "tests", self._describe(pool)
        with meter.timing("first run"):
            self._inspection = found = inspect(context, pool, sandbox, self._say)
        if self._reproduced:  # a test that was just written from the user's words cannot be stale
            self._inspection = found = replace(found, change=replace(found.change, regressed=()))
        self._solver.observer.diagnosed(found.diagnosis)
        judge = Judge(found.suite, found.change, self._rejected())
        judge.reader = self._model.read if task.infills else None
        review = ModelReviewer(self._model, found.suite, lambda baseline: self._brief(baseline, self._sites), self._say)

        def reviewer(ranked: Sequence[Ranked]) -> list[str]:
            disagreement = self._reproduced.disagreement(found.suite, ranked[0]) if self._reproduced else []
            has_answered = bool(goal.author and goal.author.ended)  # a patch that needed no model does not wait for one
            if disagreement or not has_answered or not self._model.is_capable:
                return disagreement
            return ["The run ended before the model had reviewed the patch."] if self._is_cut_short else review(ranked)

        judge.reviewer = reviewer
        judge.tells_apart = lambda *patches: not self._is_cut_short and review.tells_apart(*patches)
        judge.is_general = lambda *doubted: not self._is_cut_short and review.is_general(*doubted)
        self._goal = goal = TestsGoal(found.baseline, found.change, context.locator, found.suite, judge, self._say)
        if task.reward_model != "auto" and not goal.reached:
            goal.tie_breaker = self._reward_scorer()
            self._judge = f"tests, with ties broken by {self._judge}"
        if task.update_tests:
            goal.take_test_update()
        return goal, TestEvaluator(found.suite.jobs, context.workspace, pool, meter)

    def _without_tests(self, pool: Pool) -> tuple[Goal, Evaluator]:
        context, budget = self._context, self._task.attempts or 1
        self._describe(pool)
        checks = Checks(context.task, context.workspace, context.modules, pool, self._say)
        scorer, baseline = self._reward_scorer(), context.workspace.baseline
        self._goal = goal = UntestedGoal(baseline, context.locator, checks, scorer, budget, self._rejected())
        return goal, goal

    def _reproduce(self, found: Inspection) -> str:
        """Lay the model's test of the report over the files, or return why there is none."""
        if not self._task.converses or found.suite.jobs.plain.command:
            return "a test of a report can be written only by a model, and only for pytest."
        if warning := self._model.too_small():
            return f"{warning} to write a test of your report. Name a larger one with --model or --server."
        self._reproduced = reproduced = reproduce(
            self._brief(found.baseline), found.suite, self._model.asker, self._say
        )
        if reproduced is None:
            return "the model wrote no test that fails for the reported reason. Add a traceback or an example."
        self._say(f"the model's test, {reproduced.path}, shows the problem")
        self._context = self._context.with_files(reproduced.changes, also_run=[reproduced.path])
        return ""

    def _arms(self, goal: Goal) -> list[Arm]:
        context, task = self._context, self._task
        self._sites = sites = goal.sites()
        arms, infill = list[Arm](), list[Arm]()
        if found := self._inspection:
            change, locator, fixes = found.change, context.locator, found.suite.own_fixes
            arms = plain_arms(task.generators, goal.baseline, sites, change, locator, context.modules, fixes)
        if task.infills:
            generators = self._solver.model_generators(self._writer, sites, not arms)
            infill = model_arms(sites, generators, can_screen=found is not None)
        if task.converses and self._solver.may_converse:
            brief, asker = self._brief(goal.baseline, sites), self._model.asker
            goal.author = Conversation(brief, asker, self._forks, task.strategy, self._solver.most_duds)
            is_beside_infill = bool(infill) and "conversation" not in task.generators
            share = self._model.share_beside_infill if is_beside_infill else lambda: LEADING
            arms.append(conversation_arm(goal.author, share))
        return arms + infill

    def _rejected(self) -> list[Changes]:
        patches = (each.diff.encode(errors="surrogateescape") for each in self._run.header.rejections)
        laid = self._reproduced.changes if self._reproduced else {}
        found = (read_patch(self._workspace, patch, "The rejected patch") for patch in patches)
        return [{path: content for path, content in changes.items() if path not in laid} for changes in found]

    def _show(self, attempt: Attempt) -> None:
        failing = len(self._goal.baseline.suite.failing) if self._goal else 0
        self._solver.observer.attempt(attempt, self._task.attempts or 1, failing)

    def _priors(self, model: "Model") -> "Priors | None":
        from fleet_agent.runs import priors

        path = self._task.priors
        return priors.for_run(path, model, self._run, self._solver.priors_seen) if path else None

    def _teach(self, conclusion: Conclusion) -> None:
        """Only a verified patch says which choices were right. Priors that cannot be kept cost no patch."""
        if self._task.priors and conclusion.verified and (lessons := self._writer.lessons(conclusion.kept)):
            from fleet_agent.runs import priors

            try:
                priors.teach_once(self._task.priors, self._writer.model, lessons, self._run)
            except FleetError as error:
                self._say(f"the priors were not updated: {error}")

    def _reward_scorer(self) -> RewardScorer:
        judge = self._model.judge()
        self._judge = judge.scorer.name
        return judge
