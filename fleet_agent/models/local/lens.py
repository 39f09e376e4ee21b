"""The logit lens: an intermediate hidden state, read through the model's own final norm and head."""

from typing import Any

import torch

from fleet_agent.errors import EnvironmentFault

_NORM_NAMES = ("norm", "ln_f", "final_layernorm", "final_layer_norm", "norm_f", "final_norm", "embedding_norm")


class Lens:
    def __init__(self, network: Any) -> None:
        self._network = network
        self._config = network.config.get_text_config()
        decoder = network.get_decoder()
        self._stages = [getattr(decoder, name) for name in _NORM_NAMES if getattr(decoder, name, None)][:1]
        if getattr(decoder, "project_out", None):
            self._stages.append(decoder.project_out)
        if network.get_output_embeddings() is None:
            raise EnvironmentFault("This model has no output head. Choose a causal language model.")

    @torch.inference_mode()
    def __call__(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return logits [n, V] for hidden states [n, width]."""
        hidden = hidden.to(self._network.device, self._network.dtype)
        for stage in self._stages:
            hidden = stage(hidden)
        logits = self._network.get_output_embeddings()(hidden).float()
        # Cohere multiplies, Granite divides and Gemma soft-caps after the head.
        if scale := getattr(self._config, "logit_scale", None):
            logits = logits * scale
        if scale := getattr(self._config, "logits_scaling", None):
            logits = logits / scale
        if cap := getattr(self._config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits
