"""Find the uses of a definition across the project, and update them after a rename or a move."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import imports, syntax
from fleet_agent.languages.usages import files_with

Use = tuple[Source, ast.Name | ast.Attribute]
_BUILT_IN = {name for kind in (str, bytes, list, dict, set, int, type) for name in dir(kind)}


@dataclass(frozen=True)
class Move:
    """A rename or a move of a definition. `owner` is the class of a method or an attribute."""

    module: str
    name: str
    new_module: str
    new_name: str
    owner: str = ""


def files_mentioning(baseline: Baseline, word: str) -> Iterator[Source]:
    """Yield the valid Python files that contain the word, except generated ones."""
    paths = files_with(baseline, [word], (path for path in baseline.files if path.endswith(".py")))[word]
    return (source for source in map(baseline.source, paths) if source.tree)


def follow_move(baseline: Baseline, move: Move, modules: Mapping[str, str]) -> list[Edit]:
    """Return the edits that update every use of a moved or renamed definition, including in tests."""
    sources = list(files_mentioning(baseline, move.name))
    if move.owner:
        return list(_update_member_uses(sources, move))
    exporters = {move.module}  # the modules that it can be imported from
    for source in sources * 2:  # two passes, to follow a re-export of a re-export
        if any(_imported_as(source, exporters, move.name, modules)):
            exporters.add(imports.module_of(source.path, modules))
    return [edit for source in sources for edit in _update_uses(source, move, exporters, modules)]


def uses_of(baseline: Baseline, module: str, owner: str, name: str, modules: Mapping[str, str]) -> list[Use]:
    """Return the expressions that certainly refer to the definition: those that a rename would change."""
    ends = {(edit.path, edit.end) for edit in follow_move(baseline, Move(module, name, module, "_", owner), modules)}
    return [
        (source, node)
        for source in map(baseline.source, sorted({path for path, _ in ends}))
        for node in ast.walk(source.module)
        if isinstance(node, ast.Name | ast.Attribute) and (source.path, source.end(node)) in ends
    ]


def follow_module_move(baseline: Baseline, old: str, new: str, modules: Mapping[str, str]) -> list[Edit]:
    """Return the edits that update every import of a renamed module."""
    sources = files_mentioning(baseline, old.rpartition(".")[2])
    edits = (edit for source in sources for edit in _update_module_uses(source, old, new, modules))
    return [edit for edit in edits if baseline.source(edit.path).text[edit.start : edit.end] != edit.text]


def _update_module_uses(source: Source, old: str, new: str, modules: Mapping[str, str]) -> Iterator[Edit]:
    (old_package, _, old_last), (new_package, _, new_last) = old.rpartition("."), new.rpartition(".")
    renamed = {}  # the names that the imports bind
    for alias in (alias for node in source.nodes(ast.Import) for alias in node.names if alias.name == old):
        yield rename_edit(source, alias, old, new)
        if not alias.asname:
            renamed[old] = new
    for node in source.nodes(ast.ImportFrom):
        origin = imports.absolute_module(node, source.path, modules)
        if origin == old and (written := re.match(r"from\s+([\w.]+)", source.code(node))):
            start, end = (source.start(node) + offset for offset in written.span(1))
            yield Edit(source.path, start, end, imports.name_in_style_of(source, new, modules))
        elif origin == old_package and new_package:
            for alias in (alias for alias in node.names if alias.name == old_last):
                if new_package == old_package:
                    yield rename_edit(source, alias, old_last, new_last)
                else:
                    yield imports.redirect_name(source, node, alias, new_package, new_last)
                if not alias.asname:
                    renamed[old_last] = new_last
    for use in (*source.nodes(ast.Name), *source.nodes(ast.Attribute)):
        if source.code(use) in renamed:
            yield Edit.replacing(source, use, renamed[source.code(use)])


def rename_edit(source: Source, node: ast.AST, old: str, new: str) -> Edit:
    """Return the edit that renames a name, an attribute, a keyword, an alias or a definition."""
    if isinstance(node, ast.Attribute):
        start = source.end(node) - len(old)
    else:
        found = re.search(rf"\b{re.escape(old)}\b", source.code(node))
        start = source.start(node) + (found.start() if found else 0)
    return Edit(source.path, start, start + len(old), new)


def global_uses(source: Source, name: str) -> list[ast.Name]:
    """Return the reads of a module-level name, except where a local variable shadows it."""
    shadowed = set()
    for node in ast.walk(source.module):
        if isinstance(node, syntax.Function) and name in {*syntax.parameters(node), *syntax.variables(node)}:
            shadowed |= {inner for part in node.body for inner in ast.walk(part)}
    reads = (node for node in source.nodes(ast.Name) if node.id == name and isinstance(node.ctx, ast.Load))
    return [node for node in reads if node not in shadowed]


def _update_uses(source: Source, move: Move, exporters: set[str], modules: Mapping[str, str]) -> Iterator[Edit]:
    old, new, own = move.name, move.new_name, imports.module_of(source.path, modules)
    is_bound = own in (move.module, move.new_module)
    target = imports.name_in_style_of(source, move.new_module, modules)
    for node, alias in _imported_as(source, exporters, old, modules):
        is_bound |= alias.asname in (None, old)
        if alias.name == "*":
            continue
        if move.module != move.new_module and imports.absolute_module(node, source.path, modules) == move.module:
            yield imports.redirect_name(source, node, alias, target, new)
        elif old != new:
            text = f"{new} as {new}" if alias.asname == old else source.code(alias).replace(old, new, 1)
            yield Edit.replacing(source, alias, text)
    uses = global_uses(source, old) if is_bound else []
    if uses and own == move.module != move.new_module:
        yield imports.add_import(source, f"from {target} import {new}")
    if old != new:
        yield from (rename_edit(source, node, old, new) for node in uses)
        yield from (rename_edit(source, node, old, new) for node in _entries_in_all(source, old) if is_bound)
    aliases = _module_aliases(source, modules)
    needs_import = False
    for found in source.nodes(ast.Attribute):
        if found.attr == old and aliases.get(source.code(found.value)) in exporters:
            if aliases[source.code(found.value)] == move.module != move.new_module:
                needs_import |= move.new_module not in aliases
                yield Edit.replacing(source, found, f"{move.new_module}.{new}")
            elif old != new:
                yield rename_edit(source, found, old, new)
    dotted = {f"{module}.{old}" for module in exporters}  # as `mock.patch` takes it
    for string in source.nodes(ast.Constant):
        if string.value in dotted and old != new:
            end = source.end(string) - 1
            yield Edit(source.path, end - len(old), end, new)
    if needs_import:
        yield imports.add_import(source, f"import {move.new_module}")


def _update_member_uses(sources: list[Source], move: Move) -> Iterator[Edit]:
    """Yield the edits that rename a member. If other classes have that name too, only on known instances."""
    others = [
        owner for source in sources for owner, name in members(source) if name == move.name and owner != move.owner
    ]
    is_ambiguous = bool(others) or move.name in _BUILT_IN
    for source in sources:
        for node in source.nodes(ast.Attribute):
            if node.attr == move.name and (not is_ambiguous or _is_instance(source, node.value, move.owner)):
                yield rename_edit(source, node, move.name, move.new_name)


def _is_instance(source: Source, value: ast.expr, owner: str) -> bool:
    """Return whether `value` is known to be an `owner`: its `self`, a constructor call or a typed variable."""

    def is_owner(node: ast.expr | None) -> bool:
        return node is not None and owner.rpartition(".")[2] == ast.unparse(node).strip("'").rpartition(".")[2]

    text, found = source.code(value), syntax.function_at(source.module, value.lineno)
    if text in ("self", "cls"):
        return found is not None and found[0] == owner
    if isinstance(value, ast.Call):
        return is_owner(value.func)
    scope = ast.walk(found[1]) if found and isinstance(value, ast.Name) else ast.walk(source.module)
    evidence = []
    for node in scope:
        if isinstance(node, ast.arg) and node.arg == text:
            evidence.append(is_owner(node.annotation))
        elif isinstance(node, ast.Assign) and text in map(source.code, node.targets):
            evidence.append(isinstance(node.value, ast.Call) and is_owner(node.value.func))
    return bool(evidence) and all(evidence)


def members(source: Source) -> dict[tuple[str, str], ast.stmt]:
    """Return the file's definitions by (class, name): module-level names, class members and `self` attributes."""
    found: dict[tuple[str, str], ast.stmt] = {}
    for owner, node in syntax.statements(source.module):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            found |= {(owner, name): node for name in sorted(syntax.defined(node))}
        if owner and isinstance(node, syntax.Function):
            for name, assignment in _self_assignments(source, node):
                found.setdefault((owner, name), assignment)
    return found


