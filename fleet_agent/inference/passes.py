"""Two ways to run a forward pass over nodes of the trie: all branches at once, or one after another."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from transformers import DynamicCache

from fleet_agent.inference.trie import Node


class Passes(Protocol):
    branches: bool  # whether several branches, and drafts, share a pass

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Compute `nodes` (parents first). Returns logits and lens-layer states at the `wanted` indices."""


def _forward(
    network: Any, tokens: list[int], wanted: Sequence[int], layer: int, **inputs: Any
) -> tuple[torch.Tensor, torch.Tensor, Any]:
    keep = torch.tensor(wanted or [0], device=network.device)
    ids = torch.tensor([tokens], device=network.device)
    output = network(ids, use_cache=True, logits_to_keep=keep, output_hidden_states=True, **inputs)
    logits = output.logits[0]
    if len(logits) != len(keep):  # an architecture that ignores logits_to_keep
        logits = logits[keep]
    return logits[: len(wanted)], output.hidden_states[layer][0, keep][: len(wanted)], output


class PlainPasses:
    """The model's own cache, filled again after each rewind. Slow, but right for every architecture."""

    branches = False

    def __init__(self, network: Any) -> None:
        self._network = network
        self._cache: Any = None
        self._last: Node | None = None

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        # Recurrent layers continue reliably only one token at a time.
        resumes = len(nodes) == 1 and nodes[0].parent is self._last and self._cache is not None
        path = list(nodes) if resumes else list(nodes[-1].lineage())[::-1]
        inputs = {"cache": self._cache} if resumes else {}
        self._cache = None
        shifted = [index + len(path) - len(nodes) for index in wanted]
        logits, hidden, output = _forward(self._network, [n.token for n in path], shifted, layer, **inputs)
        self._cache, self._last = getattr(output, "cache", None), nodes[-1]
        return logits, hidden


class _Window(DynamicCache):
    """Keys and values of the nodes that a pass attends to, in one preallocated buffer."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.depth = layers
        self.buffer = torch.empty(0)  # [layers, 2, heads, capacity, head width]
        self.filled = 0

    def reserve(self, size: int, like: torch.Tensor) -> None:
        """Make room for `size` tokens. `like` is one token's [heads, head width]."""
        if self.buffer.dim() == 1 or self.buffer.shape[3] < size:
            old = self.buffer
            self.buffer = like.new_empty(self.depth, 2, like.shape[0], size + size // 4 + 256, like.shape[1])
            if self.filled:
                self.buffer[:, :, :, : self.filled] = old[:, :, :, : self.filled]

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        end = self.filled + keys.shape[2]
        if layer == 0:
            self.reserve(end, keys[0, :, 0])
        both = self.buffer[layer, :, :, :end]
        both[0, :, self.filled :] = keys[0]
        both[1, :, self.filled :] = values[0]
        return both[:1], both[1:]

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.filled


class TreePasses:
    """Branches share one sequence. A mask lets each token see only its own ancestors.

    So a prefix is stored and read once however many forks hang from it, nothing is padded, and a
    rejected draft needs no rewind, which sliding-window caches could not do.
    """

    branches = True

    def __init__(self, network: Any) -> None:
        self._network = network
        config = network.config.get_text_config()
        self._kinds = set(getattr(config, "layer_types", None) or ())
        self._sliding = getattr(config, "sliding_window", None)
        self._window = _Window(config.num_hidden_layers)
        self._columns: dict[Node, int] = {}

    @staticmethod
    def may_suit(config: Any) -> bool:
        """False for layers that look at a token's index in the sequence, or keep a running state."""
        kinds = set(getattr(config, "layer_types", None) or ())
        return kinds <= {"full_attention", "sliding_attention"} and not hasattr(config, "attention_layers")

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> tuple[torch.Tensor, torch.Tensor]:
        self._load_ancestors(nodes)
        start = self._window.filled
        positions = torch.tensor([[node.position for node in nodes]], device=self._network.device)
        inputs = {"cache": self._window, "position_ids": positions, "attention_mask": self._masks(nodes)}
        logits, hidden, _ = _forward(self._network, [node.token for node in nodes], wanted, layer, **inputs)
        for column, node in enumerate(nodes, start):
            node.kv = self._window.buffer[:, :, :, column].clone()
            self._columns[node] = column
        self._window.filled += len(nodes)
        return logits, hidden

    def _load_ancestors(self, nodes: Sequence[Node]) -> None:
        """Bring the ancestors into the window, emptying it first if it is mostly dead branches."""
        fresh = set(nodes)
        needed: dict[Node, None] = {}
        for node in nodes:
            assert node.parent is not None
            for ancestor in node.parent.lineage():
                if ancestor in needed or ancestor in fresh:
                    break
                needed[ancestor] = None
        missing = [node for node in needed if node not in self._columns]
        crowded = self._window.filled + len(missing) > 1.25 * len(needed) + 192
        if crowded or not fresh.isdisjoint(self._columns):
            self._columns, self._window.filled, missing = {}, 0, list(needed)
        for node in missing:
            assert node.kv is not None
            self._window.reserve(self._window.filled + 1, node.kv[0, 0])
            self._window.buffer[:, :, :, self._window.filled] = node.kv
            self._columns[node] = self._window.filled
            self._window.filled += 1

    def _masks(self, nodes: Sequence[Node]) -> torch.Tensor | dict[str, torch.Tensor]:
        start = self._window.filled
        visible = torch.zeros(len(nodes), start + len(nodes), dtype=torch.bool)
        rows: dict[Node | None, int] = {}
        for row, node in enumerate(nodes):
            if node.parent in rows:
                visible[row] = visible[rows[node.parent]]
            elif node.parent is not None:
                # An ancestor may be in this very pass, for its step, though its children were computed before.
                lineage = node.parent.lineage()
                visible[row, [start + rows[up] if up in rows else self._columns[up] for up in lineage]] = True
            visible[row, start + row] = True
            rows[node] = row
        if not self._sliding or (self._kinds and "sliding_attention" not in self._kinds):
            return self._additive(visible)
        positions = torch.tensor([node.position for node in (*self._columns, *nodes)])
        near = self._additive(visible & (positions[start:, None] - positions < self._sliding))
        return {"full_attention": self._additive(visible), "sliding_attention": near} if self._kinds else near

    def _additive(self, visible: torch.Tensor) -> torch.Tensor:
        dtype = self._network.dtype
        mask = torch.zeros(visible.shape, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
        return mask[None, None].to(self._network.device)
