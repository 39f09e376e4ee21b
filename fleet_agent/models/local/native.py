"""Our own forward pass for Llama and similar architectures.

Importing a transformers model takes longer than all else before the first candidate. This pass needs only torch, joins
the projections that share an input, and reads nothing back from the device.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import nn
from torch.nn import functional

from fleet_agent.models.local import hardware
from fleet_agent.models.local.attention import Span, attend
from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.packing import PackedLinear, Packer
from fleet_agent.models.local.tree import Batch, TreePasses
from fleet_agent.models.local.weights import shards

Config = Mapping[str, Any]
Weights = dict[str, torch.Tensor]
_KINDS = {"llama", "qwen2", "qwen3", "smollm3"}
_NEEDED = {"num_hidden_layers", "num_attention_heads", "num_key_value_heads", "rms_norm_eps", "max_position_embeddings"}


def supports(config: Config) -> bool:
    """Return whether the checkpoint uses only what is written here, and leaves no setting to a default."""
    rope = _rope(config)
    return (
        config.get("model_type") in _KINDS
        and all(config.get(key) for key in _NEEDED)
        and config.get("hidden_act") == "silu"
        and rope.get("rope_type", "default") == "default"
        and rope.keys() - {"rope_type"} == {"rope_theta"}
        and (config["model_type"] != "smollm3" or bool(config.get("no_rope_layers")))
        and not any(map(config.get, ("use_sliding_window", "quantization_config", "partial_rotary_factor")))
        and set(config.get("layer_types") or ()) <= {"full_attention"}
    )


def load(folder: Path, config: Config, device: torch.device, precision: str) -> "NativeNetwork":
    weights: Weights = {}
    for shard in shards(folder):
        with safe_open(shard, "pt") as file:  # mapped, and read as they are used
            weights |= {name.removeprefix("model."): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    generation = folder / "generation_config.json"
    ends = (json.loads(generation.read_bytes()) if generation.exists() else config).get("eos_token_id")
    return NativeNetwork({**config, "eos_token_id": ends}, weights, device, precision)


class NativeNetwork:
    windows: Collection[int] = ()
    caveat = ""

    def __init__(self, config: Config, weights: Weights, device: torch.device, precision: str) -> None:
        """`weights` has the checkpoint's names, less `model.`, and is emptied."""
        self.device, self.dtype = device, hardware.compute_dtype(precision, device)
        self.context: int = config["max_position_embeddings"]
        ends = config.get("eos_token_id")
        self.stop_tokens: Sequence[int] = [ends] if isinstance(ends, int) else ends or []
        self.layers: Sequence[int] = range(config["num_hidden_layers"])
        parts = _Parts(weights, device, self.dtype, config["rms_norm_eps"], Packer() if precision == "packed" else None)
        self._embedding = weights.pop("embed_tokens.weight").to(device, None if parts.packer else self.dtype)
        self._blocks = [_Block(config, parts, layer) for layer in self.layers]
        self._norm = parts.norm("norm")
        if config.get("tie_word_embeddings", True):
            weights.setdefault("lm_head.weight", self._embedding)
        self.head = parts.linear("lm_head")
        width = self._blocks[0].head_width
        self._frequencies = (1.0 / _rope(config)["rope_theta"] ** (torch.arange(0, width, 2) / width)).to(device)

    def passes(self) -> TreePasses:
        return TreePasses(self)

    def forward(self, batch: Batch, cache: KvCache, layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        hidden, states = self._embedding[batch.tokens].to(self.dtype), []
        angles = batch.positions[:, None] * self._frequencies
        cos, sin = angles.cos().to(self.dtype), angles.sin().to(self.dtype)
        rotation = torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)
        for layer, block in enumerate(self._blocks):
            if layer in layers:
                states.append(hidden[batch.wanted])
            hidden = block.forward(hidden, rotation, batch, cache)
        return self.head(self._norm(hidden[batch.wanted])), states

    def read(self, tokens: Sequence[int], layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        count, cache, places = len(tokens), KvCache(), torch.arange(len(tokens), device=self.device)
        cache.reserve(count)
        span = Span(0, count, torch.full((count, count), -torch.inf, device=self.device).triu(1), is_run=True)
        return self.forward(Batch(places.new_tensor(tokens), places, places, places, {None: span}), cache, layers)

    @torch.inference_mode()
    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.head(self._norm(hidden.to(self.device, self.dtype))).float()


class _Parts:
    """Makes layers from a checkpoint's tensors."""

    def __init__(
        self, weights: Weights, device: torch.device, dtype: torch.dtype, eps: float, packer: Packer | None
    ) -> None:
        self.weights, self.packer = weights, packer
        self._device, self._dtype, self._eps = device, dtype, eps

    def norm(self, name: str) -> nn.Module:
        weight = self.weights.pop(f"{name}.weight")
        norm = nn.RMSNorm(len(weight), self._eps, device="meta")
        norm.weight = self._parameter([weight])
        return norm

    def linear(self, *names: str) -> nn.Module:
        """Return one layer that gives the outputs of all these, side by side."""
        weights = [self.weights.pop(f"{name}.weight") for name in names]
        biases = [self.weights.pop(f"{name}.bias") for name in names if f"{name}.bias" in self.weights]
        if self.packer:
            return PackedLinear(weights, torch.cat(biases) if biases else None, self.packer)
        linear = nn.Linear(1, 1, bias=False, device="meta")
        linear.weight = self._parameter(weights)
        if biases:
            linear.bias = self._parameter(biases)
        return linear

    def _parameter(self, parts: list[torch.Tensor]) -> nn.Parameter:
        parts = [part.to(self._device, self._dtype) for part in parts]
        return nn.Parameter(torch.cat(parts) if parts[1:] else parts[0], requires_grad=False)


class _Block:
    def __init__(self, config: Config, parts: _Parts, layer: int) -> None:
        at, attention = f"layers.{layer}", f"layers.{layer}.self_attn"
        self._layer, self.heads, self.kv_heads = layer, config["num_attention_heads"], config["num_key_value_heads"]
        self.head_width = len(parts.weights[f"{attention}.q_proj.weight"]) // self.heads
        self._has_rope = config["model_type"] != "smollm3" or config["no_rope_layers"][layer]
        self._norms = parts.norm(f"{at}.input_layernorm"), parts.norm(f"{at}.post_attention_layernorm")
        self._head_norms = [parts.norm(f"{attention}.{x}_norm") for x in "qk" if config["model_type"] == "qwen3"]
        self._qkv = parts.linear(*(f"{attention}.{x}_proj" for x in "qkv"))
        self._out = parts.linear(f"{attention}.o_proj")
        self._gate_up = parts.linear(f"{at}.mlp.gate_proj", f"{at}.mlp.up_proj")
        self._down = parts.linear(f"{at}.mlp.down_proj")

    def forward(
        self,
        hidden: torch.Tensor,
        rotation: tuple[torch.Tensor, torch.Tensor],
        batch: Batch,
        cache: KvCache,
    ) -> torch.Tensor:
        rows, heads, width = len(hidden), self.heads, self.head_width
        projected = self._qkv(self._norms[0](hidden)).view(rows, -1, width).transpose(0, 1)
        both, values = projected[: -self.kv_heads], projected[-self.kv_heads :]  # both queries and keys
        if self._head_norms:
            both = torch.cat([self._head_norms[0](both[:heads]), self._head_norms[1](both[heads:])])
        if self._has_rope:
            both = torch.addcmul(both * rotation[0], both.roll(width // 2, dims=-1), rotation[1])
        keys, values = cache.write(self._layer, both[heads:], values, batch.columns)
        hidden = hidden + self._out(attend(both[:heads], keys, values, batch.spans[None]).reshape(rows, -1))
        gate, up = self._gate_up(self._norms[1](hidden)).chunk(2, dim=-1)
        return hidden + self._down(functional.silu(gate) * up)


def _rope(config: Config) -> Config:
    older = {"rope_theta": config["rope_theta"]} if "rope_theta" in config else {}
    return {**older, **(config.get("rope_scaling") or {}), **(config.get("rope_parameters") or {})}