def _self_assignments(source: Source, method: syntax.Function) -> Iterator[tuple[str, ast.stmt]]:
    for node in ast.walk(method):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                if isinstance(target, ast.Attribute) and source.code(target.value) == "self":
                    yield target.attr, node


def _imported_as(
    source: Source, exporters: set[str], name: str, modules: Mapping[str, str]
) -> Iterator[tuple[ast.ImportFrom, ast.alias]]:
    for node in source.nodes(ast.ImportFrom):
        if imports.absolute_module(node, source.path, modules) in exporters:
            yield from ((node, alias) for alias in node.names if alias.name in (name, "*"))


def _module_aliases(source: Source, modules: Mapping[str, str]) -> dict[str, str]:
    """Return the absolute name of each imported module, by its local name."""
    aliases: dict[str, str] = {}
    for node in ast.walk(source.module):
        if isinstance(node, ast.Import):
            aliases |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = imports.absolute_module(node, source.path, modules)
            aliases |= {alias.asname or alias.name: f"{package}.{alias.name}" for alias in node.names}
    return aliases


def _entries_in_all(source: Source, name: str) -> Iterator[ast.Constant]:
    for node in source.module.body:
        if "__all__" in syntax.defined(node):
            yield from (part for part in ast.walk(node) if isinstance(part, ast.Constant) and part.value == name)
