"""The engine's interface to a loaded model, whichever library runs it."""

from collections.abc import Sequence
from typing import Protocol

import torch

from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step


class Passes(Protocol):
    """Forward passes over the nodes of one trie, and the keys and values that they leave."""

    batching: Batching
    width: int  # the most tokens in one pass
    capacity: int  # how many computed tokens the memory has room for

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        """Compute `nodes`, which come parents first. Return the steps at the `wanted` indices."""

    def release(self, nodes: Sequence[Node]) -> None:
        """Drop what is kept for nodes that have left the trie."""


class Network(Protocol):
    device: torch.device
    context: int  # the most tokens in a prompt and its reply
    stop_tokens: Sequence[int]
    layers: Sequence[int]  # those whose hidden states can be read, where 0 is the embedding

    @property
    def caveat(self) -> str:
        """Why forks are slow for this model, or nothing."""

    def passes(self) -> Passes:
        """Return the fastest passes that are right for this model, with nothing computed yet."""

    def read(self, tokens: Sequence[int], layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the logits and these layers' hidden states at every token of one text."""

    def lens(self, hidden: torch.Tensor) -> torch.Tensor | None:
        """Return logits [n, V] for hidden states [n, width], or None if the states are the final ones."""
