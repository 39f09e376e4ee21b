"""Split a file into spans: the functions and blocks of lines that a search can rewrite."""

import ast
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise, zip_longest
from typing import Literal

from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import language_of, outline

_MAIN = "__name__ == '__main__'"
_MAX_BLOCK_LINES = 40  # in a span that is not a whole function
_MAX_FUNCTION_LINES = 70  # a longer function is split into parts
_MAX_DOCSTRING_LINES = 50  # shown to the model
_CONTEXT_LINES = 12  # shown before a span that is not a function


@dataclass(frozen=True, eq=False)
class Span:
    """The model is given `head` and writes the replacement for `source.text[start:end]`."""

    source: Source
    name: str
    kind: Literal["function", "lines", "file"]
    start: int
    end: int
    head: str
    node: ast.stmt | None = None
    blank: bool = False  # the code is not written yet
    opening: str = ""  # for a new function: its header, inserted before the model's text

    @property
    def label(self) -> str:
        return f"{self.source.path}::{self.name}" if self.name else self.source.path

    @cached_property
    def parts(self) -> tuple[str, str]:
        """The class name (or "") and the span's own name."""
        owner, _, name = self.name.partition(" (")[0].rpartition(".")
        return re.split(r"[ .]", owner)[-1], name

    @property
    def is_prose(self) -> bool:
        """Whether it is an empty text file, to be filled with the model's plain answer."""
        return self.kind == "file" and self.source.path.endswith((".txt", ".md"))

    @property
    def old(self) -> str:
        """The current text. It starts with the line break after `head`, and has no trailing line break."""
        text = self.source.text[self.start : self.end]
        return "\n" + text if self.kind != "function" else text

    @cached_property
    def mentions(self) -> set[str]:
        return syntax.mentioned(self.node) if self.node else set(re.findall(r"\w+", self.old))

    @cached_property
    def first_line(self) -> int:
        """The line on which `old` starts, which is the head's last."""
        return self.source.line_at(self.start) - 1 + (self.kind == "function")

    @cached_property
    def lines(self) -> range:
        """The lines that count for this span's coverage."""
        return range(self.first_line + self.old.startswith("\n"), self.first_line + self.old.count("\n") + 1)

    def statement_scores(self, scores: Mapping[int, float]) -> dict[int, float]:
        """Extend each line's score to all lines of its statement."""
        spread = dict(scores)
        for node in ast.walk(self.node or self.source.module):
            if isinstance(node, ast.stmt) and not hasattr(node, "body"):
                lines = range(node.lineno, syntax.last_line(node) + 1)
                spread |= dict.fromkeys(lines, max(scores.get(line, 0.0) for line in lines))
            elif isinstance(node, ast.If | ast.While | ast.For):
                for line in range(node.lineno, node.body[0].lineno):
                    spread[line] = scores.get(line, scores.get(node.lineno, 0.0))
        return spread

    def filled(self, body: str) -> str:
        """Return the file's text with `body` in place of `old`."""
        text = self.source.text
        body = self.opening + body if self.kind == "function" else body.removeprefix("\n")
        return text[: self.start] + body + (text[self.end :] or "\n")


@lru_cache(maxsize=256)
def spans_of(source: Source) -> list[Span]:
    """Return the file's functions and methods, and the statements around them."""
    if not source.text.strip():
        return [Span(source, "", "file", 0, len(source.text), "", blank=True)]
    if source.tree is None:
        return _spans_from_outline(source) or _spans_from_blank_lines(source)
    spans = []
    for owner, node in syntax.statements(source.tree):
        if isinstance(node, syntax.Function):
            whole = _function_span(source, syntax.qualified(owner, node.name), node)
            spans += _split_function(whole, node) if len(whole.lines) > _MAX_FUNCTION_LINES else [whole]
            spans += _signature_spans(source, whole.name, node)
        elif not isinstance(node, ast.ClassDef | ast.Pass) and not syntax.is_docstring(node):
            name = syntax.qualified(owner, min(syntax.defined(node), default=f"line {node.lineno}"))
            spans.append(lines_span(source, node.lineno, syntax.last_line(node), name, node))
    return _with_unique_names(spans)


def _with_unique_names(spans: list[Span]) -> list[Span]:
    """Add the line number to duplicate names, such as those of a property's getter and setter."""
    first = {span.name: span for span in reversed(spans)}
    return [s if first[s.name] is s else replace(s, name=f"{s.name} (line {s.first_line})") for s in spans]


def label_at(source: Source, offset: int) -> str:
    """Return the label of the span that holds the offset, or else the file's path."""
    return next((span.label for span in spans_of(source) if span.start <= offset <= span.end + 1), source.path)


def lines_span(source: Source, first: int, last: int, name: str = "", node: ast.stmt | None = None) -> Span:
    first, last = max(first, 1), min(last, len(source.lines))
    head = source.between(max(1, first - _CONTEXT_LINES), first - 1).removesuffix("\n")
    name = name or f"lines {first}-{last}"
    return Span(source, name, "lines", source.offset(first), source.offset(last + 1) - 1, head, node)


