"""Test ids that are stable across runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence


def stable_ids(ids: Sequence[str], known: Sequence[str]) -> list[str]:
    """Return the ids, with parameters that differ from run to run named as they were in the first.

    That is done only where a test has as many unknown cases as it has lost, so a case that vanishes is still missed.
    """
    present, known_ids = set(ids), set(known)
    lost = _by_test(known, lambda name: name not in present)
    new = _by_test(ids, lambda name: name not in known_ids)
    renamed: dict[str, str] = {}
    for test, names in new.items():
        if len(names) == len(lost.get(test, ())):
            renamed.update(zip(names, lost[test]))
    return [renamed.get(name, name) for name in ids]


def _by_test(ids: Sequence[str], wanted: Callable[[str], bool]) -> dict[str, list[str]]:
    tests = defaultdict(list)
    for name in filter(wanted, ids):
        if "[" in name:
            tests[name.partition("[")[0]].append(name)
    return tests


def is_under(name: str, names: Collection[str]) -> bool:
    """Return whether the id is one of `names`, or lies in a function, class, file or folder that is."""
    if not names or name in names:
        return bool(names)
    return "" in names or any(name[:cut] in names for cut, mark in enumerate(name) if mark in ":/[")
