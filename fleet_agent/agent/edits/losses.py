"""What new text would drop or change without the reply having quoted it or evidently rewritten it."""

import difflib
import re
from collections.abc import Collection, Iterator

from fleet_agent.agent.context.excerpts import fenced
from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits.draft import Draft, EditError, margin, text_of
from fleet_agent.agent.edits.imports import bindings_of, used_names
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import outline

_DATA = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".properties")
_KEY = re.compile(r"""["']([^"'\n]+)["']\s*:|^[ \t]*(?:pub |readonly )?([\w.-]+)\??(?:[ \t]*[:=]|[ \t]+\S|,)""", re.M)
_MARK = re.compile(r"^[ \t]*(@[\w.]+|#\[\w+|export\b|pub\b)", re.M)
_ACCESSOR = re.compile(r"@\w+\.(set|delet)t?er\b|^\s*(?:static\s+)?(set)\s+[\w#]+\(", re.M)
_LEAVES = re.compile(r"\s*(return|raise|throw|panic)\b")
_SIMILAR = 0.6  # the least ratio at which one line is taken for an edited copy of another
_MAX_DIFF_LINES = 60


def refusal(old: Source, new: Source, losses: Collection[str], draft: Draft) -> EditError:
    """Return the error that shows the model what its edit would do."""
    before, after = (draft.visible.blanked(source).lines for source in (old, new))
    diff = list(difflib.unified_diff(before, after, n=1))[2:]
    shown = "".join(diff[:_MAX_DIFF_LINES]) + ("[cut]\n" if diff[_MAX_DIFF_LINES:] else "")
    return EditError(
        f"In {old.path} your edit would also {'; '.join(list(losses)[:6])}:\n{fenced(shown, 'diff')}\n"
        "Quote the old text that is to change or go, in a SEARCH/REPLACE block or an edit call, and the rest stays."
    )


def identity(source: Source, found: Definition) -> tuple[str, str]:
    """Return its name, and what tells a property's setter and deleter from its getter."""
    accessor = _ACCESSOR.search(text_of(source, found.header))
    return found.short_name, accessor[1] or accessor[2] if accessor else ""


def members(source: Source, holder: Definition) -> list[Definition]:
    """Return a definition's members. In Go and Rust, methods are outside their type and do not count."""
    return [found for found in outline(source) if found.owner == holder.name and found.lines.start in holder.lines]


def loose_lines(source: Source) -> list[str]:
    """Return the lines that are in no definition and no import."""
    covered = {n for found in outline(source) for n in found.lines}
    return [line.strip() for n, line in enumerate(source.lines, 1) if n not in covered and line.strip()]


def lost_in_file(old: Source, new: Source, draft: Draft) -> list[str]:
    """Return what would be lost if `new` replaced the whole file."""
    if not outline(old):
        is_known = old.path in draft.shown or old.path in draft.texts or not set(old.lines).isdisjoint(new.lines)
        keys = _keys(old.text) - _keys(new.text) if old.path.endswith(_DATA) else set()
        unread = [] if is_known else ["replace text that you have not read"]
        return (
            [f"drop the key `{key}`" for key in sorted(keys)]
            or _lost_lines(loose_lines(old), loose_lines(new))
            or unread
        )
    before, after = bindings_of(old), bindings_of(new)
    staying = [
        found for found in outline(old) if not (found.name.split(".")[0] in after and is_given(old, found, draft))
    ]
    losses = list(lost_definitions(old, staying, new))
    replaced = used_names(old) - used_names(new) | {found.name for found in outline(new)} & used_names(old)
    losses += [f"drop the import of `{name}`" for name in before if name not in after and name not in replaced]
    return losses + _lost_lines(loose_lines(old), loose_lines(new))


def is_given(source: Source, found: Definition, draft: Draft) -> bool:
    """Return whether the reply has a version of the definition, as it does when that moves to another file."""
    return all(source.lines[n - 1].strip() in draft.written for n in found.header)


def lost_definitions(old: Source, definitions: list[Definition], new: Source) -> Iterator[str]:
    """Yield what `new` lacks of these definitions."""
    for found in (found for found in definitions if found.kind != "import"):
        same = [d for d in outline(new) if d.name == found.name and identity(new, d) == identity(old, found)]
        if same:
            yield from min((lost_in_definition(old, found, new, other) for other in same), key=len)
        else:
            yield f"remove `{found.name}`"


