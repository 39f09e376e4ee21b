"""Tasks from start to end: a stored run for each, and a model that stays loaded between them."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_agent.config.task import Task
from fleet_agent.core.generator import Generator
from fleet_agent.core.meter import Meter
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.diagnosis.site import Site
from fleet_agent.errors import FleetError, InputError
from fleet_agent.models.chat import Chat
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.goals.goal import Goal
from fleet_agent.pipeline.machine import Machine
from fleet_agent.pipeline.search_job import SearchJob
from fleet_agent.pipeline.verify_job import VerifyJob
from fleet_agent.repairs.small_model.generator import ModelGenerator, Writer
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import FORMAT, Header, Result, failure
from fleet_agent.runs.store import Run, dump
from fleet_agent.sandbox.environments import interpreter

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.repairs.small_model.proposal import Strategy


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run. `result` says where it is stored, for `resume`."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


class Solver:
    """Solves tasks one after another. `bench` overrides the methods that say how."""

    may_converse = True
    most_duds = 8  # conversations in a row that bring no new program, after which the model has nothing more to say

    def __init__(self, observer: Observer | None = None, *, machine: Machine | None = None) -> None:
        self.observer = observer or Observer()
        self.machine = machine or Machine()
        self.priors_seen: dict[Path, bytes] = {}  # solvers that work side by side share one
        self.meter = Meter()
        self._one_call, self._cancelling = threading.Lock(), threading.Lock()
        self._loaded: dict[tuple[str, str, str], Model] = {}

    @contextmanager
    def call(self) -> Iterator[None]:
        """Bracket work that `cancel` may end."""
        with self._one_call:
            self.meter = Meter()
            interpreter.inspect.cache_clear()  # the user may have installed something since the last call
            try:
                yield
            finally:
                self.machine.end_call(start_spare=not self.meter.is_cancelled)

    def cancel(self) -> None:
        with self._cancelling:
            self.meter.is_cancelled = True
        self.machine.close_sandboxes()

    def close(self) -> None:
        self.machine.close_spare()
        self._loaded.clear()

    def start_meter(self, task: Task) -> Meter:
        with self._cancelling:
            self.meter = Meter(time.monotonic() + (task.time_limit or math.inf), self.meter.is_cancelled)
        return self.meter

    def solve(
        self, context: RepairContext, delivery: Delivery, run: Run | None = None, reject: str | None = None
    ) -> Result:
        """Raises FleetError only before a run is made or changed. After that, an error is in the result.

        With `reject`, the run's last patch is ruled out for that reason, for good.
        """
        began, task = time.monotonic(), context.task
        self.start_meter(task)
        delivery.check(task.repo)
        run = _check_unchanged(run, context) if run else Run.create(_header(context), delivery.out)
        if reject is not None:
            run.reject(reject)
        with run.locked():
            run.amend(task=context.stored_task, format=FORMAT)
            (run.folder / "result.json").unlink(missing_ok=True)
            result = (VerifyJob if run.header.job == "verify" else SearchJob)(self, context, run, began).perform(
                delivery
            )
            try:
                run.write("result.json", dump(result))
            except FleetError as error:
                result = failure(error, result)
        if result.status == "interrupted":
            raise Interrupted(result)
        return result

    def model(self, task: Task) -> "Model":
        key = (task.model, task.device, task.precision)
        if key not in self._loaded:
            self._loaded.clear()
            with self.meter.active("model"):
                self._loaded[key] = self.machine.load(task, self.observer.say)
        model = self._loaded[key]
        model.engine.meter = self.meter
        self.reset(model)
        return model

    def chat(self, chat: Chat) -> Chat:
        """Return the chat as a run is to see it."""
        return chat

    def reset(self, model: "Model") -> None:
        """Forget what the model has computed, so that a task's patch does not depend on the tasks before it."""
        model.engine.forget()

    def strategy(self, task: Task) -> "Strategy":
        from fleet_agent.repairs.small_model.strategies import STRATEGIES

        return STRATEGIES["fleet" if task.strategy == "refining" else task.strategy]  # only a conversation refines

    def model_generators(self, writer: Writer, sites: Sequence[Site], is_only: bool) -> list[Generator]:
        tested: set[str] = set()
        return [ModelGenerator(writer, site, tested, is_only and len(sites) == 1) for site in sites]

    def pursue(self, goal: Goal) -> Goal:
        """Return the goal as the loop is to see it."""
        return goal


def _header(context: RepairContext) -> Header:
    return Header(
        version=version("fleet-agent"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        origin=context.origin.name,
        task=context.stored_task,
        files=context.workspace.digests(context.task.priors),
        job=context.job,
    )


def _check_unchanged(run: Run, context: RepairContext) -> Run:
    then, now = run.header.files, context.workspace.digests(context.task.priors)
    if changed := sorted(path for path in then.keys() | now.keys() if then.get(path) != now.get(path)):
        more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        raise InputError(f"{', '.join(changed[:3])}{more} changed since the run began. Undo that, or start a new run.")
    return run
