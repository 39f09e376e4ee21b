"""Any causal language model that transformers can load."""

from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local import hardware, packing, quantize
from fleet_agent.models.local.adapters import TreeCache, route_recurrent_layers, tree_attention
from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.engine import Engine
from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.lens import Lens
from fleet_agent.models.local.network import Passes
from fleet_agent.models.local.recurrent import RecurrentPasses
from fleet_agent.models.local.tree import Batch, TreePasses
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step


def load_module(folder: Path, device: torch.device, precision: str) -> Any:
    packed, dtype = precision == "packed", hardware.compute_dtype(precision, device)
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    reads_images = type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and hasattr(config, "vision_config")
    loader = AutoModelForImageTextToText if reads_images else AutoModelForCausalLM
    # SDPA cannot soft-cap attention scores, which Gemma 2 does.
    capped = getattr(config, "attn_logit_softcapping", None)
    options: dict[str, Any] = {"device_map": {"": device}, "dtype": "auto" if packed else dtype}
    options |= {"attn_implementation": "eager" if capped else None, "trust_remote_code": False, "use_kernels": False}
    if scheme := getattr(config, "quantization_config", None):
        module = loader.from_pretrained(folder, **quantize.options(scheme, device), **options)
    elif precision == "4bit":
        module = quantize.load(loader, folder, **options)
    else:
        module = loader.from_pretrained(folder, **options)
    if packed:
        packing.pack(module)
    return module.eval().requires_grad_(False)


class PretrainedNetwork:
    def __init__(self, module: Any) -> None:
        self.module, self.device, self.dtype = module, module.device, module.dtype
        self._config = config = module.config.get_text_config()
        self._kinds = set(getattr(config, "layer_types", None) or ())
        self._lens = Lens(module)
        self.context: int = getattr(config, "max_position_embeddings", None) or 2048
        ends = module.generation_config.eos_token_id
        self.stop_tokens: Sequence[int] = [ends] if isinstance(ends, int) else ends or []
        self.layers: Sequence[int] = range(config.num_hidden_layers)
        window = getattr(config, "sliding_window", None) or None
        kinds = getattr(config, "layer_types", None) or ["sliding_attention"] * len(self.layers)
        self._windows = [window if kind == "sliding_attention" else None for kind in kinds]
        self.windows: Collection[int] = set(filter(None, self._windows))
        self._takes_our_attention: bool = module._can_set_attn_implementation()
        self._is_recurrent = route_recurrent_layers(module)

    def passes(self) -> Passes:
        return PlainPasses(self) if self.caveat else self._tree_passes()

    def forward(self, batch: Batch, cache: KvCache, layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        inputs = {"cache": TreeCache(cache, batch), "position_ids": batch.positions[None], "use_cache": True}
        spans = [batch.spans[window] for window in self._windows]
        if self._takes_our_attention:
            with tree_attention(self._config):
                return self.call(batch.tokens, batch.wanted, layers, spans=spans, **inputs)[:2]
        span = batch.spans[None]  # older architectures have attention of their own, which takes a whole mask
        mask = torch.nn.functional.pad(span.mask.to(self.dtype), (span.end - span.mask.shape[1], 0))
        return self.call(batch.tokens, batch.wanted, layers, attention_mask=mask[None, None], **inputs)[:2]

    def read(self, tokens: Sequence[int], layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        everywhere = torch.arange(len(tokens), device=self.device)
        return self.call(everywhere.new_tensor(tokens), everywhere, layers, use_cache=False)[:2]

    def lens(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._lens(hidden)

    def call(
        self, tokens: torch.Tensor, wanted: torch.Tensor, layers: Sequence[int], **inputs: Any
    ) -> tuple[torch.Tensor, list[torch.Tensor], Any]:
        """Return the logits and hidden states at the wanted indices, and the model's cache."""
        output = self.module(tokens[None], logits_to_keep=wanted, output_hidden_states=True, **inputs)
        logits = output.logits[0]
        if len(logits) != len(wanted):  # an architecture that ignores logits_to_keep
            logits = logits[wanted]
        # Gemma 3n has several streams on a further first axis, and attends with the first.
        states = [output.hidden_states[layer].flatten(0, -3)[0, wanted] for layer in layers]
        return logits, states, getattr(output, "cache", None)

    @cached_property
    def caveat(self) -> str:
        """Return why tree passes do not give this model's own results on a small forked input, if they do not."""
        known = {"full_attention", "sliding_attention", *["linear_attention"] * self._is_recurrent}
        if others := self._kinds - known:
            return f"it has {min(others)} layers"
        if hasattr(self._config, "attention_layers") or (self.windows and not self._takes_our_attention):
            return "its local attention counts places in the pass"
        prompt, replies = [5, 6, 7], [[8, 9, 10], [11, 12, 13]]
        plain = Engine(self, PlainPasses(self), 1).score(prompt, replies[1:])[0][-1]
        try:
            tree = Engine(self, self._tree_passes(), 1).score(prompt, replies)[1][-1]
        except EnvironmentFault:
            raise
        except Exception as error:  # architectures refuse a custom mask or cache in many ways
            return f"a pass over two branches raised {error!r}"
        tolerance = 1e-3 if self.dtype == torch.float32 else 5e-2
        same_state = bool(np.linalg.norm(tree.hidden - plain.hidden) <= tolerance * np.linalg.norm(plain.hidden))
        same_logit = abs(tree.top_logit - plain.top_logit) <= 10 * tolerance * max(1.0, abs(plain.top_logit))
        return "" if same_state and same_logit else "a pass over two branches differs from its own"

    def _tree_passes(self) -> TreePasses:
        return RecurrentPasses(self) if self._is_recurrent else TreePasses(self)


class PlainPasses:
    """The model's own cache, filled again after each rewind. Slow, but right for every architecture."""

    batching = Batching(pass_cost=0, max_branches=1, rewinds=False)
    width, capacity = 2**30, hardware.MAX_TOKENS

    def __init__(self, network: PretrainedNetwork) -> None:
        self._network = network
        self._cache: Any = None
        self._last: Node | None = None

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        # Recurrent layers continue reliably only one token at a time.
        resumes = len(nodes) == 1 and nodes[0].parent is self._last and self._cache is not None
        path = list(nodes) if resumes else list(nodes[-1].lineage())[::-1]
        inputs = {"cache": self._cache} if resumes else {}
        self._cache = None
        tokens = torch.tensor([node.token for node in path], device=self._network.device)
        shifted = tokens.new_tensor([index + len(path) - len(nodes) for index in wanted] or [0])
        logits, (hidden,), self._cache = self._network.call(tokens, shifted, [layer], use_cache=True, **inputs)
        self._last = nodes[-1]
        return Step.batch(logits[: len(wanted)], hidden[: len(wanted)])

    def release(self, nodes: Sequence[Node]) -> None:
        if self._last in nodes:
            self._cache = self._last = None
