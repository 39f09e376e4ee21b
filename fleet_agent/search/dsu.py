"""VectorDSU: hidden states that point the same way are one search state."""

import torch
from torch.nn.functional import normalize


class VectorDSU:
    """Unit-length representatives in one preallocated matrix.

    A look-up is bound by reading memory, so it first reads a quarter of each vector. That is exact: two
    vectors that are too far apart on some of their coordinates are too far apart.
    """

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self._matrix = torch.empty(0, 0)  # [capacity, width]
        self._heads = torch.empty(0, 0)  # [capacity, width / 4], a contiguous copy
        self._head_squares = torch.empty(0)
        self.members: list[int] = []  # by state, how many vectors have joined it

    def __len__(self) -> int:
        return len(self.members)

    @property
    def representatives(self) -> torch.Tensor:
        return self._matrix[: len(self)]

    def find(self, hidden: torch.Tensor) -> int | None:
        """The state that `hidden` belongs to, if there is one. Changes nothing."""
        if not self.members:
            return None
        unit = normalize(hidden, dim=0)
        head = unit[: self._heads.shape[1]]
        apart = torch.addmv(self._head_squares[: len(self)], self._heads[: len(self)], head, alpha=-2)
        near = (apart <= 2 * (1 - self.threshold) - float(head @ head) + 1e-4).nonzero()[:, 0]
        if not len(near):
            return None
        cosine, index = torch.mv(self._matrix[near], unit).max(0)
        return int(near[index]) if cosine >= self.threshold else None

    def add(self, hidden: torch.Tensor) -> int:
        """Join `hidden` to its state, moving the representative toward it, or start a new state."""
        unit = normalize(hidden, dim=0)
        state = self.find(hidden)
        if state is None:
            state = len(self)
            if state == len(self._matrix):
                self._grow(len(unit))
            self.members.append(1)
        else:
            unit = normalize(self._matrix[state] * self.members[state] + unit, dim=0)
            self.members[state] += 1
        head = unit[: self._heads.shape[1]]
        self._matrix[state], self._heads[state], self._head_squares[state] = unit, head, head @ head
        return state

    def restore(self, representatives: torch.Tensor, members: list[int]) -> None:
        """Hold these states, and no others."""
        self._matrix, self.members = normalize(representatives, dim=1), members
        if len(representatives) != len(members):
            raise ValueError("Each state needs one representative and one count.")
        if members:
            self._grow(representatives.shape[1])

    def _grow(self, width: int) -> None:
        more = torch.zeros(max(64, len(self)), width)
        self._matrix = torch.cat([self._matrix, more]) if len(self) else more
        self._heads = self._matrix[:, : max(1, width // 4)].clone(memory_format=torch.contiguous_format)
        self._head_squares = self._heads.square().sum(1)
