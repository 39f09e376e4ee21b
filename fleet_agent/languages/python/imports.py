"""Reading and writing import statements."""

import ast
import importlib
import sys
from collections.abc import Mapping

from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

_COMMON = ("typing", "math", "functools", "itertools", "collections")
# The statement that brings in each standard module, and each name of the few that code most often takes names from.
STANDARD = {
    name: f"from {module} import {name}"
    for module in _COMMON
    for name in dir(importlib.import_module(module))
    if not name.startswith("_") and len(name) > 1
} | {name: f"import {name}" for name in sys.stdlib_module_names - {"this", "antigravity"}}


def add_import(source: Source, statement: str) -> Edit:
    """Return the edit that puts the statement after the docstring, among the leading imports."""
    line = _line_for(source, statement)
    following = source.between(line, line)
    gap = "\n\n" if following.startswith(("def ", "async ", "class ", "@")) else ""
    if not gap and following.strip() and not following.startswith(("import ", "from ")):
        gap = "\n"
    return Edit.inserting(source, source.offset(line), f"{statement}\n{gap}")


def _line_for(source: Source, statement: str) -> int:
    """Return the line for a new import. A plain `import` goes in sorted order, and any other after the last."""
    body = source.module.body
    line = syntax.first_line(body[0]) if body else 1
    for node in body:
        if not (isinstance(node, ast.Import | ast.ImportFrom) or syntax.is_docstring(node)):
            break
        is_future = isinstance(node, ast.ImportFrom) and node.module == "__future__"
        later = isinstance(node, ast.ImportFrom) or (isinstance(node, ast.Import) and source.code(node) > statement)
        if statement.startswith("import ") and later and not is_future:
            return node.lineno
        line = syntax.last_line(node) + 1
    return line


def module_of(path: str, modules: Mapping[str, str]) -> str:
    """Return the shortest dotted name under which the file is imported."""
    return min((name for name, held in modules.items() if held == path), key=len, default="")


def absolute(node: ast.ImportFrom, path: str, modules: Mapping[str, str]) -> str:
    """Return the dotted name of the module that a `from` statement in this file imports from."""
    if not node.level:
        return node.module or ""
    parts = module_of(path, modules).split(".") + (["__init__"] if path.endswith("__init__.py") else [])
    return ".".join([*parts[: -node.level], *filter(None, [node.module])])


def spelled_for(source: Source, module: str, modules: Mapping[str, str]) -> str:
    """Return the module's name as this file would write it: relative, if it has relative imports of its package."""
    own = module_of(source.path, modules)
    package = own if source.path.endswith("__init__.py") else own.rpartition(".")[0]
    relative = any(node.level for node in source.nodes(ast.ImportFrom))
    return module.removeprefix(package) if relative and package and module.startswith(package + ".") else module


def redirect(source: Source, node: ast.ImportFrom, alias: ast.alias, module: str, name: str) -> Edit:
    """Return the edit that imports one of a statement's names from another module, and leaves the rest."""
    moved = f"from {module} import {name}" + (f" as {alias.asname}" if alias.asname else "")
    others = [source.code(other) for other in node.names if other is not alias]
    if others:
        old = "." * node.level + (node.module or "")
        moved = f"from {old} import {', '.join(others)}\n{' ' * node.col_offset}{moved}"
    return Edit.replacing(source, node, moved)


def without(source: Source, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Edit:
    """Return the edit that takes one name out of the statement, or the statement out if that is its only one."""
    names, at = node.names, node.names.index(alias)
    if len(names) == 1:
        return Edit(source.path, source.offset(node.lineno), source.offset(syntax.last_line(node) + 1), "")
    if alias is names[-1]:
        return Edit(source.path, source.end(names[at - 1]), source.end(alias), "")
    return Edit(source.path, source.start(alias), source.start(names[at + 1]), "")
