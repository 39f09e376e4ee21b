"""Cutting a patch down to what the tests need, and what belongs with that."""

import builtins
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.meter import OutOfTime
from fleet_agent.core.source import differences, split_lines
from fleet_agent.languages.python import syntax
from fleet_agent.suite.suite import Suite

_NEAR = 2  # changes with at most this many lines between them stand or fall together
_WORD = re.compile(r"[^\W\d]\w*")
_COMMON = {*keyword.kwlist, "self", "cls"}
_BUILT_IN = set(dir(builtins))


@dataclass(frozen=True, eq=False)
class _Hunk:
    """Lines `start` to `end` of the old file became lines `first` to `last` of the new one, counted from 0."""

    path: str
    old: bytes | None
    new: bytes | None
    start: int
    end: int
    first: int
    last: int

    @cached_property
    def changed_words(self) -> set[str]:
        """The names that it brings or takes away."""
        sides = (_lines(self.old)[self.start : self.end], _lines(self.new)[self.first : self.last])
        before, after = (set(_WORD.findall("".join(lines))) for lines in sides)
        return (before ^ after) - _COMMON

    @cached_property
    def statements(self) -> list[tuple[str, set[str], set[str]]]:
        """For each function or statement that it touches: where that is, what it defines, and the names in it."""
        found = []
        for content, start, end in ((self.old, self.start, self.end), (self.new, self.first, self.last)):
            source = source_of(self.path, content)
            for owner, node in syntax.statements(source.tree) if source.tree else ():
                is_class = not isinstance(node, syntax.Function) and hasattr(node, "decorator_list")
                if not is_class and start < syntax.last_line(node) and syntax.first_line(node) <= end:
                    names = syntax.defined(node)
                    if owner and any(name.startswith("__") for name in names):  # it is used through its class
                        names = {owner.rpartition(".")[2]}
                    text = source.between(syntax.first_line(node), syntax.last_line(node))
                    found.append((f"{self.path}::{owner}.{sorted(names)}", names, set(_WORD.findall(text))))
        return found

    @property
    def places(self) -> set[str]:
        return {place for place, _, _ in self.statements}

    def uses(self, other: "_Hunk") -> bool:
        """Return whether this hunk's code names something that the other hunk changes."""
        words = self.changed_words.union(*(words for _, _, words in self.statements))
        return any(names & words for _, names, _ in other.statements)


def shrunk(candidate: Candidate, fixed: Sequence[str], suite: Suite) -> Candidate:
    """Return the candidate cut down to what the `fixed` tests need, or whole if there is no time for that."""
    baseline = candidate.baseline
    if candidate.deleted:
        return candidate
    passes = suite.sufficiency(baseline.suite, fixed)
    own = {path: candidate.changes[path] for path in candidate.paths}
    try:
        needed = shrink(
            baseline.files,
            own,
            lambda changes: passes({**baseline.changes, **changes}),
            is_whole_edit=candidate.origin.generator == "conversation",
        )
    except OutOfTime:
        return candidate
    return candidate if needed == own else Candidate.of_changes(baseline, needed, candidate.origin)


def shrink(
    originals: Mapping[str, bytes], changes: Changes, suffices: Callable[[Changes], bool], *, is_whole_edit: bool
) -> Changes:
    """Undo each group of hunks in turn, and leave it undone if the rest still `suffices`.

    A hunk in a caller stays with the hunk in the function that it calls, since a test may run neither. In a whole
    edit, which its author meant as one change, so do the hunks of one function and those that change the same names.
    """
    fixed = {path: content for path, content in changes.items() if not content}  # an empty new file
    hunks = [
        hunk for path, content in changes.items() if content for hunk in _hunks(path, originals.get(path), content)
    ]
    needed, best = hunks, changes
    for group in _groups(hunks, _belong_together if is_whole_edit else _is_caller):
        rest = [hunk for hunk in needed if hunk not in group]
        if rest and suffices(trial := {**fixed, **_assemble(rest)}):
            needed, best = rest, trial
    return best


def _is_caller(one: _Hunk, other: _Hunk) -> bool:
    return one.places.isdisjoint(other.places) and (one.uses(other) or other.uses(one))


def _belong_together(one: _Hunk, other: _Hunk) -> bool:
    same_names = (one.changed_words & other.changed_words) - _BUILT_IN
    is_twin = bool(one.changed_words) and one.changed_words == other.changed_words
    return bool(one.places & other.places or same_names) or is_twin or _is_twin(one, other) or _is_caller(one, other)


def _is_twin(one: _Hunk, other: _Hunk) -> bool:
    """Return whether both make the same change of signs and numbers, such as `<` to `<=`."""

    def signs(hunk: _Hunk) -> set[str]:
        sides = (_lines(hunk.old)[hunk.start : hunk.end], _lines(hunk.new)[hunk.first : hunk.last])
        before, after = (set(re.findall(r"[-+*/%<>=!&|]+|\d+|\b(?:not|and|or|is)\b", "".join(s))) for s in sides)
        return before ^ after

    return bool(signs(one)) and signs(one) == signs(other)


def _groups(hunks: list[_Hunk], are_linked: Callable[[_Hunk, _Hunk], bool]) -> list[list[_Hunk]]:
    groups: list[list[_Hunk]] = []
    for hunk in hunks:
        linked = [group for group in groups if any(are_linked(hunk, other) for other in group)]
        groups = [group for group in groups if group not in linked]
        groups.append([*(other for group in linked for other in group), hunk])
    return groups


def _lines(content: bytes | None) -> list[str]:
    return split_lines((content or b"").decode("latin-1"))  # one character for each byte


def _hunks(path: str, old: bytes | None, new: bytes) -> list[_Hunk]:
    before, after = _lines(old), _lines(new)
    if b"\0" in new:  # UTF-16 has no one-byte line ends
        return [_Hunk(path, old, new, 0, len(before), 0, len(after))]
    ranges: list[tuple[int, int, int, int]] = []
    for start, end, first, last in differences(before, after):
        if ranges and start - ranges[-1][1] <= _NEAR:
            start, _, first, _ = ranges.pop()
        ranges.append((start, end, first, last))
    return [_Hunk(path, old, new, *lines) for lines in ranges]


def _assemble(hunks: list[_Hunk]) -> Changes:
    files = {hunk.path: _lines(hunk.old) for hunk in hunks}
    for hunk in reversed(hunks):
        files[hunk.path][hunk.start : hunk.end] = _lines(hunk.new)[hunk.first : hunk.last]
    return {path: "".join(lines).encode("latin-1") for path, lines in files.items()}
