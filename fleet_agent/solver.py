"""One task from start to end: the sandbox and the model, the search, and a result whatever happens."""

import hashlib
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_agent.context import RepairContext
from fleet_agent.delivery.deliver import Delivery, write_up
from fleet_agent.errors import FleetError, InputError
from fleet_agent.evaluate.checks import Checks
from fleet_agent.evaluate.choosing import Choosing
from fleet_agent.evaluate.goal import Conclusion, Goal
from fleet_agent.evaluate.passing import Passing
from fleet_agent.evaluate.reward_model import RewardScorer
from fleet_agent.evaluate.score import TestJudge
from fleet_agent.machine import Machine
from fleet_agent.meter import Meter, OutOfTime
from fleet_agent.runs.records import EXIT_CODES, Attempt, Header, Result, failure
from fleet_agent.runs.store import Run, dump
from fleet_agent.task import Task

if TYPE_CHECKING:
    from fleet_agent.generators.llm.planner import Planner
    from fleet_agent.generators.llm.proposal import Strategy
    from fleet_agent.inference.loading import Model

_QUICK_SUITE = 1.5  # seconds; a suite that takes longer runs while the model loads


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `result` says where it is stored, for `resume`."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


class Observer:
    """Is told of progress, and by default ignores it."""

    def say(self, text: str) -> None:
        pass

    def attempt(self, attempt: Attempt, budget: int) -> None:
        pass


class _NotNeeded(Exception):
    """The first run of the tests has settled the matter, so no model is wanted."""


class Solver:
    """Solves tasks one after another, keeping the model loaded between them."""

    def __init__(
        self, observer: Observer | None = None, *, overlap: bool = True, machine: Machine | None = None
    ) -> None:
        """Without `overlap`, no model is touched before a test is known to fail."""
        self.observer = observer or Observer()
        self.machine = machine or Machine()
        self.priors_seen: dict[Path, bytes] = {}  # solvers that work side by side share one
        self.meter = Meter()
        self._overlap = overlap
        self._loaded: dict[tuple[str, str, str], Model] = {}

    def solve(self, context: RepairContext, delivery: Delivery, run: Run | None = None) -> Result:
        """Raises FleetError only before a run is made. After that, an error is in the result."""
        began, task = time.monotonic(), context.task
        self.meter = Meter(began + task.time_limit) if task.time_limit else Meter()
        delivery.check(task.repo)
        run = _reopen(run, context) if run else Run.create(_header(context), delivery.out)
        with run.locked():
            run.amend(task=task)
            (run.folder / "result.json").unlink(missing_ok=True)
            result = _Job(self, context, run, began).perform(delivery)
            try:
                run.write("result.json", dump(result))
            except FleetError as error:
                result = failure(error, result)
        if result.status == "interrupted":
            raise Interrupted(result)
        return result

    def model(self, task: Task, before_download: Callable[[], None] = lambda: None) -> "Model":
        key = (task.model, task.device, task.precision)
        if key not in self._loaded:
            self._loaded.clear()
            self._loaded[key] = self.machine.load(task, self.observer.say, before_download)
        model = self._loaded[key]
        model.engine.meter = self.meter
        self.reset(model)
        return model

    def reset(self, model: "Model") -> None:
        """So that a task's patch does not depend on the tasks before it."""
        model.engine.forget()

    def strategy(self, task: Task) -> "Strategy":
        from fleet_agent.generators.llm.catalogue import STRATEGIES

        return STRATEGIES[task.strategy]

    def pursue(self, goal: Goal) -> Goal:
        """The goal as the loop sees it."""
        return goal

    def may_overlap(self, task: Task) -> bool:
        return self._overlap and (task.model, task.device, task.precision) not in self._loaded


