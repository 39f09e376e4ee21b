"""Replacing the text that an edit quotes."""

import difflib
import re
from dataclasses import dataclass

from fleet_agent.agent.actions import Edit
from fleet_agent.agent.context.excerpts import fenced
from fleet_agent.agent.edits.draft import Draft, EditError, margin, text_of
from fleet_agent.core.source import Source, split_lines


@dataclass(frozen=True)
class _Match:
    start: int  # offsets in the file's text
    end: int
    new: str


def file_of(edit: Edit, draft: Draft) -> str:
    """Return the file that the edit names or, if it names none, the only one that has its old text."""
    path = draft.resolve(edit.path)
    if not edit.old.strip():
        if not (path or draft.blank):
            raise EditError("An edit with no old text makes a new file. Give that file's path.")
        return path or draft.blank
    if path:
        return path
    holders = _holders(edit, draft)
    if not holders:
        raise EditError(f"This text is in no file. Give the path, and copy the old lines exactly:\n{fenced(edit.old)}")
    if holders[1:]:
        raise EditError(f"The old text is in {', '.join(holders[:6])}. Give the path of the file to change.")
    return holders[0]


def replace_text(edit: Edit, path: str, draft: Draft) -> None:
    source = draft.source(path)
    if not edit.old.strip():
        if source.text.strip():
            raise EditError(f"{path} exists already. Quote the lines beside which the new text goes.")
        draft.texts[path] = edit.new
        return
    matches = _matches(edit, source)
    if not matches:
        raise EditError(_not_found(edit, path, draft))
    text = source.text
    for match in reversed(matches if edit.replace_all else [_only_match(matches, edit, source, draft)]):
        text = text[: match.start] + match.new + text[match.end :]
    draft.texts[path] = text if text.strip() or path.endswith("__init__.py") else None


def _holders(edit: Edit, draft: Draft) -> list[str]:
    """Return the files that have the old text: those that the model has seen, or else any."""
    first_line = edit.old.strip().partition("\n")[0].strip().encode(errors="replace")
    others = (path for path in draft.visible.paths if first_line in draft.visible.content(path))
    seen = [path for path in draft.in_view if _matches(edit, draft.seen(path))]
    return seen or [path for path in others if _matches(edit, draft.seen(path))]


def _matches(edit: Edit, source: Source) -> list[_Match]:
    """Old text that ends with a line break is first taken as whole lines, and any other first as it is."""
    old, new = edit.old, edit.new
    if not old.endswith("\n"):
        as_lines = Edit(edit.path, f"{old}\n", f"{new}\n" if new else "")
        return _as_text(old, new, source) or _as_lines(as_lines, source)
    if (
        new
        and not margin(old)
        and not margin(new)
        and "\n" in old.strip()
        and (unindented := _as_text(old, new, source))
    ):
        return _as_lines(edit, source, exactly=True) or unindented  # only the first line's indentation is missing
    return _as_lines(edit, source) or _as_text(old.strip(), new.strip(), source)


def _as_text(old: str, new: str, source: Source) -> list[_Match]:
    """Find the text itself, but not inside a word or a number: `x + 1` is not in `x + 10` or `x + 1.5`."""
    before = r"(?<!\d\.)(?<!\w)" if old[0].isdigit() else r"(?<!\w)" if re.match(r"\w", old) else ""
    after = r"(?!\w|\.\d)" if re.match(r"\w", old[-1]) else ""
    return [_Match(*found.span(), new) for found in re.finditer(before + re.escape(old) + after, source.text)]


