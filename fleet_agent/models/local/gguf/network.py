"""A GGUF model, loaded by llama.cpp."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import llama_cpp
import torch

from fleet_agent.models.local import hardware
from fleet_agent.models.local.gguf.context import Context, Row
from fleet_agent.models.local.gguf.passes import SequencePasses
from fleet_agent.models.local.gguf.recurrent import CheckpointPasses
from fleet_agent.models.local.network import Passes

_ERROR = 4  # ggml's log level
_FIRST_CELLS = 6144
_MIN_STATES = 12  # of recurrent layers, which take up to 150 MB each
_errors: deque[str] = deque(maxlen=8)


@llama_cpp.llama_log_callback
def _log(level: int, text: bytes, _: ctypes.c_void_p) -> None:
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


def has_gpu() -> bool:
    """Return whether this build of llama.cpp sees a GPU. That does not depend on torch's."""
    llama_cpp.llama_log_set(_log, None)
    llama_cpp.llama_backend_init()
    return bool(llama_cpp.llama_supports_gpu_offload())


class GgufNetwork:
    """Only the final hidden state can be read, so the lens shows the model's own logits."""

    caveat = ""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.device = device if has_gpu() else torch.device("cpu")
        settings = llama_cpp.llama_model_default_params()
        settings.n_gpu_layers = 0 if self.device.type == "cpu" else 2**16
        if self.device.index is not None:
            settings.split_mode, settings.main_gpu = llama_cpp.LLAMA_SPLIT_MODE_NONE, self.device.index
        _errors.clear()
        model = llama_cpp.llama_model_load_from_file(os.fsencode(path), settings)
        if not model:
            raise ValueError(_errors[0] if _errors else "llama.cpp cannot read it")
        weakref.finalize(self, llama_cpp.llama_model_free, model)
        self.model, self.vocab = model, llama_cpp.llama_model_get_vocab(model)
        probe, sizes = Context(self, model, 0, 1, self.device), []
        for start in (0, 2):
            probe.decode([Row(0, position, [0], True) for position in (start, start + 1)])
            sizes.append(probe.size(0))
        self._token_bytes, self._is_recurrent = (sizes[1] - sizes[0]) // 2, not probe.cut(0, 1)
        self._state_bytes = sizes[0] - 2 * self._token_bytes
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocab)
        self.parameters: int = llama_cpp.llama_model_n_params(model)
        self.context: int = llama_cpp.llama_model_n_ctx_train(model)
        tokens = range(self.vocabulary_size)
        self.stop_tokens: Sequence[int] = [n for n in tokens if llama_cpp.llama_vocab_is_eog(self.vocab, n)]
        self.layers: Sequence[int] = [llama_cpp.llama_model_n_layer(model)]

    def passes(self) -> Passes:
        can_measure = self.device.type != "cuda" or torch.cuda.is_available()  # torch may be built for the CPU alone
        capacity = hardware.cache_tokens(self.device, self._token_bytes) if can_measure else hardware.MAX_TOKENS
        if self._is_recurrent:
            states = max(_MIN_STATES, hardware.cache_states(self.device, self._state_bytes) if can_measure else 0)
            return CheckpointPasses(Context(self, self.model, _FIRST_CELLS, states, self.device), capacity)
        sequences, slides = llama_cpp.llama_max_parallel_sequences(), llama_cpp.llama_model_n_swa(self.model) > 0
        return SequencePasses(Context(self, self.model, _FIRST_CELLS, sequences, self.device, pins=slides), capacity)

    def read(self, tokens: Sequence[int], layers: Sequence[int]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        rows = [Row(token, position, [0], True) for position, token in enumerate(tokens)]
        logits, hidden = Context(self, self.model, len(tokens), 1, self.device).decode(rows)
        return logits, [hidden]

    def lens(self, hidden: torch.Tensor) -> None:
        return None
