"""State that is kept between runs: the machine and the loaded model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_agent.config.task import Task
from fleet_agent.core.generator import Generator
from fleet_agent.core.meter import Meter
from fleet_agent.diagnosis.site import Site
from fleet_agent.models.chat import Chat
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.machine import Machine
from fleet_agent.repairs.small_model.generator import ModelGenerator, SharedModel
from fleet_agent.runs.observer import Observer
from fleet_agent.sandbox import fork_servers
from fleet_agent.sandbox.pool import Pool

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.repairs.small_model.proposal import Strategy


class Host:
    """Owns the model and the sandboxes. `bench` overrides how the model is used."""

    may_converse = True
    max_wasted = 8  # the search gives up after this many useless replies in a row
    min_reward = 0.0  # an attempt with less cannot become part of the patch

    def __init__(self, observer: Observer | None = None, *, machine: Machine | None = None) -> None:
        self.observer = observer or Observer()
        self.machine = machine or Machine()
        self.priors_seen: dict[Path, bytes] = {}  # hosts that work in parallel share one
        self.meter = Meter()
        self._loaded: dict[tuple[str, str, str], Model] = {}

    def close(self) -> None:
        self.machine.close_spare()
        fork_servers.release()
        self._loaded.clear()

    def pool(self, context: RepairContext) -> Pool:
        sandboxes = self.machine.tracked(context, self.observer.say, self.meter.deadline)
        return Pool(sandboxes, self.machine.pool_size(context), self.meter, context.workspace.secrets.masked_report)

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
        """Return the chat for a run to use. A subclass can wrap it."""
        return chat

    def reset(self, model: "Model") -> None:
        """Clear the model's caches, so that a task's patch does not depend on earlier tasks."""
        model.engine.forget()

    def strategy(self, task: Task) -> "Strategy":
        from fleet_agent.repairs.small_model.strategies import STRATEGIES

        return STRATEGIES["fleet" if task.strategy == "refining" else task.strategy]  # only a conversation refines

    def model_generators(self, shared: SharedModel, sites: Sequence[Site], is_only: bool) -> list[Generator]:
        tested: set[str] = set()
        return [ModelGenerator(shared, site, tested, is_only and len(sites) == 1) for site in sites]