def lost_in_definition(old: Source, was: Definition, new: Source, now: Definition) -> list[str]:
    """Return what the new version of one definition lacks, apart from members."""
    marks, new_marks = _MARK.findall(text_of(old, was.header)), _MARK.findall(text_of(new, now.header))
    losses = []
    if len(new_marks) < len(marks):
        losses += [f"drop `{mark}` from `{was.name}`" for mark in marks if marks.count(mark) > new_marks.count(mark)]
    if was.notes and not now.notes:
        losses.append(f"drop the docstring of `{was.name}`")
    if was.kind == "class" and set(words_in([text_of(new, now.header)])) < set(words_in([text_of(old, was.header)])):
        losses.append(f"drop part of the header of `{was.name}`")
    if was.kind == now.kind == "function":
        if _stops_short(_body(old, was), _body(new, now), old.path):
            losses.append(f"drop the rest of `{was.name}`")
    elif not members(old, was):
        keys, new_keys = _keys(text_of(old, was.lines)), _keys(text_of(new, now.lines))
        is_literal = re.search(r"[\[{(]", text_of(new, now.lines))  # rather than a value that is now computed
        if is_literal and len(new_keys) < len(keys) and not keys.isdisjoint(new_keys - {now.short_name}):
            losses += [f"drop `{key}` from `{was.name}`" for key in sorted(keys - new_keys)]
    return losses


def unrelated_changes(old: Source, new: Source, draft: Draft) -> list[str]:
    """Return the changes in a copy of a whole file that have nothing to do with what the failing tests run.

    A model that copies a file can change a name or a digit by accident, and no test would show it.
    """
    baseline, path = draft.visible.baseline, old.path
    covered = {n for test in baseline.suite.failing.values() for n in test.covered.get(path, ())}
    functions = (found for found in outline(baseline.source(path)) if found.kind == "function")
    run = {found.name for found in functions if covered.intersection(found.lines[len(found.header) :])}
    texts, new_texts = _texts_by_name(old), _texts_by_name(new)
    changed = {name: text for name, text in new_texts.items() if text != texts.get(name)}
    if run.isdisjoint(changed):
        return []
    words = {name: set(words_in([text])) for name, text in new_texts.items()}
    related = run & new_texts.keys()
    pending = list(related)
    while pending:
        name = pending.pop()
        for other in changed.keys() - related:
            is_caller = name in changed and name.rpartition(".")[2] in words[other]
            is_sibling = name in changed and "." in name and other.rpartition(".")[0] == name.rpartition(".")[0]
            if is_caller or is_sibling or other.rpartition(".")[2] in words[name]:
                related.add(other)
                pending.append(other)
    return [
        f"change `{name}`, which the failing tests do not run" for name in changed if name in texts.keys() - related
    ]


def _texts_by_name(source: Source) -> dict[str, str]:
    found = (found for found in outline(source) if found.kind in ("function", "variable"))
    return {each.name: " ".join(text_of(source, each.lines).replace("'", '"').split()) for each in found}


def _keys(text: str) -> set[str]:
    return {quoted or bare for quoted, bare in _KEY.findall(text)}


def _lost_lines(old: list[str], new: list[str]) -> list[str]:
    """Name each run of lines that is gone, with half as many or fewer in its place."""
    gone = (old[start:end] for start, end, first, last in differences(old, new) if end - start >= 2 * (last - first))
    return [f"drop `{missing[0][:80]}`" for run in gone if (missing := [line for line in run if line not in new])]


def _body(source: Source, found: Definition) -> list[str]:
    """Return the function's lines of code, less comments and those that only close a bracket."""
    lines = (source.lines[n - 1] for n in found.lines if n not in found.header and n not in found.notes)
    return [line for line in lines if line.strip(" \t\n)]};,") and not line.lstrip().startswith(("#", "//"))]


def _stops_short(old: list[str], new: list[str], path: str) -> bool:
    """Return whether the new body is the start of the old one, edited or not, and has no ending of its own."""
    if not new or not old:
        return False
    last = next(line for line in reversed(new) if len(margin(line)) <= len(margin(new[0])))
    is_rust_result = path.endswith(".rs") and not last.rstrip().endswith((";", "{"))
    if _LEAVES.match(last) or is_rust_result:
        return False
    old_lines = [line.strip() for line in old]
    for written_after, line in enumerate(reversed(new)):
        for original in difflib.get_close_matches(line.strip(), old_lines, 1, _SIMILAR):
            rest = old_lines[len(old_lines) - old_lines[::-1].index(original) :]
            dropped = [line for line in rest if line not in map(str.strip, new)]
            return len(dropped) > 2 * written_after
    return False
