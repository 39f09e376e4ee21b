"""Calibrations: measured on sample code, and kept by model revision and precision."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, ValidationError

from fleet_agent.config.folders import cache_folder, write_atomically
from fleet_agent.models.local.hardware import memory_faults
from fleet_agent.models.local.network import Network
from fleet_agent.models.local.vocabulary import Vocabulary
from fleet_agent.search.calibration import Calibration, Diagnostics, calibrate

SHIPPED = Path(__file__).with_name("profiles")
_MAX_STEPS = 1200


class Identity(BaseModel, frozen=True):
    model: str
    revision: str
    precision: str


class Profile(BaseModel):
    format: Literal[1] = 1
    identity: Identity
    calibration: Calibration


@dataclass(frozen=True)
class Sample:
    """Code to calibrate on: the built-in functions if there are no `texts`."""

    texts: Sequence[str] = ()
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


def path_of(identity: Identity) -> Path:
    digest = hashlib.sha256(identity.model_dump_json().encode()).hexdigest()[:12]
    return cache_folder() / "calibrations" / f"{Path(identity.model).name}-{identity.precision}-{digest}.json"


def find(identity: Identity) -> Calibration | None:
    """Return the user's own calibration of this model, or else a shipped one."""
    for path in (path_of(identity), SHIPPED / path_of(identity).name):
        with suppress(OSError, ValidationError):
            return Profile.model_validate_json(path.read_bytes()).calibration
    return None


def store(identity: Identity, calibration: Calibration) -> None:
    profile = Profile(identity=identity, calibration=calibration)
    write_atomically(path_of(identity), profile.model_dump_json(indent=2).encode() + b"\n")


@memory_faults()
@torch.inference_mode()
def measure(network: Network, vocabulary: Vocabulary, sample: Sample) -> Calibration:
    """Feed each text as a reply, in one pass, and calibrate on the last quarter of the layers."""
    texts = sample.texts or Path(__file__).with_name("samples.txt").read_text().split("\n\n\n")
    layers = network.layers[-min(max(len(network.layers) // 4, 1), 6) :]
    logits, hidden = [], []
    for text in texts:
        prompt, body, _ = vocabulary.frame("Write the Python code.", "```python", "\n" + text)
        read, states = network.read([*prompt, *body[:_MAX_STEPS]][: network.context], layers)
        logits.append(read[len(prompt) :].float().cpu())
        hidden.append([state[len(prompt) :].float().cpu() for state in states])
        if sum(map(len, logits)) >= _MAX_STEPS:
            break
    final = torch.cat(logits)

    def lens(states: torch.Tensor) -> torch.Tensor:
        through = network.lens(states)
        return final if through is None else through.cpu()

    by_layer = {layer: torch.cat(parts) for layer, *parts in zip(layers, *hidden, strict=True)}
    return calibrate(final, by_layer, lens, sample.diagnostics)
