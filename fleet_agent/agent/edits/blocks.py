"""The edits in a reply, in each of the forms that models write. Nothing here looks at the repository."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_FENCE = re.compile(r"(\s*)(`{3,}|~{3,})\s*([^`]*)$")
_SEARCH, _REPLACE = re.compile(r"\s*[<-]{5,9} ?SEARCH>?\s*$"), re.compile(r"\s*[>+]{5,9} ?REPLACE\s*$")
_DIVIDER = re.compile(r"\s*={5,9}\s*$")
_DELETE = re.compile(r"[\s*`]*(?:DELETE|\*\*\* Delete File):?[\s*`]+([^\s*`]+)[\s*`]*$")
_PATH = re.compile(r"(?<![\w./~-])(?:[~.]{0,2}/)?(?:[\w.@+-]+/)*[\w.@+-]*\w\.[A-Za-z]\w{0,9}(?![\w(/])")
_LABEL = re.compile(r"(?i)\b(new|updated?|fixed|create|file(name|path)?|path|in|lines?|\d+)\b|::[\w.:]+|[\W_]")
_FILE_HEADER = re.compile(r"(?:\+\+\+ |\*\*\* (Update|Add) File: )(.+?)(\t.*)?$")
_NO_HUNK = re.compile(
    r"diff --git a/.+ (?P<git>b/.+)\n(?P<how>new|deleted) file mode .*\n(?!(index .*\n)?--- )"
    r"|\*\*\* Add File: (?P<added>.+)\n(?=\*\*\*|$)"
    r"|--- /dev/null.*\n\+\+\+ (?P<new>.+)\n(?!(@@.*\n)?\+)"
)
_NOT_CODE = {"sh", "bash", "shell", "console", "output", "pycon", "traceback"}


class EditError(Exception):
    """Why a reply's edit cannot be used, in words for the model."""


@dataclass(frozen=True)
class Swap:
    """`new` takes the place of `old`. With no `old`, it makes a file."""

    path: str  # empty if the reply names none
    old: str
    new: str
    line: int = 0  # where a diff says that `old` starts
    after: str = ""  # the lines that a diff says stand above it, one below another


@dataclass(frozen=True)
class Code:
    """Definitions, or a whole file."""

    path: str
    text: str
    tag: str
    is_named: bool = False  # the path stands by itself, and is not just mentioned in a sentence


@dataclass(frozen=True)
class Removal:
    path: str
    new_path: str = ""  # if the file moves


Block = Swap | Code | Removal


def blocks_in(reply: str) -> list[Block]:
    return list(_blocks(reply.replace("\r\n", "\n").split("\n"), "", in_fence=False))


def _blocks(lines: Sequence[str], label: str, in_fence: bool) -> Iterator[Block]:
    """`label` is the last line of prose, which may name the file of the next block."""
    at, latest = 0, _path_in(label)
    while at < len(lines):
        line, end = lines[at], at + 1
        if _SEARCH.match(line):
            end = next((n for n in range(at, len(lines)) if _REPLACE.match(lines[n])), 0) + 1
            if end == 1:
                raise EditError("A SEARCH block has no `>>>>>>> REPLACE` line to end it.")
            latest = _path_in(label) or latest
            yield _swap(latest, lines[at + 1 : end - 1])
        elif opening := _FENCE.match(line):
            end = _end_of_fence(lines, at, opening) + 1
            inner = [text.removeprefix(opening[1]) for text in lines[at + 1 : end - 1]]
            label = opening[3] if _path_in(opening[3]) else label
            if any(map(_SEARCH.match, inner)):
                latest = _path_in(label) or latest
                yield from _blocks(inner, latest, in_fence=True)
            else:
                yield from _fenced(inner, re.split(r"[\s:{]", opening[3])[0].lower(), label)
            label = ""
        elif _starts_diff(lines, at) and not in_fence:
            end = next((n for n in range(at, len(lines)) if _FENCE.match(lines[n])), len(lines))
            yield from _diff(lines[at:end], _path_in(label))
        elif deleted := _DELETE.match(line):
            yield Removal(deleted[1])
        elif line.strip():
            label = line
        at = end


def _end_of_fence(lines: Sequence[str], start: int, opening: re.Match[str]) -> int:
    """A fence inside a SEARCH block, or one that is indented as in a docstring, closes nothing."""
    closing, in_swap = re.compile(rf"\s{{0,{len(opening[1]) + 3}}}{opening[2]}+\s*$"), False
    for at in range(start + 1, len(lines)):
        in_swap = bool(_SEARCH.match(lines[at])) or (in_swap and not _REPLACE.match(lines[at]))
        if not in_swap and closing.match(lines[at]):
            return at
    return len(lines)


