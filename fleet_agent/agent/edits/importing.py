"""Putting the imports that a reply offers into a file."""

import ast
import re

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.core.candidate import edited
from fleet_agent.core.source import Source, parse
from fleet_agent.languages.python.imports import add_import, without
from fleet_agent.languages.python.syntax import lines_of
from fleet_agent.languages.registry import outline

_KEYWORDS = {"import", "from", "as"}
# What must stay above the imports, with any comments before it.
_HEAD = re.compile(r"""\A(?:(?:\s|//[^!\n]*\n|/\*(?s:.*?)\*/)*+(?:#!|//!|package |['"]use \w+['"]).*\n)+""")


def offer_import(statement: str, path: str, draft: Draft, is_meant: bool = False) -> None:
    """Put it in if the file uses a name that it brings and does not have that yet, or if it `is_meant` in any case."""
    new = parse(statement) if draft.source(path).is_python else None
    if new:
        _drop_rivals(statement, new, path, draft)
    source = draft.source(path)
    if new and source.tree:
        lacking = set(_origins(new)) - {*_origins(source.tree), *(d.name for d in outline(source))}
        lacking |= {name for name in _submodules(new) - _submodules(source.tree) if name in source.text}
    else:
        bound = words_in(found.name for found in outline(source) if not found.owner or found.kind == "import")
        lacking = set(words_in([statement.rpartition(" import ")[2]])) - {*bound, *_KEYWORDS}
    if lacking and (is_meant or {name.partition(".")[0] for name in lacking} & _used(source)):
        _put(statement, path, draft)


def _origins(tree: ast.Module) -> dict[str, tuple[str, str]]:
    """Return each imported name, with the last part of its module and its name there."""
    return {
        alias.asname or alias.name.partition(".")[0]: _origin(node, alias)
        for node in tree.body
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def _origin(node: ast.Import | ast.ImportFrom, alias: ast.alias) -> tuple[str, str]:
    if isinstance(node, ast.Import):
        return "", alias.name if alias.asname else alias.name.partition(".")[0]
    return (node.module or "").rpartition(".")[2], alias.name


def _submodules(tree: ast.Module) -> set[str]:
    return {a.name for node in tree.body if isinstance(node, ast.Import) for a in node.names if "." in a.name}


def _drop_rivals(statement: str, new: ast.Module, path: str, draft: Draft) -> None:
    """Take out each import that gives one of the statement's names another meaning."""
    for name, origin in _origins(new).items():
        source = draft.source(path)
        rivals = [
            (node, alias)
            for node in (source.tree.body if source.tree else ())
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
            if name == (alias.asname or alias.name) and _origin(node, alias) != origin
        ]
        for node, alias in rivals[:1] if name in _used(source) else ():
            if node.names[1:] or statement in source.lines:
                draft.texts[path] = edited(source.text, [without(source, node, alias)])
            else:
                draft.replace(path, lines_of(node), statement)


def _put(statement: str, path: str, draft: Draft) -> None:
    """It takes the place of an import from the same module, unless that has a name which the file may need."""
    source, words = draft.source(path), set(words_in([statement]))
    imports = [old for old in outline(source) if old.kind == "import"]
    same = [old for old in imports if _module(statement) and _module(old.name) == _module(statement)]
    is_for_others = path.endswith("__init__.py")
    needed = set(words_in([source.text])) if is_for_others else _used(source)
    if replaced := [old for old in same if needed.intersection(words_in([old.name])) <= words]:
        draft.replace(path, replaced[0].lines, statement)
    elif same and source.is_python and not re.search(r"[(*]|\bas\b", same[0].name + statement):
        names = dict.fromkeys(words_in(text.partition(" import ")[2] for text in (same[0].name, statement)))
        draft.replace(path, same[0].lines, f"from {_module(statement)} import {', '.join(names)}\n")
    elif source.is_python:
        draft.texts[path] = edited(source.text, [add_import(source, statement.strip())])
    else:
        at = imports[-1].lines.stop if imports else 1 + "".join(_HEAD.findall(source.text)).count("\n")
        draft.replace(path, range(at, at), statement)


def _used(source: Source) -> set[str]:
    inside = {n for found in outline(source) if found.kind == "import" for n in found.lines}
    return set(words_in(line for n, line in enumerate(source.lines, 1) if n not in inside))


def _module(statement: str) -> str:
    found = re.search(r"from\s+(\S+)", statement)
    return found[1] if found else ""
