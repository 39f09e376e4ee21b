"""The search computes with numpy, and takes torch tensors without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
ArrayLike = Any  # a numpy array, a torch tensor of any type on any device, or a sequence of numbers


def is_tensor(values: ArrayLike) -> bool:
    return hasattr(values, "detach")


def as_array(values: ArrayLike) -> Array:
    """Return the values as float32. The result may share their memory."""
    if is_tensor(values):
        values = values.detach().cpu().float().numpy()
    return np.asarray(values, np.float32)


def normalize(vectors: ArrayLike) -> Array:
    """Return a vector, or each row of a matrix, at length 1. Zeros stay zeros."""
    array = as_array(vectors)
    return array / np.maximum(np.linalg.norm(array, axis=-1, keepdims=True), 1e-12)


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
