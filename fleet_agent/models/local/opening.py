"""Opening a model's files as a network and a tokenizer, with the library that supports them."""

import json
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers

from fleet_agent.errors import EnvironmentFault, FleetError, InputError
from fleet_agent.models.chat import is_capable
from fleet_agent.models.local import catalogue, hardware, native, sizes
from fleet_agent.models.local.network import Network
from fleet_agent.models.local.tokenizer import PretrainedTokenizer, Tokenizer
from fleet_agent.models.local.weights import gguf_parts, is_gguf, on_disk

GGUF = "gguf"  # the precision of such a file, whatever is in it


def placement(name: str, device: str, precision: str) -> tuple[torch.device, str]:
    """Return where the model is to run and in what precision, with `auto` resolved."""
    if is_gguf(name):
        return _gguf_device(device, precision), GGUF
    where = hardware.pick_device(device)
    return where, hardware.pick_precision(precision, where)


def why_unsuitable(entry: catalogue.Entry, device: torch.device, precision: str) -> str | None:
    """Return why `auto` should not take this model, or None if it can."""
    reason = hardware.why_unsuitable(entry, device, precision)
    if reason or not entry.scheme:
        return reason
    if not is_gguf(entry.name):
        from fleet_agent.models.local.quantize import stays_quantized

        is_quantized = stays_quantized({"quant_method": entry.scheme}, device)
        return None if is_quantized else hardware.why_unsuitable(replace(entry, gigabytes=0), device)
    try:
        _gguf_device(str(device), "auto")
    except EnvironmentFault as error:
        return str(error)
    return None


def advice(name: str, device: torch.device, is_auto: bool) -> Iterator[str]:
    """Yield how to get more from this GPU. `is_auto` is whether `auto` chose the model."""
    entry = next((entry for entry in catalogue.RANKED if entry.name == name), None)
    if _has_linear_attention(name, entry) and (missing := hardware.missing_kernels(device)):
        yield f"{name} is slow: {missing}"
    if is_auto and device.type != "cpu" and entry and not is_capable(entry.billions):
        files = (
            other for other in catalogue.RANKED if is_gguf(other.name) and not hardware.why_unsuitable(other, device)
        )
        if better := next(files, None):
            flags = "CMAKE_ARGS=-DGGML_CUDA=on " if device.type == "cuda" else ""
            yield (
                f"{name} is too small to work as an agent, and {better.name} would fit. To have `auto` take it, run "
                f"`{flags}pip install --no-cache-dir '.[gguf]'` in the clone. Or serve it, and pass --server URL"
            )


def open_model(name: str, path: Path, device: torch.device, precision: str) -> tuple[Network, Tokenizer, str]:
    """Return the network, its tokenizer and its precision, which is float32 if the model cannot be packed."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if device.type == "cuda":  # cuDNN plans anew for each shape
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        if is_gguf(name):
            return *_open_gguf(name, path, device), GGUF
        hardware.check_room(name, sizes.weight_bytes(path, device, precision), device)
        return _open_folder(path, device, precision)
    except FleetError:
        raise
    except Exception as error:  # the libraries share no base class for a bad checkpoint
        remedy = "Choose another with --model."
        if "trust_remote_code" in str(error):
            remedy = "It asks to run its own code, which fleet-agent never allows. " + remedy
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise EnvironmentFault(f"Cannot load the model {name}: {cause}\n{remedy}") from error


def parameter_count(network: Network, path: Path) -> int:
    if path.is_dir():
        return sizes.parameter_count(path)
    from fleet_agent.models.local.gguf.network import GgufNetwork

    assert isinstance(network, GgufNetwork)
    return network.parameters


def _has_linear_attention(name: str, entry: catalogue.Entry | None) -> bool:
    """Return whether transformers runs the model with such layers, as far as that is known without a download."""
    if entry:
        return entry.architecture == "qwen3_5"
    folder = on_disk(name)
    return folder is not None and any(b"linear_conv_kernel" in file.read_bytes() for file in folder.glob("config.json"))


def _open_folder(folder: Path, device: torch.device, precision: str) -> tuple[Network, Tokenizer, str]:
    config = json.loads((folder / "config.json").read_bytes())
    is_plain = (folder / "tokenizer.json").exists() and any(folder.glob("model*.safetensors"))
    if is_plain and precision != "4bit" and native.supports(config):
        tokenizer = PretrainedTokenizer(transformers.PreTrainedTokenizerFast.from_pretrained(folder))
        return native.load(folder, config, device, precision), tokenizer, precision

    from fleet_agent.models.local.pretrained import PretrainedNetwork, load_module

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
    from fleet_agent.models.local.gguf.network import has_gpu

    if asked == "auto":
        return torch.device("cpu" if not has_gpu() else "mps" if torch.backends.mps.is_available() else "cuda")
    device = hardware.parse_device(asked)
    if device.type != "cpu" and not has_gpu():
        raise EnvironmentFault("This build of llama-cpp-python sees no GPU. Build it for yours, or use --device cpu.")
    return device


def _open_gguf(name: str, path: Path, device: torch.device) -> tuple[Network, Tokenizer]:
    from fleet_agent.models.local.gguf.network import GgufNetwork
    from fleet_agent.models.local.gguf.tokenizer import GgufTokenizer

    if device.type == "cpu":
        hardware.check_room(name, sum(part.stat().st_size for part in gguf_parts(path)), device)
    network = GgufNetwork(path, device)
    return network, GgufTokenizer(network)
