"""The Ray actors. Each request is self-contained, and their state is only a cache."""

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
from fleet_agent.errors import InputError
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
    """Identifies the trie that a request uses."""

    spec: ModelSpec
    layer: int
    lane: int
    search: int  # a new number starts the trie again
    clock: int  # a new number allows old tokens to be evicted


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
        """Return the model without its tensors, its batching, its device type, and the messages from loading."""
        messages: list[str] = []
        model = self._model(spec, messages)
        refuse_gguf(model.identity.model)  # `auto` may have chosen one
        assert model.network is not None
        light = replace(model, network=None, engine=None)  # type: ignore[arg-type]
        return light, model.engine.batching, model.network.device.type, messages

    def compute(self, key: CacheKey, tree: Tree) -> tuple[list[tuple[Any, ...]], int, int, int]:
        """Return the wanted steps' fields, the passes and tokens that they took, and the trie's capacity."""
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

    def lens_uncertainty(self, key: CacheKey, hidden: Any) -> Any:
        return self._engine(key).lens_uncertainty(hidden)

    def _model(self, spec: ModelSpec, messages: list[str]) -> "Model":
        from fleet_agent.models.local.loading import load

        if spec not in self._models:
            self._models, self._engines = {}, {}
            model = load(*spec, messages.append)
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
        """Prepare the sandbox within the seconds. Return its description, and the messages from that."""
        messages: list[str] = []
        return self._sandbox(name, stored, messages, seconds).description, messages

    def run(self, name: str, stored: list[Any], job: Job) -> Report:
        return self._sandbox(name, stored, []).run(job)

    def close(self, name: str) -> None:
        with self._lock:
            self._closed.add(name)
            sandbox, _ = self._open.pop(name, (None, None))
        if sandbox:
            sandbox.close()

    def _sandbox(self, name: str, stored: list[Any], messages: list[str], seconds: float = math.inf) -> Sandbox:
        with suppress(KeyError):
            return self._open[name][0]
        deadline, key = time.monotonic() + seconds, stored[0].hex()
        sent = self._received[key] = self._received.get(key) or _Received(*ray.get(stored[0]))
        sandbox = sandboxes(sent.task, sent.project, sent.needs, messages.append, deadline)(stored[1])
        with self._lock:
            if name in self._closed:  # the request was overtaken by its own close
                sandbox.close()
            else:
                self._open[name] = sandbox, sent
        return sandbox


def refuse_gguf(model: str) -> None:
    if model.lower().endswith(".gguf"):
        raise InputError(f"{model} is a GGUF model, which runs in one process. Leave out --ray, or name safetensors.")


def _cores_of_node() -> int:
    here = ray.get_runtime_context().get_node_id()
    return int(next(node["Resources"].get("CPU", 1) for node in ray.nodes() if node["NodeID"] == here))
