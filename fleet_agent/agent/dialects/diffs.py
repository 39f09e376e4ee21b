"""Reading a unified diff or a `*** Begin Patch`. Counts of lines are ignored, since models get them wrong."""

import re
from collections.abc import Iterator, Sequence

from fleet_agent.agent.actions import Delete, Edit, EditAction, Write

_FILE_HEADER = re.compile(r"(?:\+\+\+ |\*\*\* (Update|Add) File: )(.+?)(\t.*)?$")
_NO_HUNK = re.compile(
    r"diff --git a/.+ (?P<git>b/.+)\n(?P<how>new|deleted) file mode .*\n(?!(index .*\n)?--- )"
    r"|\*\*\* Add File: (?P<added>.+)\n(?=\*\*\*|$)"
    r"|--- /dev/null.*\n\+\+\+ (?P<new>.+)\n(?!(@@.*\n)?\+)"
)
_STARTS = ("diff --git ", "*** Begin Patch", "*** Update File:", "*** Add File:", "*** Delete File:", "@@ ")


def starts_diff(lines: Sequence[str], at: int) -> bool:
    return _is_header_pair(lines, at) or lines[at].startswith(_STARTS)


def edits_in_diff(lines: Sequence[str], path: str = "") -> Iterator[EditAction]:
    """Yield an edit for each hunk. `path` is for a diff that has no header."""
    hunk: list[str] = []
    in_prose = False
    line_number, after, old_path, is_deleted = 0, "", "", False
    for at, line in enumerate([*lines, "@@"]):
        is_pair = _is_header_pair(lines, at)
        header = _FILE_HEADER.match(line) if old_path or not line.startswith("+") else None
        if not (is_pair or header) and line[:1] in ("", " ", "+", "-"):
            if not in_prose:
                hunk.append(line)
            continue
        if line.startswith("\\"):  # no newline at the end of the file
            continue
        is_change = any(text[:1] in ("+", "-") for text in hunk)
        above = [] if is_change else [after, *hunk]  # a hunk that changes nothing only leads to the next
        if is_change and not is_deleted:
            while not hunk[-1].strip():
                hunk.pop()
            old, new = ("".join(f"{text[1:]}\n" for text in hunk if text[:1] != sign) for sign in "+-")
            yield Edit(path, old, new, line_number, after)
        hunk, in_prose = [], not (is_pair or header or line.startswith(("@@", "***")))
        yield from _of_empty_file(lines, at)
        if is_pair:
            old_path = _path(line[4:])
        elif header:
            path = header[2].strip() if header[1] else _path(header[2])
            if is_deleted := path == "/dev/null":
                yield Delete(old_path)
            old_path, line_number, after = "", 0, ""
        elif found := re.match(r"@@(?: -(\d+)[^@]*@@)?(.*)", line):
            line_number, after = int(found[1] or 0), "\n".join([*above, found[2].strip(" @.")]).strip()
        elif line.startswith("*** Delete File: "):
            yield Delete(line.removeprefix("*** Delete File: ").strip())
        elif line.startswith("rename to ") and lines[at - 1].startswith("rename from "):
            yield Delete(lines[at - 1].removeprefix("rename from "), line.removeprefix("rename to "))
        elif line.startswith("*** Move to: "):
            yield Delete(path, path := line.removeprefix("*** Move to: "))


def _is_header_pair(lines: Sequence[str], at: int) -> bool:
    return [line[:4] for line in lines[at : at + 2]] == ["--- ", "+++ "]


def _of_empty_file(lines: Sequence[str], at: int) -> Iterator[EditAction]:
    """Yield the edit of a header that adds or deletes an empty file, and so has no hunk."""
    if found := _NO_HUNK.match("\n".join([*lines[at : at + 4], ""])):
        path = found["added"] or _path(found["git"] or found["new"])
        yield Delete(path) if found["how"] == "deleted" else Write(path, "")


def _path(text: str) -> str:
    return re.sub(r"^[ab]/", "", text.partition("\t")[0].strip().strip('"'))
