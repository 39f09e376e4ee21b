"""The model's requests to read and to search, answered from the snapshot."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fleet_agent.agent.context.relevance import Piece
from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.file_kinds import is_aside, is_generated
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import CODE_SUFFIXES, outline
from fleet_agent.languages.usages import files_declaring

_REQUEST = re.compile(r"^[ \t>*`-]*(?:\d+\. )?(READ|FIND|SEARCH)[*:]* +(\S.*?)[ \t]*$", re.M)
_MOST_REQUESTS, _MOST_HITS, _MOST_FILES, _MOST_HOMES, _PAGE = 8, 30, 100, 6, 40
_MOST_PARSED, _HITS_OF_A_FILE = 20, 10


@dataclass
class Answer:
    pieces: list[Piece] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def requests_in(text: str) -> list[tuple[str, str]]:
    """Return each request's verb and subject."""
    found = ((verb, _unquoted(subject)) for verb, subject in _REQUEST.findall(text))
    return list(dict.fromkeys(request for request in found if request[1]))


def look_up(requests: list[tuple[str, str]], visible: Visible, source_at: Callable[[str], Source]) -> Answer:
    """`source_at` gives the files with the conversation's own edits."""
    answer = Answer()
    for verb, subject in requests[:_MOST_REQUESTS]:
        if verb != "READ":
            answer.notes.append(_search(subject, visible, source_at))
        elif pieces := _read(subject, visible, source_at):
            answer.pieces += pieces
        elif inside := [path for path in visible.paths if path.startswith(subject.rstrip("/") + "/") or subject == "."]:
            answer.notes.append(f"{subject} holds: {', '.join(inside[:_MOST_FILES])}")
        else:
            names = difflib.get_close_matches(subject.rpartition("/")[2], visible.by_name, 3, 0.75)
            close = [path for name in names for path in visible.by_name[name]][:_MOST_HOMES]
            hint = f"Similar files: {', '.join(close)}" if close else _search(subject, visible, source_at)
            answer.notes.append(
                f"There is no `{subject}` in this repository, and its dependencies cannot be shown. {hint}"
            )
    if unanswered := ", ".join(f"{verb} {subject}" for verb, subject in requests[_MOST_REQUESTS:]):
        answer.notes.append(f"I answer {_MOST_REQUESTS} requests at a time. Not answered: {unanswered[:500]}")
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
        code = (path for path in _in_search_order(visible) if path.endswith(CODE_SUFFIXES))
        holders = list(files_declaring(visible.baseline, {word}, code))
        # A file that mentions the class or the module comes first, since few are parsed.
        owner = name.rpartition(".")[0].rpartition(".")[2]
        holders.sort(key=lambda path: owner not in path and owner.encode() not in visible.content(path))
        del holders[_MOST_PARSED:]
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
    hits, generated = [], []
    for path in _in_search_order(visible):
        if wanted not in visible.content(path).lower():
            continue
        if is_generated(visible.baseline, path):
            generated.append(path)
            continue
        lines = [(number, line) for number, line in enumerate(source_at(path).lines, 1) if text.lower() in line.lower()]
        hits += [f"{path}:{number}: {line.strip()[:160]}" for number, line in lines[:_HITS_OF_A_FILE]]
        if others := [str(number) for number, _ in lines[_HITS_OF_A_FILE:]]:
            hits.append(f"{path}: {len(others)} more, starting on lines {', '.join(others[:_MOST_HITS])}")
        if len(hits) > _MOST_HITS:
            hits[_MOST_HITS:] = ["and more"]
            break
    if hits:
        return "\n".join([f"Lines with `{text}`:", *hits])
    if generated:
        return f"Only generated or vendored files have `{text}`: {', '.join(generated[:_MOST_HOMES])}"
    return f"No line has `{text}`."


def _in_search_order(visible: Visible) -> Iterator[str]:
    """Yield the product's code, then other files such as templates and tests, and last docs and translations."""
    yield from visible.code
    code = set(visible.code)
    yield from sorted((path for path in visible.paths if path not in code), key=is_aside)
