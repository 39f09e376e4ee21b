"""Candidate patches, and the text edits that they are made of."""

import ast
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from pydantic import BaseModel

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.files import WithMode
from fleet_agent.core.source import Source, differences, renamed_from, shared_ends, split_lines


@dataclass(frozen=True, order=True)
class Edit:
    """Replaces `Source.text[start:end]` with `text`."""

    path: str
    start: int
    end: int
    text: str

    @classmethod
    def replacing(cls, source: Source, node: ast.AST, text: str) -> "Edit":
        return cls(source.path, source.start(node), source.end(node), text)

    @classmethod
    def inserting(cls, source: Source, offset: int, text: str) -> "Edit":
        return cls(source.path, offset, offset, text)


@dataclass(frozen=True)
class Origin:
    """Where a candidate came from."""

    generator: str
    site: str
    how: str
    targets: tuple[str, ...] = ()  # the failing tests that it is meant to fix
    cost: float = 0.0  # negative log-likelihood that it is the right fix, before any test has run
    certain: bool = False  # it follows directly from the error or from the user's own change
    reasoned: bool = False  # written by a capable model or a person, not by trial and error

    @property
    def is_guess(self) -> bool:
        return not (self.certain or self.reasoned)


class Fork(BaseModel, frozen=True):
    """The point where a reply branched off an earlier one."""

    position: int  # of the first token that differs
    length: int  # tokens that are new
    line: int
    old: str
    new: str


@dataclass(frozen=True)
class Trace:
    """How a model wrote a candidate."""

    request: str
    head: str  # the prefilled start of the reply
    body: str  # the span's new text
    pieces: Sequence[str] = ()  # the reply, token by token
    uncertainty: Sequence[float] = ()  # for each piece, 1 minus the probability of the likeliest token
    fork: Fork | None = None
    exchange: str = ""  # in a conversation, the key of the stored request. `body` is then the whole reply


@dataclass(frozen=True, eq=False)
class Candidate:
    """A patch to try: edits on top of a baseline."""

    baseline: Baseline
    edits: tuple[Edit, ...]  # must not overlap
    origin: Origin
    trace: Trace | None = None
    deleted: frozenset[str] = frozenset()  # each of these also has an edit that empties it
    with_modes: Changes = field(default_factory=dict)  # files whose mode changes too. Each also has an edit

    @classmethod
    def of_changes(cls, baseline: Baseline, changes: Changes, origin: Origin) -> "Candidate":
        texts = {path: None if content is None else source_of(path, content).text for path, content in changes.items()}
        edits, deleted = edits_of(texts, baseline)
        with_modes = {path: content for path, content in changes.items() if isinstance(content, WithMode)}
        edits += tuple(Edit(path, 0, 0, "") for path in sorted(with_modes.keys() - {edit.path for edit in edits}))
        return cls(baseline, edits, origin, deleted=deleted, with_modes=with_modes)

    @property
    def paths(self) -> list[str]:
        return sorted({edit.path for edit in self.edits})

    def text(self, path: str) -> str:
        """Return the file's text with the edits applied."""
        return edited(self.baseline.source(path).text, [edit for edit in self.edits if edit.path == path])

    @cached_property
    def key(self) -> str:
        """A hash of the resulting files. It is equal for equal patches, whichever generator made them."""
        digest = hashlib.sha256(self.baseline.key.encode())
        for path in self.paths:
            digest.update(f"\0{path}\0{self.text(path)}".encode(errors="replace"))
            digest.update(b"\0" if path in self.deleted else b"")
        return digest.hexdigest()[:20]

    @cached_property
    def changes(self) -> Changes:
        """The baseline's changes, and this candidate's on top."""
        own = {path: self._encoded(path) for path in self.paths}
        return {**self.baseline.changes, **own, **self.with_modes, **dict.fromkeys(self.deleted)}

    def _encoded(self, path: str) -> bytes:
        """Return the edited file's bytes. A renamed file keeps its encoding and line endings."""
        text, deleted = self.text(path), map(self.baseline.source, sorted(self.deleted))
        if path not in self.baseline.files and (old := renamed_from(split_lines(text), deleted)):
            with suppress(UnicodeEncodeError):
                return old.encode(text)
        return self.baseline.source(path).encode(text)


def edited(text: str, edits: Sequence[Edit], offset: int = 0) -> str:
    """Return the text with the edits applied. `offset` is the position of `text` in its file."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start - offset] + edit.text + text[edit.end - offset :]
    return text


def any_overlap(edits: Sequence[Edit]) -> bool:
    ordered = sorted(edits)
    return any(a.path == b.path and (b.start < a.end or a == b) for a, b in pairwise(ordered))


def smallest_edit(path: str, old: str, new: str, offset: int = 0) -> Edit:
    """Return the edit that turns `old` into `new`, without their common prefix and suffix."""
    prefix, suffix = shared_ends(old, new)
    return Edit(path, offset + prefix, offset + len(old) - suffix, new[prefix : len(new) - suffix])


def edits_of(texts: Mapping[str, str | None], baseline: Baseline) -> tuple[tuple[Edit, ...], frozenset[str]]:
    """Return an edit for each block of changed lines, and the deleted paths. A text of None deletes a file."""
    edits, deleted = [], set()
    for path, text in sorted(texts.items()):
        source, lines = baseline.source(path), split_lines(text or "")
        blocks = differences(source.lines, lines)
        for start, end, first, last in blocks:
            edits.append(Edit(path, source.offset(start + 1), source.offset(end + 1), "".join(lines[first:last])))
        is_created_or_deleted = (text is None) == (path in baseline.files)
        if is_created_or_deleted and not blocks:  # an empty file
            edits.append(Edit(path, 0, 0, ""))
        if text is None and path in baseline.files:
            deleted.add(path)
    return tuple(edits), frozenset(deleted)
