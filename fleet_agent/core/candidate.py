"""A program to try."""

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
    """`text` replaces `Source.text[start:end]`."""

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
    cost: float = 0.0  # how unlikely it is to be the right fix, in nats, before any test has run
    certain: bool = False  # the error or the user's own change spells it out
    reasoned: bool = False  # a capable model or a person wrote it, and so it is no guess among thousands

    @property
    def is_guess(self) -> bool:
        return not (self.certain or self.reasoned)


class Fork(BaseModel, frozen=True):
    position: int  # of the first token that differs
    length: int  # tokens that are new
    line: int
    old: str
    new: str


@dataclass(frozen=True)
class Trace:
    """How a model wrote a candidate."""

    request: str
    head: str  # the start of the reply, which we wrote
    body: str  # the span's new text
    pieces: Sequence[str] = ()  # the reply, token by token
    uncertainty: Sequence[float] = ()  # for each piece, 1 less the probability of the model's likeliest token there
    fork: Fork | None = None
    exchange: str = ""  # in a conversation, the key of the stored request. `body` is then the whole reply


@dataclass(frozen=True, eq=False)
class Candidate:
    baseline: Baseline
    edits: tuple[Edit, ...]  # at any number of places, none overlapping another
    origin: Origin
    trace: Trace | None = None
    deleted: frozenset[str] = frozenset()  # files that go. Each also has an edit that empties it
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
        """Return the file's text with the edits made."""
        return edited(self.baseline.source(path).text, [edit for edit in self.edits if edit.path == path])

    @cached_property
    def key(self) -> str:
        """Equal for candidates that make the same files from the same baseline, wherever they came from."""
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
        """Return the edited file's bytes. A file that moves keeps its encoding and line endings."""
        text, deleted = self.text(path), map(self.baseline.source, sorted(self.deleted))
        if path not in self.baseline.files and (old := renamed_from(split_lines(text), deleted)):
            with suppress(UnicodeEncodeError):
                return old.encode(text)
        return self.baseline.source(path).encode(text)


def edited(text: str, edits: Sequence[Edit], offset: int = 0) -> str:
    """Return the text with the edits made. `offset` is where in its file the text starts."""
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start - offset] + edit.text + text[edit.end - offset :]
    return text


def any_overlap(edits: Sequence[Edit]) -> bool:
    ordered = sorted(edits)
    return any(a.path == b.path and (b.start < a.end or a == b) for a, b in pairwise(ordered))


def smallest_edit(path: str, old: str, new: str, offset: int = 0) -> Edit:
    """Return the edit that turns `old` into `new`, less what they share at both ends."""
    same, tail = shared_ends(old, new)
    return Edit(path, offset + same, offset + len(old) - tail, new[same : len(new) - tail])


def edits_of(texts: Mapping[str, str | None], baseline: Baseline) -> tuple[tuple[Edit, ...], frozenset[str]]:
    """Return an edit for each run of changed lines, and the files that are deleted, which have None as text."""
    edits, deleted = [], set()
    for path, text in sorted(texts.items()):
        source, lines = baseline.source(path), split_lines(text or "")
        runs = differences(source.lines, lines)
        edits += [Edit(path, source.offset(a + 1), source.offset(b + 1), "".join(lines[c:d])) for a, b, c, d in runs]
        if not runs and (text is None) == (path in baseline.files):
            edits.append(Edit(path, 0, 0, ""))  # an empty file comes or goes
        if text is None and path in baseline.files:
            deleted.add(path)
    return tuple(edits), frozenset(deleted)
