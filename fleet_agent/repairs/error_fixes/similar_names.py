"""Names that are nearly the one that an error asks for."""

from collections.abc import Iterable
from difflib import SequenceMatcher

from fleet_agent.core.candidate import Edit
from fleet_agent.repairs.repair import Repair

_NEAR, VERY_NEAR = 0.6, 0.78  # how alike a name must be to be tried, and to be taken as the one that was meant
_MAX, _NO_TYPO = 4, 3.0


def near_miss(likeness: float, old: str, new: str, edits: tuple[Edit, ...]) -> Repair:
    is_typo = likeness >= VERY_NEAR and abs(len(old) - len(new)) <= 2
    return Repair(12 * (1 - likeness) + (0.0 if is_typo else _NO_TYPO), f"`{old}` -> `{new}`", edits, certain=is_typo)


def nearest(name: str, others: Iterable[str], least: float = _NEAR, most: int = _MAX) -> list[tuple[float, str]]:
    scored = [(likeness_of(name, other), other) for other in dict.fromkeys(others) if other != name]
    return sorted((pair for pair in scored if pair[0] >= least), key=lambda pair: -pair[0])[:most]


def likeness_of(one: str, other: str) -> float:
    """Return how alike two names are, in [0, 1]. Case, underscores and two swapped letters count for little."""
    one, other = (name.lower().replace("_", "") for name in (one, other))
    ratio = SequenceMatcher(None, one, other).ratio()
    return min(0.98, max(ratio, 0.85) if len(one) > 2 and sorted(one) == sorted(other) else ratio)
