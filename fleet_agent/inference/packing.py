"""Half-width weights for x86 CPUs, where a pass over a few tokens is bound by reading the weights."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn


class PackedLinear(nn.Module):
    """Weights in float16, arithmetic in float32: about the checkpoint's own precision, at twice the speed."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        bias = None if linear.bias is None else linear.bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), bias)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(hidden, self._packed)


def available() -> bool:
    try:
        PackedLinear(nn.Linear(8, 8))(torch.zeros(1, 8))
    except (RuntimeError, AttributeError):
        return False
    return True


def pack(network: Any) -> None:
    """Swap this instance's linear layers for packed ones, and widen what is left to float32."""

    def swap(path: str) -> None:
        network.set_submodule(path, PackedLinear(network.get_submodule(path)))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(swap, [path for path, module in network.named_modules() if type(module) is nn.Linear]))
    network.float()
