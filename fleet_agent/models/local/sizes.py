"""How large a model is, without loading it. Importing this module does not import torch."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local import catalogue
from fleet_agent.models.local.installed import check_installed
from fleet_agent.models.local.weights import gguf_parts, is_gguf, on_disk, shards

if TYPE_CHECKING:
    import torch

_MAX_HEADER_BYTES = 10**8  # of a safetensors file, by its format
_UNLOADED = re.compile(r"mtp\.|model\.visual\.")  # Qwen3.5's drafting layer and image encoder
_SIZE_IN_NAME = re.compile(r"(?<![a-z0-9.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z0-9])", re.IGNORECASE)
_GGUF_BITS = re.compile(r"(?<![a-z0-9])(?:i?q|b?f|mxfp)(\d+)", re.IGNORECASE)  # as in Q4_K_M, IQ3_S and BF16
_USUAL_GGUF_BITS, _GGUF_SCALE_BITS = 4, 0.7  # for each weight: its value, and its share of a block's scales
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD, and any GPU under WSL


def expected_billions(name: str, device: str, precision: str) -> float | None:
    """Return the billions of parameters of the model that `load` would give, or None if that is unknown.

    Nothing is loaded or downloaded. torch is imported only for `auto` on a machine that may have a GPU.
    """
    if name == "auto":
        return next((entry.billions for entry in _auto_choices(device, precision)), None)
    for entry in catalogue.RANKED:
        if entry.name == name:
            return entry.billions
    path = on_disk(name)
    try:
        if path and path.is_dir() and (count := parameter_count(path)):
            return count / 1e9
        if billions := _billions_in_name(Path(name).name):
            return billions
        if path and is_gguf(name):
            return _gguf_billions(path)
    except (OSError, ValueError, LookupError, TypeError, EnvironmentFault):
        return None  # the files are damaged, which loading reports
    return None


def _auto_choices(device: str, precision: str) -> Iterator[catalogue.Entry]:
    """Yield the catalogue's models that fit this machine, best first."""
    may_have_gpu = sys.platform == "darwin" or any(map(os.path.exists, _GPU_DEVICES))
    if device == "cpu" or not may_have_gpu:
        memory, cores = catalogue.host_memory(), os.cpu_count() or 1
        return (
            entry for entry in catalogue.RANKED if not catalogue.why_unsuitable(entry, "cpu", precision, memory, cores)
        )
    check_installed()
    from fleet_agent.models.local.opening import placement, why_unsuitable

    where, precision = placement("auto", device, precision)
    return (entry for entry in catalogue.RANKED if not why_unsuitable(entry, where, precision))


def _billions_in_name(name: str) -> float | None:
    """Read a size such as 7B, 360M or 8x7B. The first is taken: a later one is the active part, or the context."""
    match = _SIZE_IN_NAME.search(name)
    if match is None:
        return None
    experts, number, unit = match.groups()
    billions = float(number) if unit.lower() == "b" else float(number) / 1000
    return billions * int(experts or 1)


def _gguf_billions(path: Path) -> float:
    """Estimate the size from the file's bytes and the quantisation in its name."""
    named = _GGUF_BITS.search(path.name)
    bits = (int(named[1]) if named else _USUAL_GGUF_BITS) + _GGUF_SCALE_BITS
    return 8 * sum(part.stat().st_size for part in gguf_parts(path)) / bits / 1e9


def parameter_count(folder: Path) -> int:
    return sum(count for _, count, _ in _tensors(folder))


def weight_bytes(folder: Path, device: "torch.device", precision: str) -> int:
    """Return what the weights take once loaded. Embeddings and a mixture's experts are neither packed nor quantised."""
    from fleet_agent.models.local import hardware

    wide = hardware.compute_dtype(precision, device).itemsize
    narrow = {"packed": 2, "4bit": 0.5}.get(precision, wide)
    if scheme := json.loads((folder / "config.json").read_bytes()).get("quantization_config"):
        from fleet_agent.models.local.quantize import stays_quantized

        if stays_quantized(scheme, device):
            return sum(stored for _, _, stored in _tensors(folder))
        narrow = max(narrow, 2)
    sizes = (count * (wide if re.search(r"embed|\bexperts\b", name) else narrow) for name, count, _ in _tensors(folder))
    return int(sum(sizes))


def _tensors(folder: Path) -> Iterator[tuple[str, int, int]]:
    """Yield each tensor's name, parameters and stored bytes. MXFP4 has two weights to a byte, and their scales."""
    for path in filter(Path.exists, shards(folder)):
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _MAX_HEADER_BYTES)))
        for name, tensor in header.items():
            if name != "__metadata__" and not _UNLOADED.match(name):
                each = {"blocks": 2, "scales": 0}.get(name.rpartition("_")[2], 1)
                yield name, each * math.prod(tensor["shape"]), tensor["data_offsets"][1] - tensor["data_offsets"][0]
