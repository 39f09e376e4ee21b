"""Decode a source file to normalized text, and encode it back without changing untouched lines."""

import ast
import codecs
import difflib
import io
import re
import tokenize
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TypeVar

from fleet_agent.core.deep_syntax import limit_depth
from fleet_agent.core.newer_syntax import downgraded

Difference = tuple[int, int, int, int]
_Node = TypeVar("_Node", bound=ast.AST)

# Not str.splitlines, which also splits at form feeds and other characters that end no line of code.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_MAX_COMPARISONS = 500 * 500  # of lines; difflib can take cubic time
_BOMS = ((codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be"))


def split_lines(text: str) -> list[str]:
    return _LINE.findall(text)


def parse(text: str, newer: bool = False) -> ast.Module | None:
    """Return the syntax tree, or None on a syntax error. With `newer`, accept syntax from newer Pythons too."""
    if newer:
        return parse(readable(text))
    with warnings.catch_warnings(action="ignore"):
        try:
            return limit_depth(ast.parse(text))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def readable(text: str) -> str:
    """Return the text with any syntax that is too new for this Python replaced by older syntax."""
    return text if parse(text) else downgraded(text, lambda part: parse(part) is not None) or text


@dataclass(frozen=True, eq=False)
class Source:
    path: str
    content: bytes

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")

    @cached_property
    def lines(self) -> list[str]:
        """The lines, each ending in one line feed. In Python, tab indentation is converted to spaces."""
        lines = [line.rstrip("\r\n") + "\n" for line in self._raw_lines]
        if self._uses_tabs:
            return [re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), line) for line in lines]
        return lines

    @cached_property
    def text(self) -> str:
        return "".join(self.lines)

    @property
    def exact_text(self) -> str:
        """The text with the file's own indentation and line endings."""
        return "".join(self._raw_lines)

    @cached_property
    def tree(self) -> ast.Module | None:
        return self._native_tree or (parse(self.text, newer=True) if self.is_python else None)

    @cached_property
    def module(self) -> ast.Module:
        """The syntax tree, or an empty one if the file is not Python or does not parse."""
        return self.tree or ast.Module([], [])

    def nodes(self, kind: type[_Node]) -> Iterator[_Node]:
        """Yield the syntax nodes of this kind, outermost first."""
        return (node for node in ast.walk(self.module) if isinstance(node, kind))

    @property
    def is_newer(self) -> bool:
        """Whether it uses syntax that is too new for this Python."""
        return self.tree is not self._native_tree

    @property
    def encoding(self) -> str:
        return self._encoding[1]

    def line_at(self, offset: int) -> int:
        """Return the 1-based line that holds `text[offset]`."""
        return bisect_right(self._offsets, offset)

    def start(self, node: ast.AST) -> int:
        """Return where a node of `tree` starts in `text`."""
        return self._position(node.lineno, node.col_offset)  # type: ignore[attr-defined]

    def end(self, node: ast.AST) -> int:
        return self._position(node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]

    def code(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def indented(self, text: str) -> str:
        """Convert the indentation of `text` to the file's own style."""
        return "".join(map(self._indent, split_lines(text))) if self._uses_tabs else text

    def offset(self, line: int) -> int:
        """Return where the 1-based `line` starts in `text`."""
        return self._offsets[min(line - 1, len(self.lines))]

    def between(self, first: int, last: int) -> str:
        """Return the lines from `first` to `last`, 1-based and inclusive."""
        return self.text[self.offset(first) : self.offset(last + 1)]

    def encode(self, text: str) -> bytes:
        """Return the file with `text` as its content, in its own encoding, line endings and indentation."""
        old, new = self.lines, split_lines(text)
        endings = Counter(line[len(line.rstrip("\r\n")) :] for line in self._raw_lines if line[-1] in "\r\n")
        ending = endings.most_common(1)[0][0] if endings else "\n"
        raw = list(self._raw_lines)
        unterminated = bool(raw) and raw[-1][-1] not in "\r\n"
        if unterminated:
            raw[-1] += ending
        for start, end, first, last in reversed(differences(old, new)):
            raw[start:end] = [self._indent(line.rstrip("\n")) + ending for line in new[first:last]]
        if unterminated and raw:
            raw[-1] = raw[-1].rstrip("\r\n")
        bom, encoding = self._encoding
        return bom + "".join(raw).encode(encoding)

    def _indent(self, line: str) -> str:
        return re.sub(r"^(?:    )+", lambda spaces: "\t" * (len(spaces[0]) // 4), line) if self._uses_tabs else line

    def _position(self, line: int, column: int) -> int:
        """Convert an `ast` position, whose column is in bytes, to an offset in `text`."""
        text = self.lines[line - 1]
        if not text.isascii():
            column = len(text.encode()[:column].decode(errors="ignore"))
        return self._offsets[line - 1] + column

    @cached_property
    def _native_tree(self) -> ast.Module | None:
        return parse(self.text) if self.is_python else None

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    @cached_property
    def _uses_tabs(self) -> bool:
        starts = Counter(line[0] for line in self._raw_lines if line.strip())
        return self.is_python and starts["\t"] > starts[" "]

    @cached_property
    def _raw_lines(self) -> list[str]:
        bom, encoding = self._encoding
        return split_lines(self.content[len(bom) :].decode(encoding))

    @cached_property
    def _encoding(self) -> tuple[bytes, str]:
        guess = next(((bom, name) for bom, name in _BOMS if self.content.startswith(bom)), None)
        try:
            guess = guess or (b"", tokenize.detect_encoding(io.BytesIO(self.content).readline)[0])
            self.content[len(guess[0]) :].decode(guess[1])
        except (SyntaxError, UnicodeError, LookupError):
            return b"", "latin-1"  # maps every byte to a character and back
        return guess


def renamed_from(lines: Sequence[str], deleted: Iterable[Source]) -> Source | None:
    """Return the deleted file that is most similar to these lines, if it is similar enough to be a rename."""
    similarity = {old: len(set(old.lines).intersection(lines)) / len({*old.lines, *lines, ""}) for old in deleted}
    return max((old for old in similarity if similarity[old] >= 1 / 3), key=similarity.__getitem__, default=None)


def shared_start(one: Sequence[str], other: Sequence[str]) -> int:
    """Return the length of the common prefix, in characters or lines."""
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def shared_ends(one: Sequence[str], other: Sequence[str]) -> tuple[int, int]:
    """Return the lengths of the common prefix and of the common suffix. They do not overlap."""
    start = shared_start(one, other)
    return start, shared_start(one[start:][::-1], other[start:][::-1])


def differences(old: list[str], new: list[str]) -> list[Difference]:
    """Return (start, end, first, last) for each block where `old[start:end]` became `new[first:last]`."""
    prefix, suffix = shared_ends(old, new)
    old, new = old[prefix : len(old) - suffix], new[prefix : len(new) - suffix]
    if len(old) * len(new) <= _MAX_COMPARISONS:
        opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        blocks = [(start, end, first, last) for tag, start, end, first, last in opcodes if tag != "equal"]
    elif anchor := _split_line(old, new):
        at, to = old.index(anchor), new.index(anchor)
        blocks = differences(old[:at], new[:to]) + _shifted(differences(old[at:], new[to:]), at, to)
    else:
        blocks = [(0, len(old), 0, len(new))]
    return _shifted(blocks, prefix, prefix)


def _split_line(old: list[str], new: list[str]) -> str | None:
    """Return a line to split both texts at: one that each has once, near the middle, and that has moved least."""
    in_old, in_new = Counter(old), Counter(new)
    shared = [line for line in old if in_old[line] == in_new[line] == 1]
    new_rank = {line: rank for rank, line in enumerate(line for line in new if in_old[line] == in_new[line] == 1)}
    middle = range(len(shared) // 4, len(shared) - len(shared) // 4)
    return shared[min(middle, key=lambda rank: abs(new_rank[shared[rank]] - rank))] if shared else None


def _shifted(runs: list[Difference], in_old: int, in_new: int) -> list[Difference]:
    return [(start + in_old, end + in_old, first + in_new, last + in_new) for start, end, first, last in runs]
