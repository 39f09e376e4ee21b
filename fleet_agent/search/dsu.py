"""VectorDSU: hidden states that point the same way are one search state."""

import torch
from torch.nn.functional import normalize


class VectorDSU:
    """Unit-length representatives in one preallocated matrix, so that a look-up is one product."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._matrix = torch.empty(0, 0)  # [capacity, width]
        self._members: list[int] = []

    def __len__(self) -> int:
        return len(self._members)

    @property
    def representatives(self) -> torch.Tensor:
        return self._matrix[: len(self)]

    def find(self, hidden: torch.Tensor) -> int | None:
        """The state that `hidden` belongs to, if there is one. Changes nothing."""
        if not self._members:
            return None
        cosine, state = torch.mv(self.representatives, normalize(hidden, dim=0)).max(0)
        return int(state) if cosine >= self.threshold else None

    def add(self, hidden: torch.Tensor) -> int:
        """Join `hidden` to its state, moving the representative toward it, or start a new state."""
        unit = normalize(hidden, dim=0)
        state = self.find(hidden)
        if state is None:
            state = len(self)
            if state == len(self._matrix):
                grown = torch.empty(max(64, 2 * state), len(unit))
                if state:
                    grown[:state] = self._matrix
                self._matrix = grown
            self._matrix[state] = unit
            self._members.append(1)
        else:
            self._matrix[state] = normalize(self._matrix[state] * self._members[state] + unit, dim=0)
            self._members[state] += 1
        return state
