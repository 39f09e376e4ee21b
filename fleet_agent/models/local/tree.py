"""A forward pass over many branches of the trie at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch

from fleet_agent.models.local import hardware
from fleet_agent.models.local.attention import LONG_RUN, Span
from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.columns import BLOCK, Columns
from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step

_MIN_ROWS = 16
STEP_ROWS = (1, 8)  # the sizes of a compiled pass
_MAX_GRAPHS = 16  # one for each of those and each size of the cache
Recur = Callable[[Any, torch.Tensor], torch.Tensor]  # runs a recurrent layer on the rows' hidden states


@dataclass(frozen=True)
class Batch:
    """The inputs of a pass over n tokens, on the device."""

    tokens: torch.Tensor
    positions: torch.Tensor
    columns: torch.Tensor  # where their keys and values go in the cache
    wanted: torch.Tensor  # the indices at which logits and hidden states are read
    spans: Mapping[int | None, Span]  # by a layer's sliding window
    recur: Recur | None = None


class TreeNetwork(Protocol):
    device: torch.device
    windows: Collection[int]  # of its layers with sliding attention

    def forward(self, batch: Batch, cache: KvCache, layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the logits and these layers' hidden states at the wanted indices."""


class TreePasses:
    """Branches share one sequence, in which each token sees only its own ancestors.

    So a prefix is stored and read once however many forks it has, and a rejected draft needs no rewind, which
    sliding-window caches could not do.
    """

    def __init__(self, network: TreeNetwork) -> None:
        self._network, profile = network, hardware.device_profile(network.device.type)
        self.pads, self.width, self.batching = profile.pads, profile.width, Batching(profile.pass_cost)
        self.capacity = 0
        self._cache = KvCache()
        self._columns = Columns(self._cache)
        self._step: Callable[..., tuple[torch.Tensor, list[torch.Tensor]]] | None = None

    def compile(self, **options: Any) -> None:
        """Run short passes through `torch.compile`. They attend to the whole cache, so their shapes are fixed."""
        options = options or {"mode": "reduce-overhead"}  # which replays CUDA graphs
        options |= {"dynamic": False, "recompile_limit": _MAX_GRAPHS}
        self._step = torch.compile(self._network.forward, **options)
        self._columns.doubles = True

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        return self._forward(nodes, wanted, layer, is_step=self._is_step(nodes))

    def release(self, nodes: Sequence[Node]) -> None:
        self._columns.release(nodes)

    def _is_step(self, nodes: Sequence[Node]) -> bool:
        """Return whether the pass is compiled. The first is not, since it gives the cache its shape."""
        return self._step is not None and self.capacity > 0 and len(nodes) <= STEP_ROWS[-1]

    def _forward(
        self,
        nodes: Sequence[Node],
        wanted: Sequence[int],
        layer: int,
        recur: Recur | None = None,
        is_step: bool = False,
    ) -> list[Step]:
        """Run one pass. Padding rows belong to no branch, and the next pass overwrites their columns."""
        is_run = all(node.parent is before for before, node in pairwise(nodes))
        pads = is_step or (self.pads and not (is_run and len(nodes) >= LONG_RUN))
        rows = len(nodes)
        if pads:
            rows = step_rows(rows) if is_step else max(_MIN_ROWS, 1 << (rows - 1).bit_length())
        fresh, spare = set(nodes), [0] * (rows - len(nodes))
        parents = dict.fromkeys(node.parent for node in nodes if node.parent and node.parent not in fresh)
        branches, start = self._columns.gather(parents, rows)
        lists = [
            [node.token for node in nodes] + spare,
            [node.position for node in nodes] + spare,
            list(range(start, start + rows)),
            [*wanted, *[0] * (rows - len(wanted) if pads else not wanted)],
        ]
        sent = torch.tensor([number for numbers in lists for number in numbers], device=self._network.device)
        tokens, positions, columns, read = sent.split(list(map(len, lists)))
        forward, block = self._network.forward, BLOCK if pads else 1
        if is_step and self._step:
            forward, block = self._step, self._cache.size
            self._cache.pin()
        spans = self._spans(nodes, branches, range(start, start + rows), block, is_run and not pads)
        logits, (hidden,) = forward(Batch(tokens, positions, columns, read, spans, recur), self._cache, [layer])
        self._columns.store(nodes, start)
        self.capacity = self.capacity or hardware.cache_tokens(self._network.device, self._cache.token_bytes)
        return Step.batch(logits[: len(wanted)], hidden[: len(wanted)])

    def _spans(
        self, nodes: Sequence[Node], branches: dict[Node, list[int]], own: range, block: int, is_run: bool
    ) -> dict[int | None, Span]:
        """Return what the rows see, in whole blocks of columns. `own` is the rows' columns."""
        trunk = len(self._columns.trunk)
        first, end = trunk // block * block, -(-own.stop // block) * block
        seen, places = np.zeros((len(own), end - first), bool), np.arange(first, end)
        seen[:, : trunk - first] = True
        known: dict[Node | None, np.ndarray] = {}
        for parent, columns in branches.items():
            known[parent], at = seen[0].copy(), np.array(columns, int) - first
            known[parent][at], places[at] = True, trunk + np.arange(len(at))
        for row, node in enumerate(nodes):
            seen[row] = known[node.parent]
            seen[row, own[row] - first], places[own[row] - first] = True, node.position
            known[node] = seen[row]
        seen[len(nodes) :] = seen[0]
        spans: dict[int | None, Span] = {None: Span(0, end, self._mask(seen), is_run)}
        positions = np.array([node.position for node in nodes] + [0] * (len(own) - len(nodes)))
        for window in self._network.windows:
            start = min(first, max(0, int(positions[: len(nodes)].min()) - window + 1) // block * block)
            near = np.concatenate([np.arange(start, first), places]) > positions[:, None] - window
            near[:, first - start :] &= seen
            spans[window] = Span(start, end, self._mask(near), is_run and bool(positions.max() < window))
        return spans

    def _mask(self, seen: np.ndarray) -> torch.Tensor:
        return torch.where(torch.from_numpy(seen).to(self._network.device), 0.0, -torch.inf)


def step_rows(tokens: int) -> int:
    return next(rows for rows in STEP_ROWS if rows >= tokens)
