"""Keys and values on the device, with one column for each computed token."""

from collections.abc import Sequence

import torch


class KvCache:
    """Each layer's buffers, [heads, columns, head width], take their shape from the first keys written to them."""

    def __init__(self) -> None:
        self.size = 0
        self._buffers: dict[tuple[int, int], torch.Tensor] = {}

    @property
    def token_bytes(self) -> int:
        return sum(buffer[:, 0].nbytes for buffer in self._buffers.values())

    def reserve(self, size: int) -> None:
        """Grow one buffer at a time, so that the cache is never held twice."""
        if size > self.size:
            for key in self._buffers:
                missing = size - self._buffers[key].shape[1]
                self._buffers[key] = torch.nn.functional.pad(self._buffers[key], (0, 0, 0, missing))
            self.size = size

    def pin(self) -> None:
        """Tell the compiler that the buffers stay where they are, so that a CUDA graph may write to them."""
        for buffer in self._buffers.values():
            torch._dynamo.mark_static_address(buffer)

    def write(
        self, layer: int, keys: torch.Tensor, values: torch.Tensor, columns: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Put keys and values [heads, n, head width] at `columns`, and return the layer's whole buffers."""
        for index, new in enumerate((keys, values)):
            if (layer, index) not in self._buffers:  # zeros, since a mask does not hide a NaN
                self._buffers[layer, index] = new.new_zeros(len(new), self.size, new.shape[2])
            self._buffers[layer, index].index_copy_(1, columns, new)
        return self._buffers[layer, 0], self._buffers[layer, 1]

    def move(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """Copy columns all at once. The largest buffer goes first, so a lack of memory leaves none changed."""
        buffers = sorted(self._buffers.values(), key=lambda buffer: -buffer.nbytes)
        if sources and buffers:
            source, target = torch.tensor([sources, targets], device=buffers[0].device)
            for buffer in buffers:
                buffer.index_copy_(1, target, buffer.index_select(1, source))
