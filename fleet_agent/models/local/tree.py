"""A forward pass over many branches of the trie at once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch

from fleet_agent.models.local import hardware
from fleet_agent.models.local.attention import LONG_RUN, Sight
from fleet_agent.models.local.columns import BLOCK, Columns
from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step

_MIN_ROWS = 16
Recur = Callable[[Any, torch.Tensor], torch.Tensor]  # runs a recurrent layer on the rows' hidden states


@dataclass(frozen=True)
class Batch:
    """The inputs of a pass over n tokens, on the device."""

    tokens: torch.Tensor
    positions: torch.Tensor
    columns: torch.Tensor  # where their keys and values go in the cache
    wanted: torch.Tensor  # the indices at which logits and hidden states are read
    sights: Mapping[int | None, Sight]  # by a layer's sliding window
    recur: Recur | None = None


class TreeNetwork(Protocol):
    device: torch.device
    windows: Collection[int]  # of its layers with sliding attention

    def forward(self, batch: Batch, cache: KvCache, layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the logits and these layers' hidden states at the wanted indices."""


class TreePasses:
    """Branches share one sequence, in which each token sees only its own ancestors.

    So a prefix is stored and read once however many forks hang from it, and a rejected draft needs no rewind, which
    sliding-window caches could not do.
    """

    branches = drafts = rewinds = True

    def __init__(self, network: TreeNetwork) -> None:
        self._network, pace = network, hardware.pace(network.device.type)
        self.pads, self.width = pace.pads, pace.width
        self.capacity = 0
        self._cache = KvCache()
        self._columns = Columns(self._cache)

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        return self._forward(nodes, wanted, layer)

    def release(self, nodes: Sequence[Node]) -> None:
        self._columns.release(nodes)

    def _forward(
        self, nodes: Sequence[Node], wanted: Sequence[int], layer: int, recur: Recur | None = None
    ) -> list[Step]:
        """Rows of padding are tokens of no branch, in columns that the next pass writes over."""
        is_run = all(node.parent is before for before, node in pairwise(nodes))
        pads = self.pads and not (is_run and len(nodes) >= LONG_RUN)
        rows = max(_MIN_ROWS, 1 << (len(nodes) - 1).bit_length()) if pads else len(nodes)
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
        sights = self._sights(nodes, branches, range(start, start + rows), BLOCK if pads else 1, is_run and not pads)
        batch = Batch(tokens, positions, columns, read, sights, recur)
        logits, (hidden,) = self._network.forward(batch, self._cache, [layer])
        self._columns.store(nodes, start)
        self.capacity = self.capacity or hardware.cache_tokens(self._network.device, self._cache.token_bytes)
        return Step.batch(logits[: len(wanted)], hidden[: len(wanted)])

    def _sights(
        self, nodes: Sequence[Node], branches: dict[Node, list[int]], own: range, block: int, is_run: bool
    ) -> dict[int | None, Sight]:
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
        sights: dict[int | None, Sight] = {None: Sight(0, end, self._mask(seen), is_run)}
        positions = np.array([node.position for node in nodes] + [0] * (len(own) - len(nodes)))
        for window in self._network.windows:
            start = min(first, max(0, int(positions[: len(nodes)].min()) - window + 1) // block * block)
            near = np.concatenate([np.arange(start, first), places]) > positions[:, None] - window
            near[:, first - start :] &= seen
            sights[window] = Sight(start, end, self._mask(near), is_run and positions.max() < window)
        return sights

    def _mask(self, seen: np.ndarray) -> torch.Tensor:
        return torch.where(torch.from_numpy(seen).to(self._network.device), 0.0, -torch.inf)
