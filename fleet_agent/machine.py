"""Where a solver's model and sandboxes run. By default that is this process and this machine."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from fleet_agent.sandbox.protocol import Sandbox
from fleet_agent.situation import Situation
from fleet_agent.task import Task

if TYPE_CHECKING:
    from fleet_agent.model.loading import Model


class Machine:
    def load(self, task: Task, say: Callable[[str], None], before_download: Callable[[], None]) -> "Model":
        from fleet_agent.model.loading import load

        return load(task.model, task.device, task.precision, say, before_download)

    def sandboxes(self, situation: Situation, say: Callable[[str], None]) -> Callable[[], Sandbox]:
        return situation.sandboxes(say)
