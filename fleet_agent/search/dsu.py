"""VectorDSU: hidden states that point the same way are one search state."""

import numpy as np

from fleet_agent.search.arrays import Array, ArrayLike, normalize

_FIRST_CAPACITY = 64


class VectorDSU:
    """Keeps a representative of length 1 for each state."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.members: list[int] = []  # by state, how many vectors have joined it
        self._matrix: Array = np.zeros((0, 0), np.float32)  # [capacity, width]

    def __len__(self) -> int:
        return len(self.members)

    @property
    def representatives(self) -> Array:
        return self._matrix[: len(self)]

    def find(self, hidden: ArrayLike) -> int | None:
        """Return the state that `hidden` belongs to, if there is one. Changes nothing."""
        if not self.members:
            return None
        # `@` would start BLAS threads, which compete with the model's.
        cosines = np.einsum("ij,j->i", self.representatives, normalize(hidden))
        nearest = int(cosines.argmax())
        return nearest if cosines[nearest] >= self.threshold else None

    def add(self, hidden: ArrayLike) -> int:
        """Join `hidden` to its state, moving the representative toward it, or start a new state."""
        unit = normalize(hidden)
        state = self.find(unit)
        if state is None:
            state = len(self)
            if state == len(self._matrix):
                self._matrix = np.resize(self._matrix, (max(_FIRST_CAPACITY, 2 * state), len(unit)))
            self._matrix[state] = unit
            self.members.append(1)
        else:
            self._matrix[state] = normalize(self._matrix[state] * self.members[state] + unit)
            self.members[state] += 1
        return state

    def restore(self, representatives: ArrayLike, members: list[int]) -> None:
        """Hold these states, and no others."""
        if len(representatives) != len(members):
            raise ValueError("Each state needs one representative and one count.")
        self._matrix, self.members = normalize(representatives), members
