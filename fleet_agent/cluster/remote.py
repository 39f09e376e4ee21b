"""A cluster as machines for solvers: each has its share of the model workers, and of the sandbox workers."""

import math
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fleet_agent.cluster.actors import Pool
from fleet_agent.cluster.workers import CacheKey, ModelWorker, SandboxWorker, refuse_gguf
from fleet_agent.config.task import Task
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.machine import Machine
from fleet_agent.sandbox.protocol import Job, Report, Sandbox, SandboxFault, SandboxMaker

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model

_CPUS = 0.01  # Ray puts an actor that asks for nothing on a random node, whatever its strategy
_CALLS = 20  # that one task may have in progress on a sandbox worker


def machines(jobs: int, workers: int | None, sandbox_workers: int | None, stopping: threading.Event) -> list[Machine]:
    """Return a machine for each job that can run at once. With fewer jobs than workers, a job gets several."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    if not nodes:
        raise EnvironmentFault("No node of the Ray cluster offers a CPU. Start a worker node.")
    gpus = int(ray.cluster_resources().get("GPU", 0))
    workers = workers or gpus or len(nodes)
    if 0 < gpus < workers:
        raise InputError(f"--workers {workers} needs a GPU for each, and the cluster has {gpus}.")
    lanes = min(jobs, workers)
    hosts = sandbox_workers or max(lanes, len(nodes))
    # Round-robin over the nodes. A soft affinity moves to another node if its own has died.
    places = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
    model_places, sandbox_places = cycle(["SPREAD"] if gpus else places), cycle(places)

    model_worker = ray.remote(num_cpus=_CPUS, num_gpus=int(gpus > 0))(ModelWorker)
    sandbox_worker = ray.remote(num_cpus=_CPUS, max_concurrency=_CALLS * lanes)(SandboxWorker)

    def model() -> Any:
        return model_worker.options(scheduling_strategy=next(model_places)).remote(math.ceil(workers / len(nodes)))

    def sandbox() -> Any:
        return sandbox_worker.options(scheduling_strategy=next(sandbox_places)).remote()

    models, sandboxes = Pool("model", model, workers, stopping), Pool("sandbox", sandbox, hosts, stopping)
    return [
        _Lane(models, range(lane, workers, lanes), sandboxes, range(lane % hosts, hosts, lanes))
        for lane in range(lanes)
    ]


class _Lane(Machine):
    def __init__(self, models: Pool, workers: Sequence[int], sandboxes: Pool, hosts: Sequence[int]) -> None:
        self._models, self._workers, self._sandboxes, self._hosts = models, workers, sandboxes, hosts

    def pool_size(self, context: RepairContext) -> int:
        """Return how many sandboxes to use, assuming that each host is like this machine."""
        return 1 if context.shares_service else context.pool_size * len(self._hosts)

    def load(self, task: Task, say: Callable[[str], None]) -> "Model":
        refuse_gguf(task.model)
        spec = (task.model, task.device, task.precision)
        # `auto` is resolved once, so that different workers do not choose different models.
        first = self._workers[:1] if task.model == "auto" else self._workers
        calls = [self._models.send(worker, "load", spec) for worker in first]

        import torch

        from fleet_agent.cluster.decoder import RemoteDecoder

        torch.set_num_threads(1)  # the search's small computations would only take cores from the workers
        (model, batching, device_type, messages), *_ = map(self._models.receive, calls)
        for line in messages:
            say(line)
        key = CacheKey((model.identity.model, *spec[1:]), model.calibration.layer, self._workers[0], -1, 0)
        return replace(model, engine=RemoteDecoder(self._models, self._workers, key, batching, device_type))

    def sandboxes(self, context: RepairContext, say: Callable[[str], None], deadline: float = math.inf) -> SandboxMaker:
        stored = [ray.put((context.task, replace(context.project, store=None), context.needs))]
        shown: set[str] = set()
        hosts = cycle(self._hosts)

        def fresh(seed: int = 0) -> Sandbox:
            sandbox = _RemoteSandbox(self._sandboxes, next(hosts), [*stored, seed], deadline - time.monotonic())
            for line in sandbox.messages:
                if line not in shown:
                    shown.add(line)
                    say(line)
            return sandbox

        return fresh


class _RemoteSandbox:
    def __init__(self, pool: Pool, host: int, stored: list[Any], seconds: float) -> None:
        self._pool, self._host, self._stored = pool, host, stored
        self._name, self._closed = uuid.uuid4().hex, False
        self.description, self.messages = pool.ask(host, "open", self._name, stored, seconds)

    def run(self, job: Job) -> Report:
        if self._closed:
            raise SandboxFault("The sandbox is closed.")
        report: Report = self._pool.ask(self._host, "run", self._name, self._stored, job)
        return report

    def close(self) -> None:
        """Close it on every worker, since it may have been reopened on another after a crash."""
        self._closed = True
        for answer in self._pool.broadcast("close", self._name):
            with suppress(RayError):
                ray.get(answer, timeout=30)
