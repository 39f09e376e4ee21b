"""The starting point of a search: the project's files and their test results."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from fleet_agent.core.files import Changed, Contents
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.core.source import Source

Changes = Mapping[str, bytes | None]  # each changed file's new content, or None if it is deleted


@dataclass(frozen=True, eq=False)
class Baseline:
    """The user's files with the changes accepted so far, and their test results. Immutable."""

    originals: Mapping[str, bytes]
    changes: Changes = field(default_factory=dict)
    suite: SuiteResult = field(default_factory=SuiteResult)

    def source(self, path: str) -> Source:
        """Return the file with the changes applied. A missing file is empty."""
        if path not in self._content_cache:
            self._content_cache[path] = self.files.get(path, b"")
        return source_of(path, self._content_cache[path])

    def size(self, path: str) -> int:
        """Return the file's size in bytes without reading it, or 0 if it is missing."""
        if isinstance(self.originals, Contents) and path in self.originals and path not in self.changes:
            return self.originals.files[path].size
        return len(self.files.get(path, b""))

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """All current files. Each look-up reads from disk, so filter by path and `size` first."""
        return Changed(self.originals, self.changes) if self.changes else self.originals

    @cached_property
    def _content_cache(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(sorted(self.changes.items())).encode(errors="replace")).hexdigest()


@lru_cache(maxsize=512)
def source_of(path: str, content: bytes | None) -> Source:
    """Return a cached `Source`, so that the same content is parsed only once."""
    return Source(path, content or b"")
