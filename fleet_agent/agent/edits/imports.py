"""The names that imports bind, and adding an import to a file."""

import ast
import re

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits.draft import Draft, text_of
from fleet_agent.core.candidate import edited
from fleet_agent.core.source import Source, parse
from fleet_agent.languages.python.imports import add_import
from fleet_agent.languages.registry import outline

_KEYWORDS = {"import", "export", "from", "as", "type", "const", "let", "var", "require", "use", "pub", "mod", "self"}
_QUOTED = r"""["']([^"']*)["']"""
# What must stay above the imports, with any comments before it.
_HEAD = re.compile(r"""\A(?:(?:\s|//[^!\n]*\n|/\*(?s:.*?)\*/)*+(?:#!|//!|package |['"]use \w+['"]).*\n)+""")


def bindings(statement: str, path: str) -> dict[str, str]:
    """Return each name that an import binds, with where it comes from."""
    if path.endswith(".py"):
        tree = parse(statement.strip())
        node = tree.body[0] if tree and tree.body else None
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            return {alias.asname or alias.name: f"{module}:{alias.name}" for alias in node.names}
        return {alias.asname or alias.name: alias.name for alias in node.names} if isinstance(node, ast.Import) else {}
    if path.endswith(".go"):
        packages = re.findall(rf"(?:(?!import)\b(\w+) )?{_QUOTED}", statement)
        return {alias or re.sub(r"/v\d+$", "", package).rpartition("/")[2]: package for alias, package in packages}
    origin = "".join(re.findall(_QUOTED, statement) or re.findall(r"\w+::", statement)[:1])
    names = words_in([re.sub(rf"{_QUOTED}|\w+( as |: |::)|#\[.*\]", "", statement)])
    return {name: origin for name in names if name not in _KEYWORDS} or {origin: origin}


def bindings_of(source: Source) -> dict[str, str]:
    imports = (found for found in outline(source) if found.kind == "import")
    return {name: origin for found in imports for name, origin in bindings(found.name, source.path).items()}


def used_names(source: Source) -> set[str]:
    return set(words_in(lines_outside_imports(source)))


def lines_outside_imports(source: Source) -> list[str]:
    inside = {n for found in outline(source) if found.kind == "import" for n in found.lines}
    return [line for n, line in enumerate(source.lines, 1) if n not in inside]


def add_names(statement: str, names: list[str], path: str, draft: Draft) -> None:
    """Add the part of the statement that imports these names, and remove any other import of them."""
    for name in bindings_of(draft.source(path)).keys() & set(names):
        source = draft.source(path)
        old = next(d for d in outline(source) if d.kind == "import" and name in bindings(d.name, path))
        kept = [other for other in bindings(old.name, path) if other != name]
        draft.replace(path, old.lines, _narrowed(text_of(source, old.lines), kept, path))
    source, statement = draft.source(path), _narrowed(statement, names, path)
    imports = [found for found in outline(source) if found.kind == "import"]
    joined = {old.lines: text for old in imports if (text := _joined(text_of(source, old.lines), statement))}
    if len(joined) == 1:  # with more, the project's style is one name to a line
        draft.replace(path, *joined.popitem())
    elif source.is_python:
        draft.texts[path] = edited(source.text, [add_import(source, statement.strip())])
    else:
        at = imports[-1].lines.stop if imports else 1 + "".join(_HEAD.findall(source.text)).count("\n")
        draft.replace(path, range(at, at), statement)


def _joined(old: str, new: str) -> str:
    """Return one statement for two one-line imports from the same module, or nothing if they are not that."""
    for pattern in (r"(from \S+ import )([\w, ]+)(\n)", r"(import \{ ?)([\w, ]*\w)( ?\} from .*\n)"):
        one, other = re.fullmatch(pattern, old), re.fullmatch(pattern, new)
        if one and other and (one[1], one[3]) == (other[1], other[3]):
            return f"{one[1]}{one[2]}, {other[2]}{one[3]}"
    return ""


def _narrowed(statement: str, names: list[str], path: str) -> str:
    """Return the statement with only these names."""
    others = {name: origin for name, origin in bindings(statement, path).items() if name not in names}
    if not names:
        return ""
    for name, origin in others.items():
        if path.endswith(".go"):
            statement = re.sub(rf'.*"{re.escape(origin)}".*\n', "", statement)
        else:
            item = rf"(?<![\w.:/'\"])(?<!from )([\w.]+( as |: |::))*{re.escape(name)}(?![\w.:/'\"])"
            statement = re.sub(rf"{item},\s*|,\s*{item}", "", statement, count=1)
    return statement
