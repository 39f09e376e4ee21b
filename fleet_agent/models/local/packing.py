"""16-bit weights for x86 CPUs, where a pass over a few tokens is bound by reading the weights."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

_SHORT_PASS = 64  # tokens; a longer pass is bound by arithmetic, and gains nothing from packing
_PASSES_BEFORE_PACKING = 24  # short passes, whose extra time adds up to about the time of packing
_TILE = 2**19  # weights that are converted to float32 at once, few enough to stay in the processor's cache


class Packer:
    """Packs a network's layers once that will pay, so that a short search never waits for it."""

    def __init__(self) -> None:
        self.layers: list[PackedLinear] = []

    def pack(self) -> None:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list(pool.map(PackedLinear.pack, self.layers))


class PackedLinear(nn.Module):
    """Weights in 16 bits, arithmetic in float32: about the checkpoint's own precision, at twice the speed."""

    def __init__(self, weights: Sequence[torch.Tensor], bias: torch.Tensor | None, packer: Packer) -> None:
        """The rows of `weights`, one after another, are the layer's."""
        super().__init__()
        rows = max(1, _TILE // weights[0].shape[1])
        narrow = [weight if weight.itemsize == 2 else weight.half() for weight in weights]
        self._tiles = [tile for weight in narrow for tile in weight.detach().split(rows)]
        self._bias = None if bias is None else bias.detach().float()
        self._packer, self._short_passes = packer, 0
        self._packed: Any = None
        packer.layers.append(self)

    def pack(self) -> None:
        if self._packed is None:
            self._packed = torch.ops.quantized.linear_prepack_fp16(torch.cat(self._tiles).float(), self._bias)
            self._tiles = []

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        if self._packed is None:
            self._short_passes += hidden.numel() <= _SHORT_PASS * hidden.shape[-1]
            if self._short_passes <= _PASSES_BEFORE_PACKING:
                output = torch.cat([nn.functional.linear(hidden, tile.float()) for tile in self._tiles], dim=-1)
                return output if self._bias is None else output + self._bias
            self._packer.pack()
        return torch.ops.quantized.linear_dynamic_fp16(hidden, self._packed)


def available() -> bool:
    """Return whether this torch has the packed operators, and whether they work on this processor."""
    try:
        layer = PackedLinear([torch.eye(8)], None, Packer())
        layer.pack()
        return bool(layer(torch.ones(1, 8)).eq(1).all())
    except (RuntimeError, AttributeError):
        return False


def pack(network: nn.Module) -> None:
    """Swap this instance's linear layers for packed ones, and convert the rest to float32."""
    packer = Packer()
    for path, module in list(network.named_modules()):
        if type(module) is nn.Linear:
            network.set_submodule(path, PackedLinear([module.weight], module.bias, packer))
    network.float()
