"""The files as one conversation has them, while a reply's edits are being made."""

from collections.abc import Mapping
from functools import lru_cache

from fleet_agent.agent.context.excerpts import Shown
from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.source import Source, differences

Texts = Mapping[str, str | None]  # the text of each changed file, and None for one that is deleted


class EditError(Exception):
    """Why a reply's edits are refused, in words for the model."""


class Draft:
    def __init__(self, visible: Visible, texts: Texts, shown: Shown, blank: str = "") -> None:
        """`blank` is the file that the task asks to have written, if it names only one."""
        self.visible, self.texts, self.shown, self.blank = visible, dict(texts), shown, blank
        self._first = texts
        self.written: set[str] = set()  # the lines of new text in the reply, stripped
        self.notes: list[str] = []  # for the model

    def source(self, path: str) -> Source:
        return self._source(path, self.texts)

    def first(self, path: str) -> Source:
        """Return the file as it was before this reply."""
        return self._source(path, self._first)

    def seen(self, path: str) -> Source:
        """Return the file as the model may see it."""
        return self.visible.blanked(self.source(path)) if path in self.texts else self.visible.source(path)

    def exists(self, path: str) -> bool:
        return self.texts[path] is not None if path in self.texts else path in self.visible.baseline.files

    def replace(self, path: str, lines: range, text: str) -> None:
        source = self.source(path)
        self.texts[path] = source.text[: source.offset(lines.start)] + text + source.text[source.offset(lines.stop) :]

    def was_shown(self, path: str, lines: range) -> bool:
        first, last = (self.first_line(path, line) for line in (lines.start, lines.stop - 1))
        return not self.shown.get(path, frozenset()).isdisjoint(range(first, last + 1))

    def first_line(self, path: str, line: int) -> int:
        """Return the number that a line had before this reply's earlier blocks."""
        shift = 0
        for start, end, first, last in _differences(self.first(path), self.source(path)):
            if first < line:
                shift = end - last if last < line else start + 1 - line
        return line + shift

    @property
    def in_view(self) -> list[str]:
        """The files that the model has seen or written, and that may change."""
        paths = dict.fromkeys([*self.shown, *self.texts])
        return [path for path in paths if self.exists(path) and not self.visible.workspace.is_protected(path)]

    def resolve(self, name: str) -> str:
        """Return the path that the model means, which may have left out its folders or added the repository's."""
        name = name.removeprefix("./").removeprefix(f"{self.visible.workspace.repo}/")
        if not name or self.exists(name):
            return name
        alike = [path for path in self.in_view if path.endswith(f"/{name}") or name == f"path/to/{path}"]
        return alike[0] if len(alike) == 1 else name

    def _source(self, path: str, texts: Texts) -> Source:
        old = self.visible.baseline.source(path)
        try:
            return source_of(path, old.encode(texts[path] or "")) if path in texts else old
        except UnicodeEncodeError as error:
            raise EditError(f"{path} is in {old.encoding}, which has no {error.object[error.start]!r}.") from None


def changes_of(texts: Texts, baseline: Baseline) -> Changes:
    """Return the baseline's changes and these texts, as a sandbox takes them."""
    own = {path: None if text is None else baseline.source(path).encode(text) for path, text in texts.items()}
    return {**baseline.changes, **own}


def margin(text: str) -> str:
    return text[: len(text) - len(text.lstrip(" \t"))]


def text_of(source: Source, lines: range) -> str:
    return source.between(lines.start, lines.stop - 1)


@lru_cache(maxsize=16)
def _differences(old: Source, new: Source) -> list[tuple[int, int, int, int]]:
    return differences(old.lines, new.lines)
