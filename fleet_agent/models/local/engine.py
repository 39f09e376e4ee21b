"""The decode loop on a network in this process."""

import math
import time
from collections.abc import Sequence

import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local.decoding import Decoder, Work
from fleet_agent.models.local.hardware import is_out_of_memory, memory_faults
from fleet_agent.models.local.network import Network, Passes
from fleet_agent.models.local.trie import Node
from fleet_agent.search.arrays import Array
from fleet_agent.search.step import Uncertainty, uncertainties


class Engine(Decoder):
    def __init__(self, network: Network, passes: Passes, layer: int) -> None:
        super().__init__(passes.batching, network.device.type)
        self.layer, self.width = layer, passes.width
        self._network, self._passes = network, passes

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
                steps = self._passes.run(chunk, wanted, self.layer)
            except RuntimeError as error:
                if len(chunk) == 1 or not self.branches or not is_out_of_memory(error):
                    raise
                self.width = len(chunk) // 2
                continue
            for index, step in zip(wanted, steps, strict=True):
                if math.isnan(step.choices[step.greedy]):
                    raise EnvironmentFault("The model's logits are NaN. Try --precision float32, or another model.")
                chunk[index].step = step
            for node in chunk:
                node.computed = True
            self.meter.spend("model", time.perf_counter() - began)
            self.meter.passes += 1
            self.meter.tokens_computed += len(chunk)
            nodes = nodes[len(chunk) :]

    @memory_faults()
    def lens_uncertainty(self, hidden: Array) -> list[Uncertainty]:
        logits = self._network.lens(torch.tensor(hidden))
        assert logits is not None, "the steps of a network with no lens come with their uncertainty"
        return uncertainties(logits)

    def capacity(self) -> int:
        return self._passes.capacity

    def release(self, nodes: Sequence[Node]) -> None:
        self._passes.release(nodes)
