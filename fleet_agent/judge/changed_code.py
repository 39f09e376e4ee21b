"""A patch as the lines of code that it removes and writes, in any language. Comments and layout do not count."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import is_test_or_settings, language_of, outline

STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
NUMBER = r"(?<![\w.])\d[\d_]*(?:\.\d+)?"
_HASH_COMMENT, _SLASH_COMMENT = (re.compile(rf"({STRING})|{start}.*") for start in ("#", r"(?://|/\*|^\s*\* )"))


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    code: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    @property
    def quoted(self) -> str:
        return f"`{self.code[:80]}`"


class ChangedCode:
    def __init__(self, candidate: Candidate) -> None:
        paths = [path for path in candidate.paths if not is_test_or_settings(path)]
        self.old = {path: candidate.baseline.source(path) for path in paths}
        self.new = {path: source_of(path, candidate.changes[path]) for path in paths}
        changed = [changed_lines(self.old[path], self.new[path]) for path in paths]
        self.removed = [line for removed, _ in changed for line in removed]
        self.written = [line for _, written in changed for line in written]
        # These count over the whole patch, so code that only moves is in neither.
        self.gone_words = words_in(self.removed) - words_in(self.written)
        self.new_words = words_in(self.written) - words_in(self.removed)

    def functions(self) -> list[tuple[str, syntax.Function, syntax.Function]]:
        """Return the path and both versions of each Python function that is edited."""
        found = []
        for path, old in self.old.items():
            before, new = _functions_by_name(old), self.new[path]
            for name, after in _functions_by_name(new).items():
                if name in before and old.code(before[name]) != new.code(after):
                    found.append((path, before[name], after))
        return found

    def places(self) -> set[str]:
        return {*self.new, *(function.name for _, function, _ in self.functions())}


def _functions_by_name(source: Source) -> dict[tuple[str, str], syntax.Function]:
    statements = syntax.statements(source.module)
    return {(owner, node.name): node for owner, node in statements if isinstance(node, syntax.Function)}


@lru_cache(maxsize=64)
def code_lines(source: Source) -> list[Line]:
    """Return the lines that hold code, without comments, docstrings or indentation."""
    has_slashes = bool(language_of(source.path).suffixes) and not source.is_python
    comment = _SLASH_COMMENT if has_slashes else _HASH_COMMENT
    docstrings = {number for definition in outline(source) for number in definition.notes}
    if source.module.body and syntax.is_docstring(source.module.body[0]):
        docstrings.update(syntax.lines_of(source.module.body[0]))
    lines = []
    for number, text in enumerate(source.lines, 1):
        code = comment.sub(lambda found: found[1] or "", text).strip()
        if code and number not in docstrings:
            lines.append(Line(source.path, number, code))
    return lines


def changed_lines(old: Source, new: Source) -> tuple[list[Line], list[Line]]:
    """Return the lines of code that are removed, and those that are written."""
    before, after = code_lines(old), code_lines(new)
    runs = list(differences([line.code for line in before], [line.code for line in after]))
    removed = [line for start, end, _, _ in runs for line in before[start:end]]
    return removed, [line for _, _, first, last in runs for line in after[first:last]]


def words_in(lines: Iterable[Line]) -> Counter[str]:
    return Counter(word for line in lines for word in re.findall(r"\w+", line.code))
