"""Reading a file, some of its lines, or a definition."""

import difflib
import re
from collections.abc import Callable

from fleet_agent.agent.actions import ListFiles, Read, Search
from fleet_agent.agent.context.files import Files
from fleet_agent.agent.context.relevance import Piece
from fleet_agent.agent.render import listed
from fleet_agent.agent.tools.list_files import list_files, paths_under
from fleet_agent.agent.tools.search import search
from fleet_agent.agent.tools.session import Session, declare
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import CODE_SUFFIXES, outline
from fleet_agent.languages.usages import files_declaring

READ = declare(
    "read",
    "Read a file, or some of its lines. For one definition, give `path::name` or its name alone as the path.",
    optional=("start_line", "end_line"),
    path="string",
    start_line="integer",
    end_line="integer",
)
_LINES = re.compile(r"[:, ](?:lines? |L)?(\d+)(?: ?[-:] ?L?(\d+))?$")
_MAX_HOMES, _MAX_PARSED, _PAGE = 6, 20, 40


def read(action: Read, session: Session) -> str:
    subject, files = action.subject, session.files
    if pieces := _pieces(subject, files):
        text, chosen = session.show(pieces, without={}, is_first_look=not _LINES.search(subject))
        if any(not chosen.get(path, frozenset()).issuperset(lines) for path, lines in pieces):
            text += "\nThere is no room for the rest. Ask for a part of it, by name or by lines."
        return text
    path = subject.partition(":")[0]
    if path in files.paths:
        return f"{path} has {len(files.source(path).lines)} lines of text."
    if paths_under(subject, files.paths):
        return list_files(ListFiles(subject), session)
    by_name = files.visible.by_name
    names = difflib.get_close_matches(path.rpartition("/")[2], by_name, 3, 0.75)
    similar = [other for name in names for other in by_name[name]]
    hint = f"Similar files: {listed(similar, _MAX_HOMES)}" if similar else search(Search(subject), session)
    return f"There is no `{subject}` in this repository. {hint}"


def _pieces(subject: str, files: Files) -> list[Piece]:
    source_at = files.source
    name, rest = re.split(r"::|[:, ]+|$", subject.removeprefix("./"), maxsplit=1)
    paths = [name] if source_at(name).content else [path for path in files.paths if path.endswith(f"/{name}")]
    if not paths:
        module = name.replace(".", "/")
        paths = [p for p in files.paths if f"/{p}".endswith((f"/{module}.py", f"/{module}/__init__.py"))]
        word = name.removesuffix("()").rpartition(".")[2]
        code = (path for path in files.paths if path.endswith(CODE_SUFFIXES) and path not in files.texts)
        holders = [*files.texts, *files_declaring(files.visible.baseline, {word}, code)]
        # A file that mentions the class or the module comes first, since few are parsed.
        owner = name.rpartition(".")[0].rpartition(".")[2]
        holders.sort(key=lambda path: owner not in path and owner.encode() not in files.content(path))
        del holders[_MAX_PARSED:]
        if pieces := _definitions(name, holders, source_at):
            return pieces
        if not paths and name[:1].isupper() and (pieces := _definitions(word, holders, source_at)):
            return pieces  # the class may inherit it
    pieces = []
    for path in paths[:2]:
        size = len(source_at(path).lines)
        if numbers := _LINES.fullmatch(f":{rest}"):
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
    """Return the definitions that have this name.

    A name may come with its class, its module, both or neither. What is too long comes by members or pages.
    """
    parts = name.removesuffix("()").replace("::", ".").split(".")
    for start in range(len(parts)):
        wanted = "." + ".".join(parts[start:])
        within = [p for p in paths if set(parts[:start]) <= {"self", *re.split(r"[/.]", p)}]
        homes = [(p, d) for p in within for d in outline(source_at(p)) if f".{d.name}".endswith(wanted)]
        if homes := [(path, found) for path, found in homes if found.kind != "import"][:_MAX_HOMES]:
            members = [(p, m.lines) for p, d in homes for m in outline(source_at(p)) if m.owner == d.name]
            pages = [page for path, found in homes if found.kind != "class" for page in _pages(path, found.lines)]
            return [*((path, found.lines) for path, found in homes), *members, *pages]
    return []
