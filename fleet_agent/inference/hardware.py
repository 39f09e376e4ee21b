"""The device, and the number format that suits it."""

import os
from importlib.util import find_spec
from pathlib import Path

import torch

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
    return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported() else "float16"


def arithmetic(precision: str, device: torch.device) -> torch.dtype:
    """The format of the activations, and of the weights that are not narrowed."""
    if precision in ("packed", "4bit"):
        precision = "float32" if device.type == "cpu" else pick_precision("auto", device)
    return getattr(torch, precision)


def misfit(entry: catalogue.Entry, device: torch.device, precision: str = "auto", share: float = 1.0) -> str | None:
    """Why the model should not run here on this share of the memory, or None if it can."""
    free = int(share * free_memory(device))
    return catalogue.misfit(entry, device.type, precision, free, torch.get_num_threads())


def check_room(name: str, folder: Path, stored: torch.dtype, device: torch.device, precision: str) -> None:
    """Refuse weights that cannot fit: the kernel would end the process without a word."""
    width = {"float32": 4, "4bit": 0.5}.get(precision, 2)
    files = [path for path in folder.glob("model*.safetensors") if path.is_file()]
    needed, free = sum(path.stat().st_size for path in files) * width / stored.itemsize, free_memory(device)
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
        return torch.mps.recommended_max_memory()
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    return total
