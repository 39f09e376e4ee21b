"""The decode loop on a network in this process."""

import time
from typing import Any

import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.inference.decoding import Decoder, Work
from fleet_agent.inference.hardware import is_out_of_memory, memory_faults
from fleet_agent.inference.lens import Lens
from fleet_agent.inference.passes import Passes
from fleet_agent.search.step import Step, Uncertainty, uncertainties

_KV_BYTES = 512 * 2**20
_MAX_NODES = 16_384


class Engine(Decoder):
    def __init__(self, network: Any, passes: Passes, layer: int) -> None:
        super().__init__(passes.branches, network.device.type)
        self.lens = Lens(network)
        self.layer = layer
        self.width = 256 if passes.branches else 2**30  # the most tokens in one pass
        self.kv_bytes = _KV_BYTES
        self._passes = passes

    @memory_faults()
    @torch.inference_mode()
    def compute(self, work: Work) -> None:
        nodes = sorted(work, key=lambda node: node.position)
        while nodes:
            self.meter.check_deadline()
            chunk = nodes[: self.width]
            wanted = [index for index, node in enumerate(chunk) if work[node]]
            began = time.perf_counter()
            try:
                logits, hidden = self._passes.run(chunk, wanted, self.layer)
            except RuntimeError as error:
                if len(chunk) == 1 or not self.branches or not is_out_of_memory(error):
                    raise
                self.width = len(chunk) // 2
                self.kv_bytes //= 2
                continue
            if logits.isnan().any():
                raise EnvironmentFault("The model's logits are NaN. Try --precision float32, or another model.")
            for index, step in zip(wanted, Step.batch(logits, hidden), strict=True):
                chunk[index].step = step
            for node in chunk:
                node.computed = True
            self.meter.seconds["model"] += time.perf_counter() - began
            self.meter.passes += 1
            self.meter.tokens_computed += len(chunk)
            nodes = nodes[len(chunk) :]

    @memory_faults()
    def under_lens(self, hidden: torch.Tensor) -> list[Uncertainty]:
        return uncertainties(self.lens(hidden))

    def capacity(self) -> int:
        kv = next((node.kv for node in self.trie.root.children.values() if node.kv is not None), None)
        # Never so few that one long prompt would be dropped between attempts.
        return min(_MAX_NODES, max(2048, self.kv_bytes // (1 if kv is None else kv.nbytes)))
