"""Which steps are branching points, and the cube-root schedule that admits more of them."""

import math
from collections import deque
from collections.abc import Iterable

from fleet_agent.search.step import Uncertainty


def target_share(attempt: int) -> float:
    """Return the share of tokens that should be branching points at this attempt."""
    return min(attempt ** (1 / 3), 100.0) / 100


class Trigger:
    def __init__(self, thresholds: Uncertainty) -> None:
        self.thresholds = thresholds
        self._recent: deque[Uncertainty] = deque(maxlen=10_000)

    def fires(self, seen: Uncertainty) -> bool:
        return self._margin(seen) >= 1.0

    def observe(self, seen: Iterable[Uncertainty]) -> None:
        self._recent.extend(seen)

    def relax(self, share: float) -> None:
        """Lower both thresholds by one factor, so that their joint hit rate reaches `share`."""
        if not self._recent:
            return
        margins = sorted(map(self._margin, self._recent), reverse=True)
        factor = margins[max(1, math.ceil(share * len(margins))) - 1]
        if 0.0 < factor < 1.0:
            factor *= 1 - 1e-9  # so that rounding cannot leave the deciding step just outside
            self.thresholds = Uncertainty(*(factor * value for value in self.thresholds))

    def _margin(self, seen: Uncertainty) -> float:
        return min(seen.entropy / self.thresholds.entropy, seen.varentropy / self.thresholds.varentropy)
