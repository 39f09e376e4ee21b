"""Where a solver's model and sandboxes run. By default that is this process and this machine."""

import gc
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from fleet_agent.config.task import Task
from fleet_agent.errors import FleetError
from fleet_agent.models.local.installed import check_installed
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.sandbox import fork_servers
from fleet_agent.sandbox.protocol import Sandbox, SandboxMaker
from fleet_agent.sandbox.session import Session

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model


def share_cores() -> None:
    """Make torch's idle threads sleep sooner. Call this before torch is imported.

    By default they spin for milliseconds, which starves the working thread whenever another program needs a core.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "5000")


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, whose scans take a fifth of the time to import torch and transformers."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Machine:
    keeps_a_spare = False  # start a sandbox after each call, and reuse it for the next if no file has changed
    _spare: tuple[object, Sandbox] | None = None
    _latest: tuple[object, SandboxMaker] | None = None
    _open: tuple[Sandbox, ...] = ()

    def load(self, task: Task, say: Callable[[str], None]) -> "Model":
        check_installed()
        share_cores()
        with _gc_paused():
            from fleet_agent.models.local.loading import load

        return load(task.model, task.device, task.precision, say)

    def pool_size(self, context: RepairContext) -> int:
        return context.pool_size

    def sandboxes(self, context: RepairContext, say: Callable[[str], None], deadline: float = math.inf) -> SandboxMaker:
        return context.sandboxes(say, deadline)

    def tracked(self, context: RepairContext, say: Callable[[str], None], deadline: float = math.inf) -> SandboxMaker:
        """Like `sandboxes`, but reuse the spare sandbox if possible, and track them for `close_sandboxes`."""
        key = None
        if self.keeps_a_spare:
            key = (context.task.sandbox, context.task.command, context.project, context.installed, dict(os.environ))
        if not (self._spare and self._latest and self._spare[0] == key):
            self.close_spare()
            self._latest = key, self.sandboxes(context, say, deadline)
        fresh = self._latest[1]

        def make(seed: int = 0) -> Sandbox:
            if self._spare and not seed:
                sandbox, self._spare = self._spare[1], None
            else:
                sandbox = fresh(seed)
            self._open += (sandbox,)
            return sandbox

        return make

    def end_call(self, start_spare: bool) -> None:
        self._open = ()
        if not self.keeps_a_spare:
            fork_servers.release()
        elif start_spare and self._latest and not self._spare:
            with suppress(FleetError):
                self._spare = self._latest[0], self._latest[1](0)
                if isinstance(self._spare[1], Session):
                    self._spare[1].start()

    def close_sandboxes(self) -> None:
        for sandbox in self._open:
            sandbox.close()

    def close_spare(self) -> None:
        if self._spare:
            self._spare[1].close()
        self._spare = None
