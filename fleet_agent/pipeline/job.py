"""What `fix`, `solve` and `verify` share: one stored run, and a result whatever happens."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Protocol

from fleet_agent.agent.context.relevance import Brief
from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.generator import Generator
from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.delivery.deliver import Delivery, write_up
from fleet_agent.diagnosis.site import Site
from fleet_agent.errors import EnvironmentFault, FleetError
from fleet_agent.models.chat import Chat
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.goals.goal import Goal
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.pipeline.machine import Machine
from fleet_agent.pipeline.models import RunModel
from fleet_agent.repairs.small_model.generator import Writer
from fleet_agent.repo.change import Change
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import Result, failure, interruption
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.repairs.small_model.proposal import Strategy


class Resources(Protocol):
    """What a job takes from its solver."""

    observer: Observer
    machine: Machine
    meter: Meter
    priors_seen: dict[Path, bytes]
    may_converse: bool
    most_duds: int

    def model(self, task: Task) -> "Model": ...

    def chat(self, chat: Chat) -> Chat: ...

    def strategy(self, task: Task) -> "Strategy": ...

    def model_generators(self, writer: Writer, sites: Sequence[Site], is_only: bool) -> list[Generator]: ...

    def pursue(self, goal: Goal) -> Goal: ...


class Job(ABC):
    def __init__(self, solver: Resources, context: RepairContext, run: Run, began: float) -> None:
        self._solver, self._context, self._task, self._run, self._began = solver, context, context.task, run, began
        self._workspace = context.workspace  # which patches are made against, whatever is laid over the context
        self._say = solver.observer.say
        self._model = RunModel(
            context.task, run, lambda: solver.model(self._task), solver.chat, solver.meter, solver.observer
        )
        self._inspection: Inspection | None = None
        self._sandbox = self._judge = ""
        self._limit: str | None = None

    def perform(self, delivery: Delivery) -> Result:
        try:
            conclusion = self._with_doubts(self._conclude(delivery))
            self._solver.meter.check_cancelled()
            return delivery.deliver(self._workspace, conclusion, self._write_up(conclusion))
        except KeyboardInterrupt:
            return interruption(self._salvage())
        except OutOfTime:
            self._limit = "time"
            return self._write_up(Conclusion("unsolved", warnings=("The time limit passed before the tests had run.",)))
        except (FleetError, OSError) as error:
            return interruption(self._salvage()) if self._solver.meter.is_cancelled else failure(error, self._salvage())
        except Exception as error:  # a bug of ours, which must not cost the user what has been verified
            where = self._run.folder / "traceback.txt"
            with suppress(FleetError):
                self._run.write(where.name, traceback.format_exc().encode(errors="replace"))
            said = f"fleet-agent failed with {type(error).__name__}: {error}\nThat is a bug. Report it, with {where}."
            return failure(EnvironmentFault(said), self._salvage())

    @abstractmethod
    def _conclude(self, delivery: Delivery) -> Conclusion: ...

    def _best_so_far(self) -> Conclusion:
        """Return what can be kept of a job that was cut off, without running any more code."""
        return Conclusion("unsolved")

    def _pool(self) -> Pool:
        machine, context = self._solver.machine, self._context
        meter = self._solver.meter
        return Pool(machine.tracked(context, self._say, meter.deadline), machine.pool_size(context), meter)

    def _describe(self, pool: Pool) -> str:
        self._sandbox = pool.run(lambda sandbox: sandbox.description)
        self._say(f"sandbox: {self._sandbox}")
        return self._sandbox

    def _brief(self, baseline: Baseline, sites: Sequence[Site] = ()) -> Brief:
        context, task, found = self._context, self._task, self._inspection
        held_out = [name for name in task.holdout if not name.startswith("-")]
        held_out += found.suite.jobs.holdout if found else ()
        visible = context.visible(baseline, held_out)
        shown = [context.workspace.inside(path) or path for path in task.context]
        change = found.change if found else Change()
        return Brief(visible, task.prompt, context.scope, shown, sites, change, self._run.header.rejections)

    def _with_doubts(self, conclusion: Conclusion) -> Conclusion:
        """Add what the tests left out, and hold back a patch that is less sure than the task asks."""
        found = self._inspection
        aside, notes = (found.warnings, found.suite.verifier.notes) if found else ([], [])
        if found and conclusion.verified and self._bears_on(conclusion, found):
            conclusion, aside = replace(conclusion, doubts=(*conclusion.doubts, *aside)), []
        conclusion = replace(conclusion, warnings=(*conclusion.warnings, *aside, *notes, *self._model.warnings))
        if conclusion.verified and conclusion.doubts and self._task.min_confidence == "high":
            return replace(conclusion, status="unsolved", withheld=True)
        return conclusion

    def _bears_on(self, conclusion: Conclusion, found: Inspection) -> bool:
        """Return whether a test that was set aside may be about the patch: it is red, or names a changed module."""
        names = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in conclusion.changes}
        files = {name.partition("::")[0] for name in found.baseline.suite.blocked}
        texts = [found.baseline.source(path).text for path in files]
        return bool(found.suite.verifier.still_red) or any(not text or name in text for text in texts for name in names)

    def _write_up(self, conclusion: Conclusion) -> Result:
        run, found = self._run, self._inspection
        facts = {
            "attempts": len(run.attempts),
            "screened": len(run.screenings),
            "seconds": round(time.monotonic() - self._began, 2),
            "limit": self._limit,
            "run_dir": run.folder,
            "task": self._context.origin.name,
            "model": run.header.model,
            "steering": self._model.steering,
            "tokens": self._model.tokens,
            "sandbox": self._sandbox,
            "judge": self._judge,
            "searched": run.header.job != "verify",
            "diagnosis": found.diagnosis if found else [],
            "skipped": found.skipped if found else [],
            "tests_run": found.suite.verifier.tests_run if found else 0,
        }
        return write_up(run, self._workspace, conclusion).model_copy(update=facts)

    def _salvage(self) -> Result:
        with suppress(Exception):
            return self._write_up(self._with_doubts(self._best_so_far()))
        return self._write_up(Conclusion("unsolved"))