class _Job:
    def __init__(self, solver: Solver, context: RepairContext, run: Run, began: float) -> None:
        self._solver, self._context, self._run, self._began = solver, context, run, began
        self._say = solver.observer.say
        self._goal: Goal | None = None
        self._taught: tuple[Model, Planner] | None = None
        self._sandbox = self._judge = ""

    def perform(self, delivery: Delivery) -> Result:
        workspace = self._context.workspace
        try:
            with ExitStack() as resources:
                conclusion = self._search(resources)
            return delivery.deliver(workspace, conclusion, self._write_up(conclusion))
        except KeyboardInterrupt:
            return self._salvage().model_copy(update={"status": "interrupted", "exit_code": EXIT_CODES["interrupted"]})
        except (FleetError, OSError) as error:
            return failure(error, self._salvage())

    def _search(self, resources: ExitStack) -> Conclusion:
        try:
            model = self._prepare(resources)
            if model and self._goal:
                self._loop(model, self._goal)
        except OutOfTime:
            self._say("the time limit has passed")
        self._solver.meter.deadline = float("inf")  # what has been found may still be verified
        if self._goal is None:
            return Conclusion("unsolved", warnings=("The time limit passed before the tests had run once.",))
        conclusion = self._goal.conclude()
        self._teach(conclusion)
        return conclusion

    def _loop(self, model: "Model", goal: Goal) -> None:
        from fleet_agent.generators.llm.planner import Planner
        from fleet_agent.loop import search
        from fleet_agent.runs import priors

        task, solver, run = self._context.task, self._solver, self._run
        self._note(model)
        known = priors.for_run(task.priors, model, run, solver.priors_seen) if task.priors else None
        planner, budget = Planner(model, solver.strategy(task), self._say, known), task.attempts or 1
        self._taught = (model, planner)
        search(planner, solver.pursue(goal), run, budget, lambda attempt: solver.observer.attempt(attempt, budget))

    def _teach(self, conclusion: Conclusion) -> None:
        """Only a verified patch says which choices were right. Priors that cannot be kept cost no patch."""
        path = self._context.task.priors
        if path and self._taught and conclusion.verified:
            from fleet_agent.runs import priors

            model, planner = self._taught
            try:
                priors.teach_once(path, model, planner.lessons, self._run)
            except FleetError as error:
                self._say(f"the priors were not updated: {error}")

    def _prepare(self, resources: ExitStack) -> "Model | None":
        """Set the goal, and load the model unless that is reached already."""
        context, solver, task = self._context, self._solver, self._context.task
        fresh = solver.machine.sandboxes(context, self._say)
        background = resources.enter_context(ThreadPoolExecutor(1))
        sandbox = resources.enter_context(closing(fresh()))  # closed first, which ends the background's job
        self._sandbox = sandbox.description
        self._say(f"sandbox: {self._sandbox}")
        judge = TestJudge(task, context.workspace, sandbox, fresh, solver.meter)
        if not task.has_tests:
            checks = Checks(context.workspace, context.modules, sandbox, judge, self._say)
            writer = solver.model(task)
            opinion = self._opinion(writer)
            self._goal = Choosing(context.workspace, context.locator, checks, opinion, task.attempts or 1)
            return writer
        self._judge = "tests"
        self._say("running the tests")
        first = background.submit(self._first_run, judge)
        model = self._model_beside(first)
        if model and task.reward_model != "auto" and isinstance(self._goal, Passing):
            self._goal.tie_breaker = self._opinion(model)
            self._judge = f"tests, with ties broken by {self._judge}"
        return model

    def _opinion(self, model: "Model") -> RewardScorer:
        from fleet_agent.inference.judges import load_scorer

        task = self._context.task
        scorer = load_scorer(task.reward_model, model, self._say)
        self._judge = scorer.name
        self._say(f"judge: {scorer.name}")
        return RewardScorer(scorer, task.prompt, self._solver.meter)

    def _first_run(self, judge: TestJudge) -> bool:
        """Whether any test fails."""
        context = self._context
        with self._solver.meter.timing("first run"):
            judge.begin()
        context.check_dependencies(judge.standing)
        self._goal = Passing(context.workspace, context.locator, judge, self._say)
        return not self._goal.reached

    def _model_beside(self, first: Future[bool]) -> "Model | None":
        def insist() -> None:
            if not first.result():
                raise _NotNeeded

        task = self._context.task
        try:
            if wait([first], _QUICK_SUITE if self._solver.may_overlap(task) else None).done:
                insist()
            model = self._solver.model(task, before_download=insist)
            insist()
        except (_NotNeeded, FleetError):
            if first.result():
                raise
            return None
        return model

    def _note(self, model: "Model") -> None:
        identity, header = model.identity, self._run.header
        digest = _digest(repr((identity.revision, identity.precision, model.calibration)).encode())
        if self._run.attempts and header.model_digest != digest:
            raise InputError(
                f"The model has changed since the run began with {header.model}: its name, revision, "
                "precision or calibration. Start a new run."
            )
        self._run.amend(model=identity.model, model_digest=digest)

    def _write_up(self, conclusion: Conclusion) -> Result:
        run = self._run
        facts = {
            "attempts": len(run.attempts),
            "seconds": round(time.monotonic() - self._began, 2),
            "run_dir": run.folder,
            "task": self._context.origin.name,
            "model": run.header.model,
            "sandbox": self._sandbox,
            "judge": self._judge,
        }
        return write_up(run, self._context.workspace, conclusion).model_copy(update=facts)

    def _salvage(self) -> Result:
        """What can be kept of a search that was cut off."""
        if self._goal:
            with suppress(FleetError, OSError):
                return self._write_up(self._goal.conclude(in_haste=True))
        return self._write_up(Conclusion("unsolved"))


def _header(context: RepairContext) -> Header:
    return Header(
        version=version("fleet-agent"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        origin=context.origin.name,
        task=context.task,
        files=_digests(context),
    )


def _reopen(run: Run, context: RepairContext) -> Run:
    then, now = run.header.files, _digests(context)
    if changed := sorted(path for path in then.keys() | now.keys() if then.get(path) != now.get(path)):
        more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        raise InputError(f"{', '.join(changed[:3])}{more} changed since the run began. Undo that, or start a new run.")
    return run


def _digests(context: RepairContext) -> dict[str, str]:
    workspace, priors = context.workspace, context.task.priors
    return {path: _digest(file.content) for path, file in workspace.files.items() if workspace.repo / path != priors}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
