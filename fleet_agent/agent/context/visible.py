"""The part of the repository that a model may see: no held-out test, no included file and no secret."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import outline
from fleet_agent.repo.secrets import is_secret_file
from fleet_agent.repo.workspace import Workspace

WORD = re.compile(r"[^\W\d]\w*")
MASK = "***"
_QUOTED = re.compile(r"""(?s)(\"{3}|'{3}|[\"'`])(\\.|[^\\])*?\1|(#|//)[^\n]*|/\*.*?\*/""")  # strings and comments
_MOST_BYTES = 2**20
_SHORTEST_SECRET = 8  # masking a shorter value, such as `test`, would garble the code


@dataclass(frozen=True)
class Hidden:
    held_out: Sequence[str] = ()  # paths and test ids
    values: Collection[str] = ()  # of passed variables, and from files of secrets


class Visible:
    def __init__(self, baseline: Baseline, workspace: Workspace, hidden: Hidden) -> None:
        self.baseline, self.workspace, self._hidden = baseline, workspace, hidden
        self._held: dict[str, set[str]] = {}
        for name in hidden.held_out:
            path, _, test = name.partition("::")
            self._held.setdefault(workspace.inside(path) or path, set()).add(test.partition("[")[0].replace("::", "."))

    @cached_property
    def paths(self) -> dict[str, bytes]:
        """The text files, in order."""
        suite, workspace = self.baseline.suite, self.workspace
        in_play = {test.file for test in (*suite.failing.values(), *suite.passing.values())}
        whole = [path for path, tests in self._held.items() if "" in tests or path not in in_play]
        folders = tuple(f"{path}/" for path in whole)

        def is_hidden(path: str) -> bool:
            is_held = (path in whole and not workspace.is_editable(path)) or path.startswith(folders)
            return is_held or path in workspace.included or is_secret_file(path)

        files = sorted(self.baseline.files.items())
        return {
            path: content
            for path, content in files
            if len(content) <= _MOST_BYTES and b"\0\0" not in content and not is_hidden(path)
        }

    def source(self, path: str) -> Source:
        """Return the file with its held-out tests blanked, so that its lines keep their numbers."""
        source = source_of(path, self.paths.get(path))
        if path not in self._held:
            return source
        blank: set[int] = set()
        for found in outline(source):
            if any(f".{test}.".endswith(f".{found.name}.") or test == "" for test in self._held[path]):
                blank.update(found.notes if self.workspace.is_editable(path) else found.lines)  # a doctest, or a test
        return source_of(path, "".join("\n" if n in blank else s for n, s in enumerate(source.lines, 1)).encode())

    def holding(self, word: str) -> list[str]:
        """Return the files that have the word."""
        wanted = word.encode()
        return [path for path, content in self.paths.items() if wanted in _words(content)]

    def is_source(self, path: str) -> bool:
        return path in self.paths and not self.workspace.is_protected(path)

    def mask(self, text: str) -> str:
        for value in self._secrets:
            text = text.replace(value, MASK)
        return text

    @cached_property
    def _secrets(self) -> list[str]:
        values = [value for value in self._hidden.values if len(value) >= _SHORTEST_SECRET and not self._is_name(value)]
        return sorted(values, key=len, reverse=True)

    def _is_name(self, value: str) -> bool:
        """Return whether it is a plain word that the project's files or code are named with, as a database often is."""
        if not re.fullmatch(r"[A-Za-z_-]+", value):
            return False
        holders = (self.source(path) for path, content in self.paths.items() if value.encode() in content)
        code = (_QUOTED.sub("", source.text) for source in holders if outline(source))
        return any(value in path for path in self.paths) or any(value in text for text in code)


def words_in(texts: Iterable[str]) -> list[str]:
    """Return each name once, in order."""
    return list(dict.fromkeys(word for text in texts for word in WORD.findall(text)))


@lru_cache(maxsize=2**15)
def _words(content: bytes) -> frozenset[bytes]:
    return frozenset(re.findall(rb"[\w\x80-\xff]+", content))
