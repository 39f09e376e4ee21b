"""From a hub name or a folder to a model that is ready to search with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from fleet_agent.core.backend import Backend
from fleet_agent.errors import EnvironmentFault
from fleet_agent.inference import catalogue, hardware, packing, profiles, quantize
from fleet_agent.inference.engine import Engine
from fleet_agent.inference.passes import Passes, PlainPasses, TreePasses
from fleet_agent.inference.vocabulary import Vocabulary
from fleet_agent.inference.weights import locate
from fleet_agent.search.calibration import Calibration


@dataclass(frozen=True)
class Model:
    identity: profiles.Identity
    folder: Path
    network: Any  # None where it runs in other processes
    vocabulary: Vocabulary
    engine: Backend
    calibration: Calibration
    context: int  # the most tokens in a prompt and its reply


def load(
    name: str,
    device: str = "auto",
    precision: str = "auto",
    say: Callable[[str], None] = lambda _: None,
    sample: profiles.Sample | None = None,
) -> Model:
    """Load a model, calibrating it on first use or if given a `sample`. `auto` is the best that fits and loads."""
    transformers.logging.set_verbosity_error()
    where = hardware.pick_device(device)
    if device == "auto" and (advice := hardware.unused_gpu()):
        say(f"using the CPU: {advice}")
    precision = hardware.pick_precision(precision, where)
    if name != "auto":
        return _load(name, where, precision, say, sample)
    for entry in catalogue.RANKED:
        reason = hardware.misfit(entry, where, precision)
        if reason is None:
            try:
                model = _load(entry.name, where, precision, say, sample)
            except EnvironmentFault as error:
                reason = str(error).splitlines()[0]
            else:
                say(f"model: auto chose {entry.name}, the best on its list that fits and loads")
                return model
        say(f"model: auto passes over {entry.name}: {reason}")
    raise EnvironmentFault("No model on the `auto` list fits and loads. Name one with --model.")


def load_network(folder: Path, device: torch.device, precision: str) -> Any:
    packed, dtype = precision == "packed", hardware.arithmetic(precision, device)
    # SDPA cannot soft-cap attention scores, which Gemma 2 does.
    capped = getattr(AutoConfig.from_pretrained(folder, trust_remote_code=False), "attn_logit_softcapping", None)
    options = {"attn_implementation": "eager" if capped else None, "trust_remote_code": False, "use_kernels": False}
    if device.type == "cuda":  # cuDNN plans anew for each shape, and nearly every pass has another
        torch.backends.cuda.enable_cudnn_sdp(False)
    if precision == "4bit":
        network = quantize.load(folder, device, dtype, **options)
    else:
        network = AutoModelForCausalLM.from_pretrained(folder, dtype="auto" if packed else dtype, **options)
    if packed:
        packing.pack(network)
    return network.to(device).eval().requires_grad_(False)


def best_passes(network: Any) -> Passes:
    """Tree passes if they give this model's own results on a small forked input, otherwise plain ones."""
    if not TreePasses.may_suit(network.config.get_text_config()):
        return PlainPasses(network)
    prompt, replies = [5, 6, 7], [[8, 9, 10], [11, 12, 13]]
    plain = Engine(network, PlainPasses(network), 1).score(prompt, replies[1:])[0][-1]
    try:
        tree = Engine(network, TreePasses(network), 1).score(prompt, replies)[1][-1]
    except Exception:  # architectures refuse a custom mask or cache in many ways, and all mean the same
        return PlainPasses(network)
    tolerance = 1e-3 if network.dtype == torch.float32 else 5e-2
    agrees = (tree.hidden - plain.hidden).norm() <= tolerance * plain.hidden.norm()
    agrees &= abs(tree.top_logit - plain.top_logit) <= 10 * tolerance * max(1.0, abs(plain.top_logit))
    return TreePasses(network) if agrees else PlainPasses(network)


def _load(
    name: str,
    device: torch.device,
    precision: str,
    say: Callable[[str], None],
    sample: profiles.Sample | None,
) -> Model:
    folder, revision = locate(name, say)
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        hardware.check_room(name, folder, device, precision)
        network = load_network(folder, device, precision)
        try:
            passes = best_passes(network)
        except AttributeError:  # an architecture that reads its layers' weights, which packing hides
            if precision != "packed":
                raise
            precision = "float32"
            network = load_network(folder, device, precision)
            passes = best_passes(network)
    except EnvironmentFault:
        raise
    except Exception as error:  # transformers, safetensors and torch share no base class for a bad checkpoint
        advice = "Choose another with --model."
        if "trust_remote_code" in str(error):
            advice = "It asks to run its own code, which fleet-agent never allows. " + advice
        raise EnvironmentFault(f"Cannot load the model {name}: {str(error).splitlines()[0]}\n{advice}") from error
    ends = network.generation_config.eos_token_id
    vocabulary = Vocabulary(tokenizer, [ends] if isinstance(ends, int) else ends or [])
    context = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 2048
    identity = profiles.Identity(model=name, revision=revision, precision=precision)
    calibration = None if sample else profiles.find(identity)
    if calibration is None:
        say(f"calibrating {name}: the result is kept")
        calibration = profiles.measure(network, vocabulary, context, sample or profiles.Sample())
        profiles.store(identity, calibration)
    for warning in calibration.warnings:
        say(f"calibration: {warning}")
    say(f"loaded {name} on {device} ({precision})")
    engine = Engine(network, passes, calibration.layer)
    return Model(identity, folder, network, vocabulary, engine, calibration, context)
