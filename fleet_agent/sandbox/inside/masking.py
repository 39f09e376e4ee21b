"""Keeping the values of passed variables out of everything that is stored or shown."""

from __future__ import annotations

import re
from collections.abc import Iterable

_PIECE = 6  # pytest cuts long values short, so any run of this many of a value's characters is hidden too
_SHORTEST = 4  # a shorter value, such as `1` or `dev`, is no secret and occurs everywhere


def mask(text: str, values: Iterable[str]) -> str:
    """Return the text with `***` in place of each value, and of each recognisable piece of one."""
    hidden: set[int] = set()
    for value in values:
        size = min(_PIECE, len(value))
        pieces = {value[n : n + size] for n in range(len(value) - size + 1)} if size >= _SHORTEST else set()
        for piece in pieces:
            for found in re.finditer(re.escape(piece), text):
                hidden.update(range(*found.span()))
    if not hidden:
        return text
    kept = (letter if n not in hidden else "" if n - 1 in hidden else "***" for n, letter in enumerate(text))
    return "".join(kept)
