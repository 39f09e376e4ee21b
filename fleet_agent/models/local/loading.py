"""Loading a model by its hub name or path, with its vocabulary, calibration and engine."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.backend import SamplingSettings
from fleet_agent.models.local import catalogue, hardware, profiles
from fleet_agent.models.local.decoding import Decoder
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.network import Network
from fleet_agent.models.local.opening import advice, open_model, parameter_count, placement, why_unsuitable
from fleet_agent.models.local.tree import TreePasses
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.models.local.weights import is_gguf, locate
from fleet_agent.search.calibration import Calibration


@dataclass(frozen=True)
class Model:
    identity: profiles.Identity
    path: Path  # a folder, or a GGUF file
    network: Network | None  # None where it runs in other processes
    vocabulary: Vocabulary
    engine: Decoder
    calibration: Calibration
    context: int  # the most tokens in a prompt and its reply
    billions: float  # of parameters
    sampling: SamplingSettings = field(default_factory=SamplingSettings)


def load(
    name: str,
    device: str = "auto",
    precision: str = "auto",
    say: Callable[[str], None] = lambda _: None,
    sample: profiles.Sample | None = None,
) -> Model:
    """Load a model, calibrating it on first use or if given a `sample`. `auto` is the best that fits and loads."""
    where, precision = placement(name, device, precision)
    if device == "auto" and not is_gguf(name) and (unused := hardware.unused_gpu()):
        say(f"using the CPU: {unused}")
    load_it = _load_best if name == "auto" else partial(_load, name)
    model = load_it(where, precision, say, sample)
    for line in advice(model.identity.model, where, is_auto=name == "auto"):
        say(line)
    return model


def _load_best(
    where: torch.device, precision: str, say: Callable[[str], None], sample: profiles.Sample | None
) -> Model:
    for entry in catalogue.RANKED:
        reason = why_unsuitable(entry, where, precision)
        if reason is None:
            try:
                model = _load(entry.name, where, precision, say, sample)
            except EnvironmentFault as error:
                reason = str(error).splitlines()[0]
            else:
                say(f"model: auto chose {entry.name}, the best on its list that fits and loads")
                return model
        say(f"model: auto skips {entry.name}: {reason}")
    raise EnvironmentFault("No model on the `auto` list fits and loads. Name one with --model.")


def _load(
    name: str,
    device: torch.device,
    precision: str,
    say: Callable[[str], None],
    sample: profiles.Sample | None,
) -> Model:
    path, revision = locate(name, say)
    network, tokenizer, precision = open_model(name, path, device, precision)
    vocabulary = Vocabulary(tokenizer, network.stop_tokens)
    identity = profiles.Identity(model=name, revision=revision, precision=precision)
    calibration = None if sample else profiles.find(identity)
    if calibration is None:
        say(f"calibrating {name}: this is done only once")
        calibration = profiles.measure(network, vocabulary, sample or profiles.Sample())
        profiles.store(identity, calibration)
    for warning in calibration.warnings:
        say(f"calibration: {warning}")
    if network.caveat:
        say(f"{name} will read its prompt again at each fork: {network.caveat}")
    say(f"loaded {name} on {network.device} ({precision})")
    billions = parameter_count(network, path) / 1e9
    passes = network.passes()
    if os.environ.get("FLEET_AGENT_COMPILE") == "1" and isinstance(passes, TreePasses) and precision != "packed":
        passes.compile()
    engine = Engine(network, passes, calibration.layer)
    return Model(identity, path, network, vocabulary, engine, calibration, network.context, billions, _sampling(path))


def _sampling(path: Path) -> SamplingSettings:
    file = path / "generation_config.json"
    settings = json.loads(file.read_bytes()) if file.is_file() else {}
    return SamplingSettings(**{key: settings[key] for key in ("temperature", "top_p", "top_k") if settings.get(key)})
