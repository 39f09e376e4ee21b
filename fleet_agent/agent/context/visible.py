"""The part of the repository that a model may see: no held-out test, no included file and no secret."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.file_kinds import is_auxiliary
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import CODE_SUFFIXES, MAX_TEXT_BYTES, outline
from fleet_agent.repo.secret_patterns import MASK as MASK
from fleet_agent.repo.secret_patterns import is_secret_file
from fleet_agent.repo.workspace import Workspace

WORD = re.compile(r"[^\W\d]\w*")
_QUOTED = re.compile(r"""(?s)(\"{3}|'{3}|[\"'`])(\\.|[^\\])*?\1|(#|//)[^\n]*|/\*.*?(\*/|\Z)""")  # strings and comments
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
        in_play = {test.file for test in (*baseline.suite.failing.values(), *baseline.suite.passing.values())}
        self._held_whole = {path for path, tests in self._held.items() if "" in tests or path not in in_play}
        self._held_folders = tuple(f"{path}/" for path in self._held_whole)

    @cached_property
    def paths(self) -> list[str]:
        """The files that may be listed, in order. None is read for this, so some may turn out not to be text."""
        return sorted(filter(self._is_listed, self.baseline.files))

    @cached_property
    def code(self) -> list[str]:
        """The product's code, by its paths alone: no tests, settings, docs or examples."""
        paths = (path for path in self.paths if path.endswith(CODE_SUFFIXES) and not is_auxiliary(path))
        return [path for path in paths if not self.workspace.is_protected(path)]

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The paths under the last part of each."""
        found: dict[str, list[str]] = {}
        for path in self.paths:
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found

    @cached_property
    def withheld(self) -> Changes:
        """The edits that take the held-out tests and the files of secrets out of a sandbox, for a model's command."""
        around = self.workspace.extra_files()
        edits: dict[str, bytes | None] = {path: self.source(path).content for path in self._held if self.can_show(path)}
        edits |= dict.fromkeys(filter(self.is_hidden, (*self.baseline.files, *around)))
        if edits:  # git has the committed ones too
            edits |= dict.fromkeys(path for path in around if ".git/objects/pack/" in path)
        return edits

    def can_show(self, path: str) -> bool:
        return self._is_listed(path) and _is_text(self.baseline.files[path])

    def is_source(self, path: str) -> bool:
        return not self.workspace.is_protected(path) and self.can_show(path)

    def content(self, path: str) -> bytes:
        """Read one of `paths` for a search, and keep nothing. Held-out tests are not blanked, so never show this."""
        content = self.baseline.files[path] if self._is_listed(path) else b""  # --file may name a new file
        return content if _is_text(content) else b""

    def source(self, path: str) -> Source:
        """Return the file with its held-out tests blanked, so that its lines keep their numbers."""
        self.workspace.secrets.scan(path)
        return self.blanked(source_of(path, self.content(path)))

    def blanked(self, source: Source) -> Source:
        path = source.path
        if path not in self._held:
            return source
        blank: set[int] = set()
        for found in outline(source):
            if any(f".{test}.".endswith(f".{found.name}.") or test == "" for test in self._held[path]):
                blank.update(found.notes if self.workspace.is_editable(path) else found.lines)  # a doctest, or a test
        return source_of(path, "".join("\n" if n in blank else s for n, s in enumerate(source.lines, 1)).encode())

    def mask(self, text: str) -> str:
        for value in self._secrets:
            text = text.replace(value, MASK)
        return self.workspace.secrets.mask(text)

    def _is_listed(self, path: str) -> bool:
        return path in self.baseline.files and self.baseline.size(path) <= MAX_TEXT_BYTES and not self.is_hidden(path)

    def is_hidden(self, path: str) -> bool:
        if path in self.workspace.included or is_secret_file(path) or path.startswith(self._held_folders):
            return True
        return path in self._held_whole and not self.workspace.is_editable(path)

    @cached_property
    def _secrets(self) -> list[str]:
        values = [value for value in self._hidden.values if len(value) >= _SHORTEST_SECRET and not self._is_name(value)]
        return sorted(values, key=len, reverse=True)

    def _is_name(self, value: str) -> bool:
        """Return whether it is a plain word that the project's files or code are named with, as a database often is."""
        if not re.fullmatch(r"[A-Za-z_-]+", value):
            return False
        paths = (path for path in self.paths if path.endswith(CODE_SUFFIXES))
        holders = (self.source(path) for path in paths if value.encode() in self.content(path))
        code = (_QUOTED.sub("", source.text) for source in holders if outline(source))
        return any(value in path for path in self.paths) or any(value in text for text in code)


def words_in(texts: Iterable[str]) -> list[str]:
    """Return each name once, in order."""
    return list(dict.fromkeys(word for text in texts for word in WORD.findall(text)))


def _is_text(content: bytes) -> bool:
    return b"\0\0" not in content
