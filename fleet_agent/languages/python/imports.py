"""Reading and writing import statements."""

import ast
import importlib
import re
import sys
from collections.abc import Iterable, Mapping

from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

_COMMON = ("typing", "math", "functools", "itertools", "collections")
# The import statement for each standard module, and for each name in the commonest ones.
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


def any_imports(contents: Iterable[bytes], module: str) -> bool:
    """Return whether any of the files has an absolute import of the module. Nothing is parsed."""
    name = module.encode()
    statement = re.compile(rb"^[ \t]*(from|import) " + re.escape(name) + rb"\b", re.M)
    # The substring test is much faster than the pattern, and rules out most files.
    return any(b" " + name in content and statement.search(content) for content in contents)


def module_of(path: str, modules: Mapping[str, str]) -> str:
    """Return the shortest dotted name under which the file is imported."""
    return min((name for name, held in modules.items() if held == path), key=len, default="")


def absolute_module(node: ast.ImportFrom, path: str, modules: Mapping[str, str]) -> str:
    """Return the absolute name of the module in a `from` import in the file `path`."""
    if not node.level:
        return node.module or ""
    parts = module_of(path, modules).split(".") + (["__init__"] if path.endswith("__init__.py") else [])
    return ".".join([*parts[: -node.level], *filter(None, [node.module])])


def name_in_style_of(source: Source, module: str, modules: Mapping[str, str]) -> str:
    """Return the module's name in this file's style: relative if the file already uses relative imports."""
    own = module_of(source.path, modules)
    package = own if source.path.endswith("__init__.py") else own.rpartition(".")[0]
    relative = any(node.level for node in source.nodes(ast.ImportFrom))
    return module.removeprefix(package) if relative and package and module.startswith(package + ".") else module


def redirect_name(source: Source, node: ast.ImportFrom, alias: ast.alias, module: str, name: str) -> Edit:
    """Return the edit that imports one of the statement's names from another module instead."""
    moved = f"from {module} import {name}" + (f" as {alias.asname}" if alias.asname else "")
    others = [source.code(other) for other in node.names if other is not alias]
    if others:
        old = "." * node.level + (node.module or "")
        moved = f"from {old} import {', '.join(others)}\n{' ' * node.col_offset}{moved}"
    return Edit.replacing(source, node, moved)


def remove_name(source: Source, node: ast.Import | ast.ImportFrom, alias: ast.alias) -> Edit:
    """Return the edit that removes one name from an import, or the whole statement if it is the only name."""
    names, at = node.names, node.names.index(alias)
    if len(names) == 1:
        return Edit(source.path, source.offset(node.lineno), source.offset(syntax.last_line(node) + 1), "")
    if alias is names[-1]:
        return Edit(source.path, source.end(names[at - 1]), source.end(alias), "")
    return Edit(source.path, source.start(alias), source.start(names[at + 1]), "")
