"""From a hub name or a folder to a model that is ready to search with."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers

from fleet_agent.core.backend import Backend
from fleet_agent.errors import EnvironmentFault, FleetError, InputError
from fleet_agent.inference import catalogue, hardware, native, profiles
from fleet_agent.inference.engine import Engine
from fleet_agent.inference.network import Network
from fleet_agent.inference.tokenizer import PretrainedTokenizer, Tokenizer
from fleet_agent.inference.vocabulary import Vocabulary
from fleet_agent.inference.weights import gguf_parts, is_gguf, locate
from fleet_agent.search.calibration import Calibration


@dataclass(frozen=True)
class Model:
    identity: profiles.Identity
    path: Path  # a folder, or a GGUF file
    network: Network | None  # None where it runs in other processes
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
    transformers.logging.disable_progress_bar()
    if is_gguf(name):
        return _load(name, _gguf_device(device, precision), "gguf", say, sample)
    where = hardware.pick_device(device)
    if device == "auto" and (advice := hardware.unused_gpu()):
        say(f"using the CPU: {advice}")
    if where.type == "cuda":  # cuDNN plans anew for each shape
        torch.backends.cuda.enable_cudnn_sdp(False)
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


def _load(
    name: str,
    device: torch.device,
    precision: str,
    say: Callable[[str], None],
    sample: profiles.Sample | None,
) -> Model:
    path, revision = locate(name, say)
    try:
        if precision == "gguf":
            network, tokenizer = _open_gguf(name, path, device)
        else:
            hardware.check_room(name, hardware.weight_bytes(path, device, precision), device)
            network, tokenizer, precision = _open_folder(path, device, precision)
        vocabulary = Vocabulary(tokenizer, network.stop_tokens)
    except FleetError:
        raise
    except Exception as error:  # the libraries share no base class for a bad checkpoint
        advice = "Choose another with --model."
        if "trust_remote_code" in str(error):
            advice = "It asks to run its own code, which fleet-agent never allows. " + advice
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise EnvironmentFault(f"Cannot load the model {name}: {cause}\n{advice}") from error
    identity = profiles.Identity(model=name, revision=revision, precision=precision)
    calibration = None if sample else profiles.find(identity)
    if calibration is None:
        say(f"calibrating {name}: the result is kept")
        calibration = profiles.measure(network, vocabulary, sample or profiles.Sample())
        profiles.store(identity, calibration)
    for warning in calibration.warnings:
        say(f"calibration: {warning}")
    say(f"loaded {name} on {network.device} ({precision})")
    engine = Engine(network, network.passes(), calibration.layer)
    return Model(identity, path, network, vocabulary, engine, calibration, network.context)


def _open_folder(folder: Path, device: torch.device, precision: str) -> tuple[Network, Tokenizer, str]:
    """Also return the precision, which is another if the model cannot be packed."""
    config = json.loads((folder / "config.json").read_bytes())
    is_plain = (folder / "tokenizer.json").exists() and any(folder.glob("model*.safetensors"))
    if is_plain and precision != "4bit" and native.suits(config):
        tokenizer = PretrainedTokenizer(transformers.PreTrainedTokenizerFast.from_pretrained(folder))
        return native.load(folder, config, device, precision), tokenizer, precision

    from fleet_agent.inference.pretrained import PretrainedNetwork, load_module

    tokenizer = PretrainedTokenizer(transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False))
    try:
        network = PretrainedNetwork(load_module(folder, device, precision))
        with torch.inference_mode():
            network.read([5, 6, 7], [])
    except AttributeError:  # an architecture that reads its layers' weights, which packing hides
        if precision != "packed":
            raise
        return _open_folder(folder, device, "float32")
    return network, tokenizer, precision


def _gguf_device(asked: str, precision: str) -> torch.device:
    """Return where llama.cpp is to run. It is built for a GPU or not, whatever torch is."""
    if precision != "auto":
        raise InputError("A GGUF file has its own precision. Leave out --precision.")
    if not find_spec("llama_cpp"):
        raise EnvironmentFault("A GGUF model needs the gguf extra: pip install '.[gguf]' in the clone.")
    from fleet_agent.inference.gguf.network import has_gpu

    if asked == "auto":
        return torch.device("cpu" if not has_gpu() else "mps" if torch.backends.mps.is_available() else "cuda")
    device = hardware.parse_device(asked)
    if device.type != "cpu" and not has_gpu():
        raise EnvironmentFault("This build of llama-cpp-python sees no GPU. Build it for yours, or use --device cpu.")
    return device


def _open_gguf(name: str, path: Path, device: torch.device) -> tuple[Network, Tokenizer]:
    from fleet_agent.inference.gguf.network import GgufNetwork
    from fleet_agent.inference.gguf.tokenizer import GgufTokenizer

    if device.type == "cpu":
        hardware.check_room(name, sum(part.stat().st_size for part in gguf_parts(path)), device)
    network = GgufNetwork(path, device)
    return network, GgufTokenizer(network)
