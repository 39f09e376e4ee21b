"""Attention over the cache, with a mask only for the columns that some row may not see."""

from dataclasses import dataclass

import torch
from torch.nn import functional

LONG_RUN = 32  # consecutive tokens, from which a fused kernel is faster
_MAX_SCORES = 2**20, 2**25  # computed at once on a CPU, where they should stay in its cache, and on a GPU


@dataclass(frozen=True)
class Span:
    """The columns that a pass's rows attend to."""

    start: int
    end: int
    mask: torch.Tensor  # [rows, m], added to the scores of the last m columns
    is_run: bool = False  # whether each row sees just the columns up to its own, and the last is the last row's


def attend(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    span: Span,
    scale: float | None = None,
    softcap: float | None = None,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return [rows, heads, width] for queries [heads, rows, width], and a layer's buffers of keys and values."""
    heads, rows, width = queries.shape
    keys, values = keys[:, span.start : span.end], values[:, span.start : span.end]
    grouped, scale = queries.unflatten(0, (len(keys), -1)), scale or width**-0.5
    if span.is_run and rows >= LONG_RUN and not softcap and sinks is None:
        attended = _causal(grouped, keys, values, scale)
    else:
        size = max(1, _MAX_SCORES[not keys.is_cpu] // (heads * keys.shape[1]))
        blocks = zip((grouped * scale).split(size, 2), span.mask.split(size), strict=True)
        parts = [_masked(block, keys, values, mask, softcap, sinks) for block, mask in blocks]
        attended = torch.cat(parts, 2) if parts[1:] else parts[0]
    return attended.flatten(0, 1).transpose(0, 1)


def _causal(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float) -> torch.Tensor:
    """Queries are [groups, heads in a group, rows, width]. No tensor of rows by columns is made."""
    rows, columns = queries.shape[2], keys.shape[1]
    keys, values = (part[:, None].expand(-1, queries.shape[1], -1, -1) for part in (keys, values))
    if not queries.is_cpu:
        from torch.nn.attention.bias import causal_lower_right  # a slow import

        return functional.scaled_dot_product_attention(
            queries, keys, values, causal_lower_right(rows, columns), scale=scale
        )
    # With the rows reversed, each row of the mask is the one above it shifted by one: all are views of one line.
    line = functional.pad(queries.new_zeros(columns), (0, rows - 1), value=-torch.inf)
    mask = line.as_strided((rows, columns), (1, 1))
    return functional.scaled_dot_product_attention(queries.flip(2), keys, values, mask, scale=scale).flip(2)


def _masked(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """Heads that share keys become further rows of one product, so that the keys are read once."""
    shape, stacked = queries.shape[1:3], queries.flatten(1, 2)
    widens = keys.is_cuda and keys.dtype != torch.float32  # large scores lose too much in 16 bits
    scores = torch.bmm(stacked, keys.mT, torch.float32) if widens else torch.bmm(stacked, keys.mT).float()
    if softcap:
        scores = scores.div_(softcap).tanh_().mul_(softcap)
    scores.unflatten(1, shape)[..., -mask.shape[1] :].add_(mask)
    attended = torch.bmm(scores.softmax(-1).to(values.dtype), values).unflatten(1, shape)
    if sinks is None:
        return attended
    share = (scores.logsumexp(-1).unflatten(1, shape) - sinks.view(len(keys), -1, 1)).sigmoid()
    return attended * share[..., None].to(values.dtype)
