"""Making a search-and-replace edit, or a hunk of a diff."""

import difflib
import re
from collections.abc import Callable

from fleet_agent.agent.context.excerpts import fenced
from fleet_agent.agent.edits.blocks import EditError, Swap
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.agent.edits.parts import margin
from fleet_agent.core.source import Source, split_lines

_Find = Callable[[Source, list[str]], list[range]]


def locate(swap: Swap, draft: Draft) -> tuple[str, range]:
    """Return the one place of the old text. If the reply names no file, or the wrong one, the text says where."""
    path, old = draft.resolve(swap.path), split_lines(swap.old)
    if not swap.old.strip():
        return _for_insertion(swap, path or draft.blank, draft)
    first = next(line.strip() for line in old if line.strip()).encode(errors="replace")
    named = [path] if draft.visible.can_show(path) or path in draft.texts else []
    elsewhere = [] if named else [other for other in draft.visible.paths if first in draft.visible.content(other)]
    for paths in (named, draft.in_view, elsewhere):
        for find in (_exactly, _by_words, _within_a_line):
            if places := [(other, lines) for other in paths for lines in find(draft.seen(other), old)]:
                return _the_one(places, swap, draft)
    raise EditError(_not_found(old, path, draft))


def replacement(swap: Swap, found: str) -> str:
    """Return the new text for the lines that were `found`, indented as they are."""
    if not swap.old.strip() or found == swap.old:
        return swap.new
    lost_first_margin = "\n" in swap.old.strip() and swap.old.strip() in found and margin(swap.old) == margin(swap.new)
    if lost_first_margin or found.split() != swap.old.split():
        return found.replace(swap.old.strip(), swap.new.strip())
    given, actual = ([line for line in split_lines(text) if line.strip()] for text in (swap.old, found))
    if margin(swap.new) == margin(actual[0]) != margin(given[0]):  # only the old text was given wrongly
        return swap.new
    indents = {margin(wrong): margin(right) for wrong, right in zip(given, actual, strict=False)}

    def moved(line: str) -> str:
        known = max((indent for indent in indents if line.startswith(indent)), key=len, default=None)
        if known is None:  # it stands further left than any old line
            least = min(indents, key=len)
            return indents[least][: max(0, len(indents[least]) - len(least) + len(margin(line)))] + line.lstrip(" \t")
        rest = line.removeprefix(known)
        return indents[known] + (rest if "\t" in found else re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), rest))

    new = split_lines(swap.new)
    for end in (0, -1):  # blank lines at the ends of the old text are not among those that were found
        old = split_lines(swap.old)
        while new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return "".join(moved(line) if line.strip() else line for line in new)


def _for_insertion(swap: Swap, path: str, draft: Draft) -> tuple[str, range]:
    if not path:
        raise EditError("A block with no old text makes a new file. Put that file's path on the line before it.")
    if draft.source(path).text.strip():
        raise EditError(f"{path} exists already. Quote the lines beside which the new text goes.")
    return path, range(1, len(draft.source(path).lines) + 1)


def _exactly(source: Source, old: list[str]) -> list[range]:
    starts = (n for n, line in enumerate(source.lines) if line == old[0] and source.lines[n : n + len(old)] == old)
    return [range(n + 1, n + len(old) + 1) for n in starts]


def _by_words(source: Source, old: list[str]) -> list[range]:
    """Ignore indentation, other spacing and blank lines."""
    wanted = [line.split() for line in old if line.strip()]
    numbers = [n for n, line in enumerate(source.lines, 1) if line.strip()]
    words = [source.lines[n - 1].split() for n in numbers]
    starts = (n for n, line in enumerate(words) if line == wanted[0] and words[n : n + len(wanted)] == wanted)
    return [range(numbers[n], numbers[n + len(wanted) - 1] + 1) for n in starts]


def _within_a_line(source: Source, old: list[str]) -> list[range]:
    """Find text whose first or last line is quoted only in part."""
    found = re.finditer(rf"(?<!\w){re.escape(''.join(old).strip())}(?!\w)", source.text)
    return [range(source.line_at(match.start()), source.line_at(match.end() - 1) + 1) for match in found]


def _the_one(places: list[tuple[str, range]], swap: Swap, draft: Draft) -> tuple[str, range]:
    """Among several places, take the only one that the model was shown, or that the diff's header points to."""
    meant = [place for place in places if draft.was_shown(*place)] or places
    if len(meant) > 1 and swap.after:
        path = meant[0][0]
        start = _below(draft.source(path), swap.after)
        meant = [place for place in meant if start and place[0] == path and place[1].start >= start][:1] or meant
    meant = [place for place in meant if draft.first_line(place[0], place[1].start) == swap.line] or meant
    if len(meant) > 1:
        listed = ", ".join(f"{path}:{lines.start}" for path, lines in meant[:6])
        raise EditError(
            f"This text stands in {len(meant)} places ({listed}). Quote more lines, so that it fits only one:\n"
            + fenced(swap.old)
        )
    return meant[0]


def _below(source: Source, anchors: str) -> int:
    """Return the line of the last anchor, each below the one before, or 0 unless the first stands in just one place."""
    at = 0
    for anchor in filter(None, map(str.strip, anchors.split("\n"))):
        found = [n for n, line in enumerate(source.lines, 1) if n > at and line.strip().startswith(anchor)]
        if not found or (found[1:] and not at):
            return 0
        at = found[0]
    return at


def _not_found(old: list[str], path: str, draft: Draft) -> str:
    said = f"This text is not in {path or 'any file'}. Copy the old lines exactly:\n{fenced(''.join(old))}"
    lines = draft.seen(path).lines
    matcher = difflib.SequenceMatcher(None, [s.strip() for s in lines], [s.strip() for s in old], autojunk=False)
    match = matcher.find_longest_match()
    if not "".join(old[match.b : match.b + match.size]).strip():
        return said
    start = max(0, match.a - match.b - 2)
    return f"{said}\nThe nearest lines there are:\n{fenced(''.join(lines[start : start + len(old) + 4]))}"
