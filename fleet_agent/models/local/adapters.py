"""Adapters with which a transformers model runs a tree pass: the cache, attention, and recurrent layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from transformers import AttentionInterface, DynamicCache

from fleet_agent.models.local.attention import attend
from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.tree import Batch

_NAME = "fleet_agent"


class TreeCache(DynamicCache):
    """Our cache, as the attention layers expect it for one pass."""

    def __init__(self, cache: KvCache, batch: Batch) -> None:
        super().__init__()
        self._cache, self.batch, self._end = cache, batch, batch.spans[None].end

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        keys, values = self._cache.write(layer, keys[0], values[0], self.batch.columns)
        return keys[None, :, : self._end], values[None, :, : self._end]

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self._end - len(self.batch.tokens)


@contextmanager
def tree_attention(config: Any) -> Iterator[None]:
    """Have the layers attend through `attend`. The model must be called with `spans`, and builds no mask."""
    own, config._attn_implementation_internal = config._attn_implementation, _NAME
    try:
        yield
    finally:
        config._attn_implementation_internal = own


def route_recurrent_layers(module: torch.nn.Module) -> bool:
    """Hand the linear attention layers to the batch whenever the cache is ours. Return whether there are any."""
    mixers = [mixer for name, mixer in module.named_modules() if name.endswith(".linear_attn")]
    for mixer in mixers:
        mixer.forward = partial(_recur, mixer)
    return bool(mixers)


def _recur(mixer: Any, hidden_states: torch.Tensor, cache: Any = None, **more: Any) -> Any:
    if isinstance(cache, TreeCache) and cache.batch.recur:
        return cache.batch.recur(mixer, hidden_states)
    return type(mixer).forward(mixer, hidden_states, cache=cache, **more)


def _attend(
    layer: Any, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, attention_mask: Any, **more: Any
) -> tuple[torch.Tensor, None]:
    options = map(more.get, ("scaling", "softcap", "s_aux"))
    return attend(queries[0], keys[0], values[0], more["spans"][layer.layer_idx], *options).contiguous()[None], None


AttentionInterface.register(_NAME, _attend)
