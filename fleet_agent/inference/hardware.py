"""The device, and the number format that suits it."""

import math
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors import safe_open

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.inference import catalogue, packing


def pick_device(asked: str) -> torch.device:
    if asked == "auto":
        asked = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(asked)
    except RuntimeError as error:
        raise InputError(f"Unknown device {asked!r}. Use auto, cpu, mps, cuda or cuda:N.") from error
    absent = {"cuda": (device.index or 0) >= torch.cuda.device_count(), "mps": not torch.backends.mps.is_available()}
    if absent.get(device.type):
        raise EnvironmentFault(f"torch {torch.__version__} sees no {asked} device here. Use --device cpu.")
    return device


def unused_gpu() -> str:
    """Return what to do about an NVIDIA driver that torch cannot use, or nothing if there is none."""
    if torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return ""
    cause = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built for the CPU alone"
    return (
        f"there is an NVIDIA driver, but torch {torch.__version__} {cause} and finds no GPU. Update the driver, or "
        "install the torch for the CUDA version that `nvidia-smi` shows, from https://pytorch.org/get-started/locally"
    )


def is_out_of_memory(error: RuntimeError) -> bool:
    """MPS and the CPU raise a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )


@contextmanager
def memory_faults() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise EnvironmentFault("The device ran out of memory. Choose a smaller --model, or --device cpu.") from error


def pick_precision(asked: str, device: torch.device) -> str:
    can_pack = device.type == "cpu" and packing.available()
    if asked == "packed" and not can_pack:
        raise EnvironmentFault("--precision packed needs an x86 CPU with AVX2. Use --precision auto.")
    if asked == "4bit" and not (find_spec("bitsandbytes") and find_spec("accelerate")):
        raise EnvironmentFault("--precision 4bit needs the 4bit extra: pip install '.[4bit]' in the clone.")
    if asked != "auto":
        return asked
    if device.type == "cpu":
        return "packed" if can_pack else "float32"
    # float16 overflows in some models, and emulated bfloat16 is slow.
    if device.type == "mps":
        return "bfloat16" if torch.backends.mps.is_macos_or_newer(14, 0) else "float16"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def arithmetic(precision: str, device: torch.device) -> torch.dtype:
    """The format of the activations, and of the weights that are not narrowed."""
    if precision in ("packed", "4bit"):
        precision = "float32" if device.type == "cpu" else pick_precision("auto", device)
    return getattr(torch, precision)


def misfit(entry: catalogue.Entry, device: torch.device, precision: str = "auto", share: float = 1.0) -> str | None:
    """Why the model should not run here on this share of the memory, or None if it can."""
    free = int(share * free_memory(device))
    return catalogue.misfit(entry, device.type, precision, free, torch.get_num_threads())


def weight_bytes(folder: Path, device: torch.device, precision: str) -> int:
    """Return what the weights take once loaded. Embeddings and a mixture's experts are neither packed nor quantised."""
    wide = arithmetic(precision, device).itemsize
    narrow, total = {"packed": 2, "4bit": 0.5}.get(precision, wide), 0.0
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118, it is no dict
                width = wide if re.search(r"embed|\bexperts\b", name) else narrow
                total += width * math.prod(file.get_slice(name).get_shape())
    return int(total)


def check_room(name: str, folder: Path, device: torch.device, precision: str) -> None:
    """Refuse weights that cannot fit: the kernel would end the process without a word."""
    needed, free = weight_bytes(folder, device, precision), free_memory(device)
    if needed > free:
        raise EnvironmentFault(
            f"{name} needs {needed / catalogue.GIB:.0f} GiB on {device}, which has {free / catalogue.GIB:.0f}.\n"
            "Choose a smaller --model."
        )


def free_memory(device: torch.device) -> int:
    """Bytes that a model may take. For the CPU it is the total, so that the choice does not vary with load."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    return total
