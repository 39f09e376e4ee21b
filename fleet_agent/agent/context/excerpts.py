"""Chosen lines of files, and their layout in a prompt."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

from fleet_agent.agent.context.relevance import Piece
from fleet_agent.agent.context.visible import WORD
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import language_of, outline
from fleet_agent.models.chat import estimate_tokens
from fleet_agent.runs.messages import first_few

Shown = Mapping[str, frozenset[int]]  # the lines of each file that a conversation has shown
GAP = "⋮"
_FEW_IMPORT_LINES, _IMPORT_LINES, _SMALL_GAP, _LONG_LINE = 10, 30, 2, 1000
_LONG_IMPORT = 5  # lines
_NAMES, _TOKENS_FOR_A_FILE, _TOKENS_FOR_A_GAP = 25, 40, 10


@dataclass(frozen=True)
class Excerpt:
    path: str
    block: str  # the lines in a fence
    is_whole: bool
    others: str  # the names of the definitions that are left out


def choose(
    pieces: Iterable[Piece],
    source_at: Callable[[str], Source],
    tokens: int,
    shown: Shown,
    with_imports: Collection[str] = (),
) -> Shown:
    """Return the lines of as many pieces as fit, in order, less those that have been `shown`.

    A method comes with its class's first lines, and a piece of a file in `with_imports` with the imports that it needs.
    """
    chosen: dict[str, set[int]] = {}
    after_gap: set[tuple[str, int]] = set()  # so that the pages of one stretch of a file come with none missing
    for path, lines in pieces:
        source, have = source_at(path), chosen.get(path, set())
        before = shown.get(path, frozenset())
        new = {n for n in lines if 0 < n <= len(source.lines)} - have
        if new <= before:
            continue
        if len(new & before) > len(new) / 2:  # mostly a repeat. Otherwise a definition is better shown whole again
            new -= before
        if (path, lines.start) in after_gap or estimate_tokens(_text(source, new)) > tokens:
            after_gap.add((path, lines.stop))
            continue
        new.update(n for d in outline(source) if d.kind == "class" and lines.start in d.lines for n in d.header)
        if path in with_imports:
            new.update(set(_import_lines(source, lines)) - before)
        cost = estimate_tokens(_text(source, new - have)) + _TOKENS_FOR_A_GAP
        if not have and not before:
            cost += _TOKENS_FOR_A_FILE
        if cost <= tokens:
            tokens -= cost
            chosen[path] = have | new
        else:
            after_gap.add((path, lines.stop))
    return {
        path: frozenset(lines | _small_gaps(lines | shown.get(path, frozenset()), source_at(path)))
        for path, lines in chosen.items()
    }


def joined(one: Shown, other: Shown) -> Shown:
    return {path: one.get(path, frozenset()) | other.get(path, frozenset()) for path in {**one, **other}}


def excerpts(chosen: Shown, source_at: Callable[[str], Source], outlined: Collection[str] = ()) -> list[Excerpt]:
    """Lay out the lines. The `outlined` files come with the names of the definitions that are left out."""
    found = []
    for path, lines in chosen.items():
        source, text = source_at(path), ""
        for is_shown, group in groupby(range(1, len(source.lines) + 1), lines.__contains__):
            numbers = list(group)
            shown = (_cut(source.lines[n - 1]) for n in numbers)
            text += "".join(shown) if is_shown else f"{GAP} lines {numbers[0]}-{numbers[-1]}\n"
        left_out = [d for d in outline(source) if d.kind in ("function", "class") and d.lines.start not in lines]
        in_view = {d.name for d in outline(source) if d.lines.start in lines} | {""}
        names = list(dict.fromkeys(d.short_name for d in left_out if d.owner in in_view)) if path in outlined else []
        others = first_few(names, _NAMES)
        found.append(Excerpt(path, fenced(text, language_of(path).tags[0]), len(lines) >= len(source.lines), others))
    return found


def fenced(text: str, tag: str = "") -> str:
    """Return the text in a fence that none of its own lines can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"^ {0,3}(`{3,})", text, re.M))])
    return f"{fence}{tag}\n{text.rstrip()}\n{fence}"


def _import_lines(source: Source, lines: range) -> list[int]:
    """Return the lines of the file's imports or, if it has many, of the short ones that these lines use."""
    imports = [found for found in outline(source) if found.kind == "import"]
    if sum(len(found.lines) for found in imports) > _FEW_IMPORT_LINES:
        words = set(WORD.findall(source.between(lines.start, lines.stop - 1))) - {"from", "import", "as", "const"}
        imports = [found for found in imports if len(found.lines) <= _LONG_IMPORT]
        imports = [found for found in imports if words.intersection(WORD.findall(found.name.split(" import ")[-1]))]
    return [number for found in imports for number in found.lines][:_IMPORT_LINES]


def _text(source: Source, lines: Iterable[int]) -> str:
    return "".join(_cut(source.lines[n - 1]) for n in lines)


def _cut(line: str) -> str:
    return line if len(line) <= _LONG_LINE else f"{line[:_LONG_LINE]} {GAP}\n"


def _small_gaps(lines: set[int], source: Source) -> set[int]:
    """Return the lines that would take no more room than the mark for a gap."""
    size = len(source.lines)
    gaps = [list(group) for is_shown, group in groupby(range(1, size + 1), lines.__contains__) if not is_shown]
    small = (gap for gap in gaps if sum(bool(source.lines[n - 1].strip()) for n in gap) <= _SMALL_GAP - 1)
    return {line for gap in small for line in gap}
