"""Quantised weights: four bits through bitsandbytes, and checkpoints that come in FP8 or MXFP4."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import BitsAndBytesConfig
from transformers.quantizers import AutoHfQuantizer, AutoQuantizationConfig

_CAN_DEQUANTIZE = ("fp8", "mxfp4")


def stays_quantized(scheme: Mapping[str, Any], device: torch.device) -> bool:
    """Return whether a checkpoint with this `quantization_config` keeps its size on the device."""
    if scheme.get("quant_method") not in _CAN_DEQUANTIZE:
        return True
    if device.type != "cuda":
        return False
    quantizer = AutoHfQuantizer.from_config(dict(scheme), pre_quantized=True)
    quantizer.validate_environment(device_map={"": device})
    return not quantizer.quantization_config.dequantize


def options(scheme: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """Return what to load a quantised checkpoint with. transformers looks at the machine, and not at our device."""
    if stays_quantized(scheme, device):
        return {}
    return {"quantization_config": AutoQuantizationConfig.from_dict({**scheme, "dequantize": True})}


def load(loader: Any, folder: Path, **options: Any) -> Any:
    """Load a model in NF4. Each layer is quantised as it is read, so the full-size weights never have to fit."""
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=options["dtype"])
    with _no_hub_kernels():
        network = loader.from_pretrained(folder, quantization_config=nf4, **options)
    for layer in network.modules():
        # The AVX-512 kernel takes whole tiles only, and bitsandbytes chooses it without looking at the shape.
        if hasattr(layer, "support_avx512bf16_for_cpu") and (layer.out_features % 32 or layer.in_features % 64):
            layer.support_avx512bf16_for_cpu = False
    return network


@contextmanager
def _no_hub_kernels() -> Iterator[None]:
    """Stop bitsandbytes from downloading and running a kernel, as it does on some CPUs. It then uses its own."""
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # it would advise trusting remote code
    refusal = PermissionError("fleet-agent runs no code from the hub")
    with patch("kernels.get_kernel", side_effect=refusal) if find_spec("kernels") else nullcontext():
        yield
