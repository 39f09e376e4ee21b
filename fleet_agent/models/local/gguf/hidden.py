"""Reading the final hidden states from llama.cpp's compute graph.

llama.cpp's own way, `embeddings`, runs the head for every row, and splits a recurrent model's batch by sequence.
"""

import ctypes
from collections import deque

import llama_cpp
import numpy as np

from fleet_agent.errors import EnvironmentFault
from fleet_agent.search.arrays import Array

_TAIL = 16  # graph nodes, which is more than any head has
_GGML = llama_cpp.llama_cpp._lib  # the bindings leave out ggml's functions, but their library links to them
_tensor_bytes = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)(("ggml_nbytes", _GGML))
_read_tensor = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("ggml_backend_tensor_get", _GGML)
)


class HiddenStates:
    """`callback` is a context's `cb_eval`. It records the last nodes of each graph, and never interrupts the pass."""

    def __init__(self, width: int) -> None:
        self.width = width
        self._nodes: deque[int] = deque(maxlen=_TAIL)
        # A Python function here would be slow, and would swallow the KeyboardInterrupt of a Ctrl-C.
        self._record = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)(self._nodes.append)
        self.callback = ctypes.cast(self._record, llama_cpp.ggml_backend_sched_eval_callback)

    def read(self, rows: int) -> Array:
        """Return the head's input in the last graph, which had this many output rows."""
        states = np.empty((rows, self.width), np.float32)
        for node in reversed(self._nodes):
            if _tensor_bytes(node) == states.nbytes:
                _read_tensor(node, states.ctypes.data, 0, states.nbytes)
                return states
        raise EnvironmentFault("Cannot read this model's hidden states from llama.cpp. Use it with --server.")
