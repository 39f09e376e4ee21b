"""The code that candidates start from."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from fleet_agent.core.files import Changed, Contents
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.core.source import Source

Changes = Mapping[str, bytes | None]  # the new content of each changed file, and None for one that is deleted


@dataclass(frozen=True, eq=False)
class Baseline:
    """The user's files with the changes accepted so far, and their test results. Accepting more makes a new one."""

    originals: Mapping[str, bytes]
    changes: Changes = field(default_factory=dict)
    suite: SuiteResult = field(default_factory=SuiteResult)

    def source(self, path: str) -> Source:
        """Return the file as it stands. One that does not exist is empty."""
        if path not in self._read:
            self._read[path] = self.files.get(path, b"")
        return source_of(path, self._read[path])

    def size(self, path: str) -> int:
        """Return the file's length in bytes without reading it. One that does not exist has none."""
        if isinstance(self.originals, Contents) and path in self.originals and path not in self.changes:
            return self.originals.files[path].size
        return len(self.files.get(path, b""))

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        """Every file that exists now. A value is read from disk each time, so choose by path and `size` first."""
        return Changed(self.originals, self.changes) if self.changes else self.originals

    @cached_property
    def _read(self) -> dict[str, bytes]:
        return {}

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(sorted(self.changes.items())).encode(errors="replace")).hexdigest()


@lru_cache(maxsize=512)
def source_of(path: str, content: bytes | None) -> Source:
    """Return one `Source` for equal files, so that each is parsed once."""
    return Source(path, content or b"")
