"""The actors. Each request says all that is needed to answer it, and what they keep only saves time."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import ray

from fleet_agent.config.task import Task
from fleet_agent.core.files import Store
from fleet_agent.models.local.batching import Batching
from fleet_agent.pipeline.machine import share_cores
from fleet_agent.sandbox.choice import sandboxes
from fleet_agent.sandbox.environments.requirements import Requirements
from fleet_agent.sandbox.protocol import Job, Project, Report, Sandbox

if TYPE_CHECKING:
    from fleet_agent.models.local.engine import Engine
    from fleet_agent.models.local.loading import Model

ModelSpec = tuple[str, str, str]  # model, device, precision
Tree = list[tuple[int, int, bool]]  # (the parent's index or -1, token, whether its step is wanted), parents first


@dataclass(frozen=True)
class CacheKey:
    """Whose trie a request is about."""

    spec: ModelSpec
    layer: int
    lane: int
    search: int  # a new number starts the trie again
    clock: int  # a new number is a moment at which old tokens may go


class ModelWorker:
    def __init__(self, workers_on_node: int) -> None:
        share_cores()
        import torch

        torch.set_num_threads(max(1, _cores_of_node() // workers_on_node))
        self._models: dict[ModelSpec, Model] = {}
        self._engines: dict[int, tuple[CacheKey, Engine]] = {}

    def ping(self) -> None:
        pass

    def load(self, spec: ModelSpec) -> tuple["Model", Batching, str, list[str]]:
        """The model without its tensors, what its decoder needs to know, and what the loading said."""
        said: list[str] = []
        model = self._model(spec, said)
        assert model.network is not None
        light = replace(model, network=None, engine=None)  # type: ignore[arg-type]
        return light, model.engine.batching, model.network.device.type, said

    def compute(self, key: CacheKey, tree: Tree) -> tuple[list[tuple[Any, ...]], int, int, int]:
        """The wanted steps' fields, the passes and tokens that they took, and the trie's capacity."""
        from fleet_agent.core.meter import Meter

        engine = self._engine(key)
        engine.meter = meter = Meter()
        nodes: list[Any] = []
        for parent, token, _ in tree:
            nodes += engine.trie.extend(nodes[parent] if parent >= 0 else engine.trie.root, [token])
        asked = {node: wanted for node, (_, _, wanted) in zip(nodes, tree, strict=True)}
        engine.compute({n: wanted for n, wanted in asked.items() if not n.computed or (wanted and n.step is None)})
        steps = [(n.step.choices, n.step.top_logit, n.step.hidden) for n, wanted in asked.items() if wanted]
        return steps, meter.passes, meter.tokens_computed, engine.capacity()

    def under_lens(self, key: CacheKey, hidden: Any) -> Any:
        return self._engine(key).under_lens(hidden)

    def _model(self, spec: ModelSpec, said: list[str]) -> "Model":
        from fleet_agent.models.local.loading import load

        if spec not in self._models:
            self._models, self._engines = {}, {}
            model = load(*spec, said.append)
            self._models = {spec: model, (model.identity.model, *spec[1:]): model}
        return self._models[spec]

    def _engine(self, key: CacheKey) -> "Engine":
        from fleet_agent.models.local.engine import Engine

        model = self._model(key.spec, [])
        assert model.network is not None
        last, engine = self._engines.get(key.lane, (None, None))
        if last is None or engine is None:
            engine = Engine(model.network, model.network.passes(), key.layer)
        elif last.search != key.search:
            engine.forget()
        elif last.clock != key.clock:
            engine.make_room()
        self._engines[key.lane] = (key, engine)
        return engine


class _Received:
    """What a run has sent, with its files moved to this node's disk."""

    def __init__(self, task: Task, project: Project, needs: Requirements) -> None:
        store = Store(project.folder)
        files = {path: store.add(path, file) for path, file in project.files.items()}
        around = {path: store.add(path, file) for path, file in project.surroundings.items()}
        self.task, self.needs = task, needs
        self.project = replace(project, files=files, surroundings=around, store=store)


class SandboxWorker:
    """Serves many sandboxes at once. `stored` is a reference to (task, project, needs), and the hash seed."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[Sandbox, _Received]] = {}
        self._received: WeakValueDictionary[str, _Received] = WeakValueDictionary()  # shared by a run's open sandboxes
        self._closed: set[str] = set()
        self._lock = threading.Lock()

    def ping(self) -> None:
        pass

    def open(self, name: str, stored: list[Any], seconds: float) -> tuple[str, list[str]]:
        """Get the sandbox ready within the seconds. Return its description, and what that said."""
        said: list[str] = []
        return self._sandbox(name, stored, said, seconds).description, said

    def run(self, name: str, stored: list[Any], job: Job) -> Report:
        return self._sandbox(name, stored, []).run(job)

    def close(self, name: str) -> None:
        with self._lock:
            self._closed.add(name)
            sandbox, _ = self._open.pop(name, (None, None))
        if sandbox:
            sandbox.close()

    def _sandbox(self, name: str, stored: list[Any], said: list[str], seconds: float = math.inf) -> Sandbox:
        with suppress(KeyError):
            return self._open[name][0]
        deadline, key = time.monotonic() + seconds, stored[0].hex()
        sent = self._received[key] = self._received.get(key) or _Received(*ray.get(stored[0]))
        sandbox = sandboxes(sent.task, sent.project, sent.needs, said.append, deadline)(stored[1])
        with self._lock:
            if name in self._closed:  # the request was overtaken by its own close
                sandbox.close()
            else:
                self._open[name] = sandbox, sent
        return sandbox


def _cores_of_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    return int(next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here))
