"""Fixes for simple syntax errors: a missing colon, comma, bracket or quote, or wrong indentation."""

import ast
import re
import warnings
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit, edited
from fleet_agent.core.source import Source
from fleet_agent.repairs.repair import Repair

_MAX_CERTAIN_COST = 1.0
_NO_ERROR = 10**9  # the error line of a text that parses


def syntax_repairs(source: Source) -> Iterator[Repair]:
    """Yield the edits, on the error's line or the one before it, after which the file parses further."""
    if not source.is_python or source.tree:
        return
    line = _error_line(source.text)
    if line == _NO_ERROR:
        return
    written = [number for number, text in enumerate(source.lines[:line], 1) if text.strip()]
    for number in written[-2:]:
        for cost, how, start, end, text in _line_edits(source, number):
            edit = Edit(source.path, source.offset(number) + start, source.offset(number) + end, text)
            if _error_line(edited(source.text, [edit])) > line:
                yield Repair(cost, f"{how} on line {number}", (edit,), certain=cost <= _MAX_CERTAIN_COST)


def _line_edits(source: Source, number: int) -> Iterator[tuple[float, str, int, int, str]]:
    """Yield (cost, description, start, end, new text) for each edit of the line."""
    code = re.sub(r"\s+#[^'\"]*$", "", source.lines[number - 1]).rstrip()
    end, indent = len(code), len(code) - len(code.lstrip())
    yield 0.5, "add a colon", end, end, ":"
    yield 1.0, "add a comma", end, end, ","
    for found in re.finditer(r"(?<![=!<>:])=(?!=)", code):
        yield 1.0, "`=` -> `==`", found.start(), found.end(), "=="
    breaks = {found.start() for found in re.finditer(r"[)\]},]|:$| [-+*/<>=%]| (and|or|if|for)\b", code)}
    for mark in ")]}'\"":
        yield from ((2.0 if at >= end - 1 else 3.5, f"add `{mark}`", at, at, mark) for at in sorted({end, *breaks}))
    for found in re.finditer(r"[()\[\]{}]", code):
        yield 2.5, f"remove `{found[0]}`", found.start(), found.end(), ""
        yield from ((2.5, f"`{found[0]}` -> `{mark}`", *found.span(), mark) for mark in ")]}" if found[0] in ")]}")
    above = {len(text) - len(text.lstrip()) for text in source.lines[: number - 1] if text.strip()}
    for depth in sorted({*above, max(above, default=0) + 4} - {indent}):
        yield 2.0 + abs(depth - indent) / 4, "fix the indentation", 0, indent, " " * depth


def _error_line(text: str) -> int:
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return getattr(error, "lineno", None) or 1
    return _NO_ERROR
