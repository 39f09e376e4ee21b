"""What a forward pass costs, and how many draft tokens are worth adding to it."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

Chances = Sequence[Sequence[float]]  # for each branch, that its draft is right up to each token
Plan = tuple[float, list[int]]  # the expected tokens per unit of cost, and the length of each branch's draft


@dataclass(frozen=True)
class Batching:
    """Costs are in tokens. They are constants, so that timing decides nothing."""

    pass_cost: int  # the fixed cost of a pass. With 0, no draft pays
    max_branches: int = sys.maxsize  # how many replies can share a pass
    rewinds: bool = True  # whether a wrong draft costs nothing to undo
    tile: int = 1  # the kernels work on this many rows at once, so a partly filled tile costs as much as a full one

    def draft_lengths(self, chances: Chances) -> list[int]:
        """Return how much of each branch's draft to check, so as to get the most tokens for the cost."""
        plans = self._likeliest_first(chances) if self.rewinds else self._equal_lengths(chances)
        return max(plans, key=lambda plan: plan[0])[1]

    def _likeliest_first(self, chances: Chances) -> Iterator[Plan]:
        lengths, rows, expected = [0] * len(chances), len(chances), float(len(chances))
        yield expected / self._cost(rows), list(lengths)
        candidates = [(chance, branch) for branch, own in enumerate(chances) for chance in own]
        for chance, branch in sorted(candidates, key=lambda candidate: -candidate[0]):
            lengths[branch] += 1
            rows, expected = rows + 1, expected + chance
            yield expected / self._cost(rows), list(lengths)

    def _equal_lengths(self, chances: Chances) -> Iterator[Plan]:
        """Recurrent layers batch only runs of one length. After a wrong draft, a further pass reads its right part."""
        branches = len(chances)
        yield branches / self._cost(branches), [0] * branches
        for length in range(1, min(map(len, chances)) + 1):
            expected, cost = 0.0, float(self._cost(branches * (1 + length)))
            for own in chances:
                gained, all_right = 1 + sum(own[:length]), own[length - 1]
                read_again = gained - all_right * (1 + length)
                expected += gained
                cost += (1 - all_right) * self.pass_cost + read_again
            yield expected / cost, [length] * branches

    def _cost(self, rows: int) -> int:
        if rows > 1:  # a single row has a kernel of its own
            rows = math.ceil(rows / self.tile) * self.tile
        return self.pass_cost + rows