def _fenced(lines: Sequence[str], tag: str, label: str) -> Iterator[Block]:
    filled = [line for line in lines if line.strip()]
    if not filled:
        if _is_only_path(label):
            yield Code(_path_in(label), "", tag, is_named=True)
    elif tag in ("diff", "patch", "udiff") or _starts_diff(filled, 0):
        yield from _diff(lines, _path_in(label))
    elif all(map(_DELETE.match, filled)):
        yield from _blocks(filled, "", in_fence=True)
    elif tag not in _NOT_CODE or _is_only_path(label):
        if _is_only_path(filled[0]) and not filled[0].lstrip().startswith(("import", "from", "@")):  # in a comment
            label, lines = filled[0], lines[lines.index(filled[0]) + 1 :]
        yield Code(_path_in(label), _text(lines).lstrip("\n"), tag, _is_only_path(label))


def _swap(path: str, lines: Sequence[str]) -> Swap:
    """A line of `=` may also be text, such as a heading's underline. That is as a rule on both sides."""
    dividers = [n for n, line in enumerate(lines) if line.rstrip() == "======="]
    dividers = dividers or [n for n, line in enumerate(lines) if _DIVIDER.match(line)]
    if not dividers:
        raise EditError("A SEARCH block has no `=======` line between the old text and the new.")
    at = dividers[(len(dividers) - 1) // 2]
    return Swap(path, _text(lines[:at]), _text(lines[at + 1 :]))


def _starts_diff(lines: Sequence[str], at: int) -> bool:
    has_pair = lines[at].startswith("--- ") and "".join(lines[at + 1 : at + 2]).startswith("+++ ")
    return has_pair or lines[at].startswith(("diff --git ", "*** Begin Patch", "*** Update File:", "@@ "))


def _diff(lines: Sequence[str], path: str) -> Iterator[Block]:
    """Read a unified diff, or a patch in OpenAI's form. Counts of lines are ignored, since models get them wrong."""
    hunk: list[str] = []
    in_prose = False
    line_number, after, old_path, is_deleted = 0, "", "", False
    for at, line in enumerate([*lines, "@@"]):
        is_pair = line.startswith("--- ") and "".join(lines[at + 1 : at + 2]).startswith("+++ ")
        header = _FILE_HEADER.match(line) if old_path or not line.startswith("+") else None
        if not (is_pair or header) and line[:1] in ("", " ", "+", "-"):
            hunk += [] if in_prose else [line]
            continue
        if line.startswith("\\"):  # no newline at the end of the file
            continue
        is_change = any(text[:1] in ("+", "-") for text in hunk)
        above = [] if is_change else [after, *hunk]  # a hunk that changes nothing only leads to the next
        if is_change and not is_deleted:
            while not hunk[-1].strip():
                hunk.pop()
            old, new = (_text([text[1:] for text in hunk if text[:1] != sign]) for sign in "+-")
            yield Swap(path, old, new, line_number, after)
        hunk, in_prose = [], not (is_pair or header or line.startswith(("@@", "***")))
        yield from _of_empty_file(lines, at)
        if is_pair:
            old_path = _diff_path(line[4:])
        elif header:
            path = _diff_path(header[2])
            if is_deleted := path == "/dev/null":
                yield Removal(old_path)
            old_path, line_number, after = "", 0, ""
        elif found := re.match(r"@@(?: -(\d+)[^@]*@@)?(.*)", line):
            line_number, after = int(found[1] or 0), "\n".join([*above, found[2].strip(" @.")]).strip()
        elif deleted := _DELETE.match(line):
            yield Removal(deleted[1])
        elif line.startswith("rename to ") and lines[at - 1].startswith("rename from "):
            yield Removal(lines[at - 1].removeprefix("rename from "), line.removeprefix("rename to "))
        elif line.startswith("*** Move to: "):
            yield Removal(path, path := line.removeprefix("*** Move to: "))


def _of_empty_file(lines: Sequence[str], at: int) -> Iterator[Block]:
    """Yield the edit of a header that adds or deletes an empty file, and so has no hunk."""
    found = _NO_HUNK.match("\n".join([*lines[at : at + 4], ""]))
    if found:
        path = _diff_path(found["git"] or found["added"] or found["new"])
        yield Removal(path) if found["how"] == "deleted" else Code(path, "", "", is_named=True)


def _diff_path(text: str) -> str:
    return re.sub(r"^[ab]/", "", text.partition("\t")[0].strip().strip('"'))


def _path_in(label: str) -> str:
    paths = _PATH.findall(label.partition("::")[0].replace("\\", "/"))
    return paths[-1] if paths else ""


def _is_only_path(label: str) -> bool:
    path = _path_in(label)
    return bool(path) and not _LABEL.sub("", label.replace("\\", "/").replace(path, " "))


def _text(lines: Sequence[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
