"""Choosing the device and the precision, and sizing caches for them."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import torch

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.local import catalogue, packing

MAX_TOKENS = 32_768  # in the trie, whose steps are in the host's memory
_MIN_TOKENS = 2048  # so that one long prompt is not dropped between attempts
_MIN_STATES, _MAX_STATES = 4, 32
_KERNELS = {"fla": "flash-linear-attention", "causal_conv1d": "causal-conv1d"}


@dataclass(frozen=True)
class DeviceProfile:
    """Settings for passes on a kind of device. They are constants, so that runs do not depend on timing."""

    width: int  # the most tokens in one pass
    pass_cost: int  # a pass costs as much as this many extra tokens in it
    breadth: int  # how many attempts' branches share a pass
    pads: bool  # whether passes are padded to a few shapes, for which kernels and graphs can be kept
    kept: int = MAX_TOKENS  # computed tokens that are worth their memory while prompts are short


def device_profile(device_type: str) -> DeviceProfile:
    profiles = {"cpu": DeviceProfile(256, 8, 1, pads=False, kept=6144), "mps": DeviceProfile(256, 32, 4, pads=True)}
    return profiles.get(device_type, DeviceProfile(512, 128, 8, pads=True))


def cache_tokens(device: torch.device, token_bytes: int) -> int:
    """Return for how many tokens there is room for keys and values."""
    return min(MAX_TOKENS, max(_MIN_TOKENS, _cache_bytes(device) // max(1, token_bytes)))


def cache_states(device: torch.device, state_bytes: int) -> int:
    """Return for how many states of a model's recurrent layers there is room."""
    return min(_MAX_STATES, max(_MIN_STATES, _cache_bytes(device) // 3 // state_bytes))


def _cache_bytes(device: torch.device) -> int:
    """Return the memory for caches. A GPU also needs some for passes, and a CPU's figure includes the weights."""
    return free_memory(device) // (8 if device.type == "cpu" else 2)


def parse_device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError as error:
        raise InputError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda or cuda:N.") from error


def pick_device(asked: str) -> torch.device:
    if asked == "auto":
        asked = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device = parse_device(asked)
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


def missing_kernels(device: torch.device) -> str:
    """Return how to speed up linear attention, or nothing. transformers uses these packages if it can import them."""
    missing = []
    for module, package in _KERNELS.items() if device.type == "cuda" else ():
        try:
            import_module(module)
        except Exception:  # one that was built for another torch fails in many ways
            missing.append(package)
    return f"its linear attention runs without fast kernels. Run `pip install {' '.join(missing)}`" if missing else ""


def is_out_of_memory(error: RuntimeError) -> bool:
    """Return whether the error means a lack of memory. MPS and the CPU raise a plain RuntimeError."""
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
    if asked == "4bit" and not find_spec("bitsandbytes"):
        raise EnvironmentFault("--precision 4bit needs the 4bit extra: pip install '.[4bit]' in the clone.")
    if asked != "auto":
        return asked
    if device.type == "cpu":
        return "packed" if can_pack else "float32"
    # float16 overflows in some models, and emulated bfloat16 is slow.
    if device.type == "mps":
        return "bfloat16" if torch.backends.mps.is_macos_or_newer(14, 0) else "float16"
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    """Return the dtype of the activations, and of the weights that are neither packed nor quantised."""
    if precision in ("packed", "4bit"):
        precision = "float32" if device.type == "cpu" else pick_precision("auto", device)
    return getattr(torch, precision)


def why_unsuitable(
    entry: catalogue.Entry, device: torch.device, precision: str = "auto", share: float = 1.0
) -> str | None:
    """Return why the model should not run here on this share of the memory, or None if it can."""
    free = int(share * free_memory(device))
    return catalogue.why_unsuitable(entry, device.type, precision, free, torch.get_num_threads())


def check_room(name: str, needed: int, device: torch.device) -> None:
    """Refuse weights that cannot fit: the kernel would kill the process silently."""
    free = free_memory(device)
    if needed > free:
        raise EnvironmentFault(
            f"{name} needs {needed / catalogue.GIB:.0f} GiB on {device}, which has {free / catalogue.GIB:.0f}.\n"
            "Choose a smaller --model."
        )


def free_memory(device: torch.device) -> int:
    """Return the bytes that a model may take. For a CPU that is the total, so that the choice ignores load."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)  # taken, to the driver
        return torch.cuda.mem_get_info(device)[0] + unused
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return catalogue.host_memory()