def _as_lines(edit: Edit, source: Source, exactly: bool = False) -> list[_Match]:
    """Find the lines as they are or, failing that, with other spacing and blank lines."""
    exact = re.finditer(rf"(?m)^(?={re.escape(edit.old)})", source.text)
    matches = [_Match(found.start(), found.start() + len(edit.old), edit.new) for found in exact]
    if matches or exactly:
        return matches
    wanted = [line.split() for line in split_lines(edit.old) if line.strip()]
    numbers = [n for n, line in enumerate(source.lines, 1) if line.strip()]
    words = [source.lines[n - 1].split() for n in numbers]
    for at in (at for at, line in enumerate(words) if line == wanted[0] and words[at : at + len(wanted)] == wanted):
        lines = range(numbers[at], numbers[at + len(wanted) - 1] + 1)
        new = _reindented(edit, text_of(source, lines))
        matches.append(_Match(source.offset(lines.start), source.offset(lines.stop), new))
    return matches


def _reindented(edit: Edit, found: str) -> str:
    """Return the new text, indented as the lines that were found are."""
    given, actual = ([line for line in split_lines(text) if line.strip()] for text in (edit.old, found))
    if margin(edit.new) == margin(actual[0]) != margin(given[0]):  # only the old text was given wrongly
        return edit.new
    indents = {margin(wrong): margin(right) for wrong, right in zip(given, actual, strict=False)}

    def moved(line: str) -> str:
        known = max((indent for indent in indents if line.startswith(indent)), key=len, default=None)
        if known is None:  # it stands further left than any old line
            least = min(indents, key=len)
            return indents[least][: max(0, len(indents[least]) - len(least) + len(margin(line)))] + line.lstrip(" \t")
        rest = line.removeprefix(known)
        return indents[known] + (rest if "\t" in found else re.sub(r"^\t+", lambda tabs: "    " * len(tabs[0]), rest))

    new = split_lines(edit.new)
    for end in (0, -1):  # blank lines at the ends of the old text are not among those that were found
        old = split_lines(edit.old)
        while new and not old[end].strip() and not new[end].strip():
            del old[end], new[end]
    return "".join(moved(line) if line.strip() else line for line in new)


def _only_match(matches: list[_Match], edit: Edit, source: Source, draft: Draft) -> _Match:
    """Among several matches, take the only one that the model was shown, or that a diff's header points to."""
    path, line = source.path, {match: source.line_at(match.start) for match in matches}
    meant = [m for m in matches if draft.was_shown(path, range(line[m], source.line_at(m.end - 1) + 1))] or matches
    if start := _below(source, edit.after):
        meant = [match for match in meant if line[match] >= start][:1] or meant
    meant = [match for match in meant if draft.first_line(path, line[match]) == edit.line] or meant
    if meant[1:]:
        numbers = ", ".join(str(line[match]) for match in meant[:8])
        raise EditError(
            f"This text appears {len(meant)} times in {path}, on lines {numbers}. "
            f"Quote more lines, so that it appears only once:\n{fenced(edit.old)}"
        )
    return meant[0]


def _below(source: Source, anchors: str) -> int:
    """Return the line of the last anchor, each below the one before, or 0 unless the first appears only once."""
    at = 0
    for anchor in filter(None, map(str.strip, anchors.split("\n"))):
        found = [n for n, line in enumerate(source.lines, 1) if n > at and line.strip().startswith(anchor)]
        if not found or (found[1:] and not at):
            return 0
        at = found[0]
    return at


def _not_found(edit: Edit, path: str, draft: Draft) -> str:
    said = f"This text is not in {path}" if draft.exists(path) else f"There is no file {path}"
    if holders := _holders(edit, draft):
        return f"{said}. The text is in {', '.join(holders[:6])}:\n{fenced(edit.old)}"
    said += f". Copy the old lines exactly:\n{fenced(edit.old)}"
    lines, old = draft.seen(path).lines, [line.strip() for line in split_lines(edit.old)]
    stripped = [line.strip() for line in lines]
    longest = max(old, key=len)
    for nearest in difflib.get_close_matches(longest, stripped, 1):
        start = max(0, stripped.index(nearest) - old.index(longest) - 2)
        said += f"\nThe nearest lines there are:\n{fenced(''.join(lines[start : start + len(old) + 4]))}"
    return said