def new_function(source: Source, name: str, parameters: Sequence[str] | None = None) -> Span | None:
    """Return an empty span for a new function, at the end of its class or of the file."""
    owner, _, short = name.rpartition(".")
    if source.tree is None or not short.isidentifier():
        return None
    at, indent = len(source.text.rstrip("\n")), ""
    if owner:
        classes = [
            node
            for outer, node in syntax.statements(source.tree)
            if isinstance(node, ast.ClassDef) and syntax.qualified(outer, node.name) == owner
        ]
        if not classes:
            return None
        at, indent = (source.offset(syntax.last_line(classes[-1]) + 1) - 1, " " * classes[-1].body[-1].col_offset)
    head = f"{indent}def {short}" + ("" if parameters is None else f"({', '.join(parameters)}):")
    gap = "\n\n" if owner else "\n\n\n"
    if at == 0:
        gap = ""
    return Span(source, name, "function", at, at, head, blank=True, opening=gap + head)


def _function_span(source: Source, name: str, node: syntax.Function) -> Span:
    code = syntax.code_of(node)
    end = source.offset(syntax.last_line(node) + 1) - 1
    start = source.offset(syntax.last_line(node.body[0]) + 1) - 1 if code != node.body else _header_end(source, node)
    head = source.text[source.offset(syntax.first_line(node)) : start]
    if code != node.body and syntax.last_line(node.body[0]) - node.body[0].lineno > _MAX_DOCSTRING_LINES:
        escaped = (ast.get_docstring(node) or "").replace("\\", "\\\\").replace('"""', "'''")
        shown = escaped.split("\n")[:_MAX_DOCSTRING_LINES]
        docstring = textwrap.indent('"""' + "\n".join([*shown, '"""']), " " * node.body[0].col_offset)
        head = source.between(syntax.first_line(node), node.body[0].lineno - 1) + docstring
    return Span(source, name, "function", start, end, head, node, blank=syntax.is_stub(node))


def _split_function(whole: Span, node: syntax.Function) -> list[Span]:
    """Split a long function into parts of moderate size, cutting before the least indented statements."""
    starts = [(part.col_offset, syntax.first_line(part)) for part in ast.walk(node) if isinstance(part, ast.stmt)]
    parts, first, end = [], whole.lines.start, whole.lines.stop
    while first < end:
        fair = [start for start in starts if _MAX_BLOCK_LINES // 3 <= start[1] - first <= _MAX_BLOCK_LINES]
        following = end if end - first <= _MAX_BLOCK_LINES else min(fair, default=(0, first + _MAX_BLOCK_LINES))[1]
        last = max((n for n in range(first, following) if whole.source.lines[n - 1].strip()), default=first)
        parts.append(lines_span(whole.source, first, last, f"{whole.name} (lines {first}-{last})"))
        first = following
    return parts


def _header_end(source: Source, node: syntax.Function) -> int:
    """Return the offset of the end of the signature's last line, or of its colon if the body follows on it."""
    first = node.body[0]
    line = syntax.first_line(first)
    before = source.lines[line - 1].encode()[: first.col_offset].decode()
    if before.strip():
        return source.offset(line) + len(before.rstrip())
    while re.match(r"\s*(#|$)", source.lines[line - 2]):
        line -= 1
    return source.offset(line) - 1


def _signature_spans(source: Source, name: str, node: syntax.Function) -> list[Span]:
    """Return a span for the defaults and decorators, if there are any, since those can be at fault too."""
    if not (node.args.defaults or any(node.args.kw_defaults) or node.decorator_list):
        return []
    last = source.line_at(_header_end(source, node))
    return [lines_span(source, syntax.first_line(node), last, f"{name} (signature)", node)]


def _spans_from_outline(source: Source) -> list[Span]:
    """Return a span for each innermost definition that is not a test. For languages other than Python."""
    definitions = [found for found in outline(source) if found.kind != "import"]
    tests, spans = language_of(source.path).inline_tests(source), []
    for found, following in zip_longest(definitions, definitions[1:]):
        holds_another = found.kind == "class" and following and following.lines.start in found.lines
        if holds_another or any(found.lines.start in lines for lines in tests):
            continue
        first = found.header.stop if found.header.stop < found.lines[-1] else found.lines.start
        size = _MAX_BLOCK_LINES if len(found.lines) > _MAX_FUNCTION_LINES else _MAX_FUNCTION_LINES
        starts = range(first, found.lines.stop, size)
        for start, end in pairwise([*starts, found.lines.stop]):
            name = f"{found.name} (lines {start}-{end - 1})" if len(starts) > 1 else found.name
            spans.append(lines_span(source, start, end - 1, name))
    return _with_unique_names(spans)


def _spans_from_blank_lines(source: Source) -> list[Span]:
    """Split any text into spans, at blank lines that are followed by an unindented line."""
    lines, spans, first = source.lines, [], 1
    for number in range(2, len(lines) + 2):
        ends = number > len(lines) or (not lines[number - 2].strip() and not lines[number - 1][0].isspace())
        if ends or number - first >= _MAX_BLOCK_LINES:
            filled = [n for n in range(first, number) if lines[n - 1].strip()]
            if filled:
                # A block's first line, usually its signature, tells the model what to write.
                spans.append(lines_span(source, filled[0] + (len(filled) > 2), filled[-1]))
            first = number
    return spans


def main_guard(source: Source) -> range:
    """Return the lines of the file's `if __name__ == "__main__"` block, or an empty range."""
    branches = (node for node in source.module.body if isinstance(node, ast.If))
    return next((syntax.lines_of(node) for node in branches if ast.unparse(node.test) == _MAIN), range(0))
