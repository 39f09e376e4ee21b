"""Find names that are similar to a missing one."""

from collections.abc import Iterable
from difflib import SequenceMatcher

from fleet_agent.core.candidate import Edit
from fleet_agent.repairs.repair import Repair

_NEAR, VERY_NEAR = 0.6, 0.78  # the similarity needed to try a name, and to treat it as a typo
_MAX_NAMES, _NOT_A_TYPO_COST = 4, 3.0


def typo_repair(similarity: float, old: str, new: str, edits: tuple[Edit, ...]) -> Repair:
    is_typo = similarity >= VERY_NEAR and abs(len(old) - len(new)) <= 2
    cost = 12 * (1 - similarity) + (0.0 if is_typo else _NOT_A_TYPO_COST)
    return Repair(cost, f"`{old}` -> `{new}`", edits, certain=is_typo)


def similar_names(
    name: str, others: Iterable[str], min_similarity: float = _NEAR, limit: int = _MAX_NAMES
) -> list[tuple[float, str]]:
    scored = [(name_similarity(name, other), other) for other in dict.fromkeys(others) if other != name]
    return sorted((pair for pair in scored if pair[0] >= min_similarity), key=lambda pair: -pair[0])[:limit]


def name_similarity(one: str, other: str) -> float:
    """Return how alike two names are, in [0, 1]. Case, underscores and two swapped letters count for little."""
    one, other = (name.lower().replace("_", "") for name in (one, other))
    ratio = SequenceMatcher(None, one, other).ratio()
    return min(0.98, max(ratio, 0.85) if len(one) > 2 and sorted(one) == sorted(other) else ratio)
