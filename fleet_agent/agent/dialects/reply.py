"""Reading a reply from top to bottom: its blocks, its one-line commands and its calls. No file is looked at."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fleet_agent.agent.actions import Action, Define, Delete, Edit, ListFiles, Malformed, Read, Run, Search, Stop
from fleet_agent.agent.dialects.calls import actions_of_call
from fleet_agent.agent.dialects.diffs import edits_in_diff, starts_diff
from fleet_agent.agent.dialects.paths import is_only_path, path_in
from fleet_agent.agent.dialects.text_calls import call_at
from fleet_agent.models.chat import ToolCall

_FENCE = re.compile(r"(\s*)(`{3,}|~{3,})\s*([^`]*)$")
_SEARCH, _REPLACE = re.compile(r"\s*[<-]{5,9} ?SEARCH>?\s*$"), re.compile(r"\s*[>+]{5,9} ?REPLACE\s*$")
_DIVIDER = re.compile(r"\s*={5,9}\s*$")
_COMMAND = re.compile(r"[ \t>*`-]*(?:\d+\. )?(LIST|READ|FIND|SEARCH|DELETE|RUN|STOP)[*:`]*(?: +(\S.*?))?\s*$")
_COMMANDS: dict[str, Callable[[str], Action]] = {
    "LIST": ListFiles,
    "READ": Read,
    "FIND": Search,
    "SEARCH": Search,
    "DELETE": Delete,
}
_NOT_CODE = {"sh", "bash", "shell", "console", "output", "pycon", "traceback"}
_DOCUMENTS = (".md", ".mdx", ".markdown", ".rst")


def actions_in(text: str, calls: Sequence[ToolCall] = ()) -> list[Action]:
    """Return the actions in a reply's text, which has no thoughts in it, and then those of its native calls.

    Every native call gives at least one action with its id.
    """
    actions = list(_actions(text.replace("\r\n", "\n").split("\n"), ""))
    if not actions and not calls and "<tool_call>" in text.splitlines():
        actions.append(Malformed("That tool call could not be parsed. Write it again."))
    for call in calls:
        actions += [replace(action, call_id=call.id) for action in actions_of_call(call.name, call.arguments)]
    return actions


def _actions(lines: list[str], label: str) -> Iterator[Action]:
    """`label` is the last line of prose, which may name the file of the next block."""
    at, path = 0, path_in(label)
    while at < len(lines):
        line, end = lines[at], at + 1
        if _SEARCH.match(line):
            end = next((n + 1 for n in range(at, len(lines)) if _REPLACE.match(lines[n])), 0)
            if not end:
                yield Malformed("A SEARCH block has no `>>>>>>> REPLACE` line to end it.")
                return
            path = path_in(label) or path
            yield _search_and_replace(path, lines[at + 1 : end - 1])
        elif opening := _FENCE.match(line):
            label = opening[3] if path_in(opening[3]) else label
            tag = re.split(r"[\s:{]", opening[3])[0].lower()
            end = _end_of_fence(lines, at, opening, tag in ("md", "markdown") or path_in(label).endswith(_DOCUMENTS))
            inner = [text.removeprefix(opening[1]) for text in lines[at + 1 : end]]
            if any(map(_SEARCH.match, inner)):
                path = path_in(label) or path
                yield from _actions(inner, path)
            else:
                yield from _fenced(inner, tag, label)
            label, end = "", end + 1
        elif starts_diff(lines, at):
            end = next((n for n in range(at + 1, len(lines)) if _ends_diff(lines, n)), len(lines))
            yield from edits_in_diff(lines[at:end], path_in(label))
        elif command := _command(line):
            yield command
        elif called := call_at(line, "\n".join(lines[end:])):
            yield from called[0]
            lines, end, label = called[1].split("\n"), 0, ""
        elif line.strip():
            label = line
        at = end


def _command(line: str) -> Action | None:
    found = _COMMAND.match(line)
    if not found:
        return None
    verb, subject = found[1], found[2] or ""
    if verb == "STOP":
        return Stop(subject)
    if quoted := re.match(r"`([^`]+)`", subject):
        subject = quoted[1]
    elif line.lstrip(" \t>-").startswith(("`", "**")):
        subject = subject.rstrip("`*")
    if verb == "RUN":
        return Run(subject) if subject else None
    if len(subject) > 2 and subject[0] == subject[-1] in "'\"":
        subject = subject[1:-1]
    if verb == "DELETE" and " " in subject and path_in(subject) != subject:  # SQL, or a sentence
        return None
    return _COMMANDS[verb](subject) if subject or verb == "LIST" else None


def _ends_diff(lines: Sequence[str], at: int) -> bool:
    """Return whether a diff ends at this line. An indented fence is only a line of its context."""
    line = lines[at]
    starts_other = line.startswith(("```", "~~~", "RUN ", "READ ", "DELETE ", "<tool_call>"))
    return (
        starts_other
        or lines[at - 1].startswith("*** End Patch")
        or bool(_SEARCH.match("".join(lines[at + 1 : at + 2])))
    )


def _end_of_fence(lines: Sequence[str], start: int, opening: re.Match[str], is_document: bool) -> int:
    """Return the line that closes the block. A document may have blocks of its own, and so may a SEARCH block."""
    indent = 0 if opening[3].strip() in ("diff", "patch") else 3  # a fence further in is text, as in a docstring
    fence = re.compile(rf"\s{{0,{len(opening[1]) + indent}}}{opening[2]}+\s*([^`\s]*)[^`]*$")
    in_search, in_inner = False, False
    for at in range(start + 1, len(lines)):
        in_search = bool(_SEARCH.match(lines[at])) or (in_search and not _REPLACE.match(lines[at]))
        found = None if in_search else fence.match(lines[at])
        if not found:
            continue
        if in_inner:
            in_inner = False
        elif found[1] or (is_document and _opens_bare_block(lines, at, fence)):
            in_inner = True
        else:
            return at
    return len(lines)


def _opens_bare_block(lines: Sequence[str], at: int, fence: re.Pattern[str]) -> bool:
    """Return whether a fence with no language follows a paragraph, has text below, and leaves two to close."""
    later = [found[1] for line in lines[at + 1 :] if (found := fence.match(line))]
    follows_paragraph = lines[at - 1].strip()[-1:] in ("", ":")
    is_odd = len(later) % 2 == 0  # with this one, which leaves one over for the outer block
    has_text = bool(later) and bool(lines[at + 1].strip()) and not is_only_path(lines[at + 1])
    return follows_paragraph and has_text and is_odd and not later[0]


def _fenced(lines: list[str], tag: str, label: str) -> Iterator[Action]:
    filled = [line for line in lines if line.strip()]
    is_named = is_only_path(label)
    if not filled:
        if is_named:
            yield Define(path_in(label), "", tag)
    elif tag in ("diff", "patch", "udiff") or starts_diff(filled, 0):
        yield from edits_in_diff(lines, path_in(label))
    elif label.strip(" *:") == "RUN":
        yield Run("\n".join(lines))
    elif not is_named and (all(map(_command, filled)) or _is_call(filled)) and tag != "dockerfile":
        yield from _actions(lines, "")
    elif is_named or tag not in _NOT_CODE:
        first = filled[0].strip()
        is_comment = first.startswith(("# ", "// ", "/* ", "<!-- ", "-- ")) or first == path_in(first)
        names_file = path_in(first) == path_in(label) if is_named else "." in path_in(first)
        if is_comment and is_only_path(first) and names_file:
            label, lines = first, lines[lines.index(filled[0]) + 1 :]
        yield Define(path_in(label), _text(lines).lstrip("\n"), tag, is_only_path(label))


def _is_call(lines: Sequence[str]) -> bool:
    first = lines[0].strip()
    return first == "<tool_call>" or (first[0] in "<[{" and call_at(first, "\n".join(lines[1:])) is not None)


def _search_and_replace(path: str, lines: Sequence[str]) -> Action:
    """Read a SEARCH block. In a document, a line of `=` on both sides may be a heading's underline."""
    dividers = [n for n, line in enumerate(lines) if line.rstrip() == "======="]
    dividers = dividers or [n for n, line in enumerate(lines) if _DIVIDER.match(line)]
    if not dividers or (dividers[1:] and not path.endswith(_DOCUMENTS)) or any(map(_SEARCH.match, lines)):
        return Malformed("A SEARCH block needs exactly one `=======` line, and then its `>>>>>>> REPLACE` line.")
    at = dividers[(len(dividers) - 1) // 2]
    return Edit(path, _text(lines[:at]), _text(lines[at + 1 :]))


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
