"""One llama.cpp context: a unified cache, in which sequences share the cells of a common prefix."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.gguf.hidden import HiddenStates

BATCH = 512
_PASS_COST = 4  # in tokens. It is low on a GPU too, since the host goes through each token's logits
_CPU_TILE = 4  # rows. The quantised kernels read the weights once more for each row that is left over
_PAGE = 256  # cells, to a multiple of which llama.cpp rounds its cache
_NO_ROOM = "llama.cpp has too little memory for its cache. Choose a smaller --model, or --device cpu."
_NO_CELLS, _NO_MEMORY = 1, -2


class CacheFull(Exception):
    """The cache has too few free cells for a batch."""


class Row(NamedTuple):
    token: int
    position: int
    sequences: Sequence[int]
    wanted: bool


class Context:
    def __init__(
        self, owner: object, model: Any, cells: int, sequences: int, device: torch.device, pins: bool = False
    ) -> None:
        """`owner` frees the model when it is collected, so it is kept until the context is freed.

        Even with `swa_full`, llama.cpp reuses a cell that has left its sequence's sliding window, unless a second
        sequence holds it too. With `pins`, each sequence has such a twin.
        """
        self.sequences = sequences // 2 if pins else sequences
        self._ids = [range(sequence, sequences, self.sequences) for sequence in range(self.sequences)]
        self._owner, self._model, self._window = owner, model, llama_cpp.llama_model_n_swa(model)
        self._settings = settings = llama_cpp.llama_context_default_params()
        settings.n_batch = settings.n_ubatch = BATCH
        settings.n_seq_max, settings.kv_unified, settings.swa_full = sequences, True, True
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        self._hidden = HiddenStates(llama_cpp.llama_model_n_embd(model))
        settings.cb_eval = self._hidden.callback
        self.on_cpu = device.type == "cpu"
        self.batching = Batching(_PASS_COST, tile=_CPU_TILE if self.on_cpu else 1)
        settings.op_offload = not self.on_cpu
        if self.on_cpu:  # where flash attention is slower for passes of a few tokens
            settings.flash_attn_type = llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        self._max_growth = 2**30
        if not self._open(max(cells, BATCH)):
            raise EnvironmentFault(_NO_ROOM)
        self._batch = llama_cpp.llama_batch_init(BATCH, 0, sequences)
        weakref.finalize(self, llama_cpp.llama_batch_free, self._batch)
        self._vocabulary_size = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))

    def reserve(self, length: int) -> bool:
        """Grow if a sequence this long would leave few cells for its forks. Return whether it grew.

        A context's size is fixed, so its state moves to a new one by way of the host's memory.
        """
        if not self._context:  # it was lost in an earlier move
            raise EnvironmentFault(_NO_ROOM)
        old, growth = self.cells, min(self._max_growth, length * 7 // 4 - self.cells) // _PAGE * _PAGE
        if length * 5 // 4 <= old or growth <= 0:
            return False
        state = (ctypes.c_uint8 * llama_cpp.llama_state_get_size(self._context))()
        size = llama_cpp.llama_state_get_data(self._context, state, len(state))
        self._close()
        while not self._open(old + growth):
            if not growth:
                raise EnvironmentFault(_NO_ROOM)
            growth = self._max_growth = growth // 2 // _PAGE * _PAGE
        if not size or llama_cpp.llama_state_set_data(self._context, state, size) != size:
            raise EnvironmentFault("llama.cpp could not move its cache to a larger one. Lower --context-tokens.")
        return self.cells > old

    def share(self, source: int, target: int, length: int) -> None:
        """Give the empty sequence `target` the first cells of `source`. Nothing is copied."""
        for twin in self._ids[target]:
            llama_cpp.llama_memory_seq_cp(self._memory, source, twin, 0, length)

    def cut(self, sequence: int, length: int) -> bool:
        """Truncate the sequence, and return whether that worked. Recurrent layers cannot be rewound."""
        return all(llama_cpp.llama_memory_seq_rm(self._memory, twin, length, -1) for twin in self._ids[sequence])

    def reaches(self, sequence: int, length: int) -> bool:
        """Return whether the sequence still has the cells that a token after its first `length` attends to."""
        return bool(0 <= llama_cpp.llama_memory_seq_pos_min(self._memory, sequence) <= max(0, length - self._window))

    def size(self, sequence: int) -> int:
        return int(llama_cpp.llama_state_seq_get_size(self._context, sequence))

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, False)

    def decode(self, rows: Sequence[Row]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and final hidden states of the wanted rows.

        A recurrent model's rows must come sequence by sequence, in runs of one length, or llama.cpp splits the batch.
        """
        count = sum(row.wanted for row in rows)
        logits = np.empty((count, self._vocabulary_size), np.float32)
        hidden = np.empty((count, self._hidden.width), np.float32)
        done = 0
        for start in range(0, len(rows), BATCH):
            part = rows[start : start + BATCH]
            self._submit(part)
            if wanted := sum(row.wanted for row in part):
                read = llama_cpp.llama_get_logits(self._context)
                logits[done : done + wanted] = np.ctypeslib.as_array(read, (wanted, self._vocabulary_size))
                hidden[done : done + wanted] = self._hidden.read(wanted)
                done += wanted
        return torch.from_numpy(logits), torch.from_numpy(hidden)

    def _open(self, cells: int) -> bool:
        self.cells = self._settings.n_ctx = cells
        self._context, self._memory = llama_cpp.llama_init_from_model(self._model, self._settings), None
        if self._context:
            self._close = weakref.finalize(self, _free, self._context, self._owner)
            self._memory = llama_cpp.llama_get_memory(self._context)
        return bool(self._context)

    def _submit(self, rows: Sequence[Row]) -> None:
        batch = self._batch
        batch.n_tokens = len(rows)
        for index, row in enumerate(rows):
            batch.token[index], batch.pos[index], batch.logits[index] = row.token, row.position, row.wanted
            ids = [twin for sequence in row.sequences for twin in self._ids[sequence]]
            batch.n_seq_id[index] = len(ids)
            for place, sequence in enumerate(ids):
                batch.seq_id[index][place] = sequence
        code = llama_cpp.llama_decode(self._context, batch)
        if code == _NO_CELLS:
            raise CacheFull
        if code == _NO_MEMORY:
            raise torch.OutOfMemoryError
        if code:
            raise EnvironmentFault(f"llama.cpp failed with code {code}. Try --device cpu, or another --model.")


def _free(context: Any, owner: object) -> None:
    llama_cpp.llama_free(context)
