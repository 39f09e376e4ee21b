"""Rejecting many patches in one fork, since a fork costs several times as much as a quick test."""

from __future__ import annotations

import re
from collections.abc import Callable
from sys import setprofile
from types import FrameType
from typing import Any

from .limits import limit_growth
from .swapping import Swap

Result = dict[str, Any]
_MAX_GROWTH = 128 * 2**20  # so that an edit which fills memory fails at once, and does not affect the others


def try_each(swaps: list[Swap], run: Callable[[], Result], is_dirty: Callable[[], bool]) -> list[Result] | None:
    """Return the test's result under each of the first swaps, or None if one run may have affected another.

    The old code is run before and after them. It must fail in the same way both times, and call the edited
    functions as often. It does not if a result was cached.
    """
    limit_growth(_MAX_GROWTH)
    before = _control(swaps, run)
    results = []
    for swap in swaps:
        old = [(function, function.__code__) for function, _ in swap.codes]
        swap.apply()
        results.append(run())
        for function, code in old:
            function.__code__ = code
        if is_dirty():
            return None
        if results[-1]["outcome"] == "timeout" or results[-1].get("error") == "MemoryError":
            break  # it may have left much memory in use
    return results if before[0] and before == _control(swaps, run) else None


def pick_sample(results: list[Result]) -> int | None:
    """Return the index of the last failure by a check, or else of the last failure: a crash may hide what was kept."""
    failed = [
        n for n, result in enumerate(results) if result["outcome"] == "failed" and result.get("error") != "MemoryError"
    ]
    return max(failed, key=lambda n: (results[n].get("error") in ("AssertionError", "Failed"), n), default=None)


def signature(result: Result) -> tuple[Any, ...]:
    """Return what is equal for two runs that ended in the same way."""
    message = re.sub(r"0x[0-9a-f]+", "", repr((result.get("message"), result.get("compared"))))
    return result["outcome"], [tuple(frame) for frame in result.get("frames", ())], message


def _control(swaps: list[Swap], run: Callable[[], Result]) -> tuple[Any, ...]:
    """Return how often the unpatched test calls the edited functions, and how it ends."""
    edited, calls = {id(function.__code__) for swap in swaps for function, _ in swap.codes}, 0

    def count(frame: FrameType, event: str, _: Any) -> None:
        nonlocal calls
        calls += event == "call" and id(frame.f_code) in edited

    setprofile(count)
    try:
        result = run()
    finally:
        setprofile(None)
    return calls, signature(result)
