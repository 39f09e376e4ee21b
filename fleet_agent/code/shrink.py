"""Cutting a patch down to the hunks that the tests need."""

from collections.abc import Callable, Mapping

from fleet_agent.core.baseline import Changes
from fleet_agent.core.source import differences, split_lines

_NEAR = 2  # changes with at most this many lines between them stand or fall together
Hunk = tuple[int, int, int, int]


def shrink(originals: Mapping[str, bytes], changes: Changes, suffices: Callable[[Changes], bool]) -> Changes:
    """Undo each hunk in turn, and leave it undone if the rest still `suffices`."""
    hunks = {path: _hunks(originals, path, content) for path, content in changes.items()}
    everything = [(path, hunk) for path in hunks for hunk in hunks[path]]
    needed, best = everything, changes
    for candidate in everything:
        rest = [other for other in needed if other != candidate]
        trial = _assemble(originals, changes, rest)
        if rest and suffices(trial):
            needed, best = rest, trial
    return best


def _lines(content: bytes | None) -> list[str]:
    return split_lines((content or b"").decode("latin-1"))  # one character for each byte


def _hunks(originals: Mapping[str, bytes], path: str, content: bytes) -> list[Hunk]:
    old, new = _lines(originals.get(path)), _lines(content)
    if b"\0" in content:  # UTF-16 has no one-byte line ends
        return [(0, len(old), 0, len(new))]
    hunks: list[Hunk] = []
    for start, end, first, last in differences(old, new):
        if hunks and start - hunks[-1][1] <= _NEAR:
            start, _, first, _ = hunks.pop()
        hunks.append((start, end, first, last))
    return hunks


def _assemble(originals: Mapping[str, bytes], changes: Changes, hunks: list[tuple[str, Hunk]]) -> Changes:
    files = {path: _lines(originals.get(path)) for path, _ in hunks}
    for path, (start, end, first, last) in reversed(hunks):
        files[path][start:end] = _lines(changes[path])[first:last]
    return {path: "".join(lines).encode("latin-1") for path, lines in files.items()}
