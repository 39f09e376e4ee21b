"""The model's requests to read and to search, answered from the snapshot."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from fleet_agent.agent.context.relevance import Piece
from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import outline

_REQUEST = re.compile(r"^[ \t>*`-]*(?:\d+\. )?(READ|FIND|SEARCH)[*:]* +(\S.*?)[ \t]*$", re.M)
_MOST_REQUESTS, _MOST_HITS, _MOST_FILES, _MOST_HOMES, _PAGE = 8, 30, 100, 6, 40


@dataclass
class Answer:
    pieces: list[Piece] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def requests_in(text: str) -> list[tuple[str, str]]:
    """Return each request's verb and subject."""
    found = ((verb, _unquoted(subject)) for verb, subject in _REQUEST.findall(text))
    return list(dict.fromkeys(request for request in found if request[1]))[:_MOST_REQUESTS]


def look_up(requests: list[tuple[str, str]], visible: Visible, source_at: Callable[[str], Source]) -> Answer:
    """`source_at` gives the files with the conversation's own edits."""
    answer = Answer()
    for verb, subject in requests:
        if verb != "READ":
            answer.notes.append(_search(subject, visible, source_at))
        elif pieces := _read(subject, visible, source_at):
            answer.pieces += pieces
        elif inside := [path for path in visible.paths if path.startswith(subject.rstrip("/") + "/") or subject == "."]:
            answer.notes.append(f"{subject} holds: {', '.join(inside[:_MOST_FILES])}")
        else:
            close = difflib.get_close_matches(subject, visible.paths, 3, 0.75)
            hint = f"Similar files: {', '.join(close)}" if close else _search(subject, visible, source_at)
            answer.notes.append(
                f"There is no `{subject}` in this repository, and its dependencies cannot be shown. {hint}"
            )
    return answer


def _unquoted(subject: str) -> str:
    subject = (quoted[1] if (quoted := re.match(r"`([^`]+)`\s", subject)) else subject).strip("`*")
    return subject[1:-1] if len(subject) > 2 and subject[0] == subject[-1] in "'\"" else subject


def _read(subject: str, visible: Visible, source_at: Callable[[str], Source]) -> list[Piece]:
    name, rest = re.split(r"::|[:, ]+|$", subject.removeprefix("./"), maxsplit=1)
    paths = [name] if source_at(name).content else [path for path in visible.paths if path.endswith(f"/{name}")]
    if not paths:
        module = name.replace(".", "/")
        paths = [p for p in visible.paths if f"/{p}".endswith((f"/{module}.py", f"/{module}/__init__.py"))]
        word = name.removesuffix("()").rpartition(".")[2]
        holders = sorted(visible.holding(word), key=lambda path: not visible.is_source(path))[:_MOST_FILES]
        if pieces := _definitions(name, holders, source_at):
            return pieces
        if not paths and name[:1].isupper() and (pieces := _definitions(word, holders, source_at)):
            return pieces  # the class may inherit it
    pieces = []
    for path in paths[:2]:
        size = len(source_at(path).lines)
        if numbers := re.fullmatch(r"(?:lines? |L)?(\d+)(?: ?[-:] ?L?(\d+))?", rest):
            first = int(numbers[1])
            first, last = (first, int(numbers[2])) if numbers[2] else (first - _PAGE, first + _PAGE)
        elif named := _definitions(rest, [path], source_at):
            pieces += named
            continue
        else:
            first, last = 1, size
        pieces += _pages(path, range(max(1, first), min(last, size) + 1))
    return pieces


def _pages(path: str, lines: range) -> list[Piece]:
    return [(path, lines[start : start + _PAGE]) for start in range(0, len(lines), _PAGE)]


def _definitions(name: str, paths: list[str], source_at: Callable[[str], Source]) -> list[Piece]:
    """A name may come with its class, its module, both or neither. What is too long comes by members or pages."""
    parts = name.removesuffix("()").replace("::", ".").split(".")
    for start in range(len(parts)):
        wanted = "." + ".".join(parts[start:])
        within = [p for p in paths if set(parts[:start]) <= {"self", *re.split(r"[/.]", p)}]
        homes = [(p, d) for p in within for d in outline(source_at(p)) if f".{d.name}".endswith(wanted)]
        if homes := [(path, found) for path, found in homes if found.kind != "import"][:_MOST_HOMES]:
            members = [(p, m.lines) for p, d in homes for m in outline(source_at(p)) if m.owner == d.name]
            pages = [page for path, found in homes if found.kind != "class" for page in _pages(path, found.lines)]
            return [*((path, found.lines) for path, found in homes), *members, *pages]
    return []


def _search(text: str, visible: Visible, source_at: Callable[[str], Source]) -> str:
    wanted = text.lower().encode(errors="replace")
    paths = [path for path, content in visible.paths.items() if wanted in content.lower()]
    hits = [
        f"{path}:{number}: {line.strip()[:160]}"
        for path in sorted(paths, key=lambda path: not visible.is_source(path))[:_MOST_FILES]
        for number, line in enumerate(source_at(path).lines, 1)
        if text.lower() in line.lower()
    ]
    more = [f"and at least {len(hits) - _MOST_HITS} more"] if hits[_MOST_HITS:] else []
    return "\n".join([f"Lines with `{text}`:", *hits[:_MOST_HITS], *more]) if hits else f"No line has `{text}`."
