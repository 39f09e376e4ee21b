"""A candidate as whole functions, which is the form in which a running process can take it."""

import ast

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate, Edit, edited
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.sandbox.protocol import Region
from fleet_agent.suite.score import is_import


def regions_of(candidate: Candidate) -> list[Region] | None:
    """Return the regions, or None if an edit is to something that runs at import: a signature, or the module."""
    regions = []
    inside: dict[tuple[Source, str, syntax.Function], list[Edit]] = {}
    for edit in candidate.edits:
        source = candidate.baseline.source(edit.path)
        line = source.line_at(edit.start)
        if source.tree is None or source.encoding.startswith("utf-16"):
            return None
        if edit.start == edit.end == source.offset(line) and is_import(edit.text):
            regions.append(Region(edit.path, line, line - 1, edit.text, source.encoding))
            continue
        found = syntax.function_at(source.tree, line)
        if found is None or not _in_body(source, found[1], edit):
            return None
        inside.setdefault((source, *found), []).append(edit)
    for (source, owner, function), edits in inside.items():
        first, last = syntax.first_line(function), syntax.last_line(function)
        text = source.indented(edited(source.between(first, last), edits, source.offset(first)))
        regions.append(Region(source.path, first, last, text, source.encoding, owner.rpartition(".")[2]))
    return regions


def _in_body(source: Source, function: syntax.Function, edit: Edit) -> bool:
    first = function.body[0]
    start = source.start(first) if first.lineno == function.lineno else source.offset(syntax.first_line(first)) - 1
    return start <= edit.start and edit.end <= source.offset(syntax.last_line(function) + 1)


def regions_to_probe(candidate: Candidate) -> list[Region] | None:
    """Return the regions of a wider edit too: one that also adds definitions, or changes the module's variables."""
    if (regions := regions_of(candidate)) is not None:
        return regions
    regions = []
    for path in candidate.paths:
        old, new = candidate.baseline.source(path), source_of(path, candidate.changes[path])
        if not (old.tree and new.tree) or old.is_newer or new.is_newer or old.encoding.startswith("utf-16"):
            return None
        before, after = (
            {(owner, ast.dump(node)): node for owner, node in syntax.statements(s.tree)} for s in (old, new) if s.tree
        )
        gone = {(owner, _heading(node)): node for (owner, dump), node in before.items() if (owner, dump) not in after}
        for (owner, dump), node in after.items():
            text, was = (
                new.indented(new.between(syntax.first_line(node), syntax.last_line(node))),
                gone.get((owner, _heading(node))),
            )
            if (owner, dump) in before or syntax.is_docstring(node) or (was and isinstance(node, ast.ClassDef)):
                continue
            if was and isinstance(node, syntax.Function):
                lines = syntax.lines_of(was)
                regions.append(Region(path, lines[0], lines[-1], text, old.encoding, owner.rpartition(".")[2]))
            elif not owner and not node.col_offset and not (hasattr(node, "name") and _is_defined(node, old)):
                regions.append(Region(path, 1, 0, text, old.encoding))
            elif not owner or any(key[0] == owner for key in before):  # and so is no member of a new class
                return None
    return regions if any(region.first <= region.last for region in regions) else None


def _heading(node: ast.stmt) -> str:
    """Return what a running process cannot change about a definition: its name, signature and decorators."""
    parts = [getattr(node, "args", None), *getattr(node, "decorator_list", ()), *getattr(node, "bases", ())]
    return getattr(node, "name", "") + "".join(ast.dump(part) for part in parts if part)


def _is_defined(node: ast.stmt, source: Source) -> bool:
    return any(syntax.defined(node) & syntax.defined(other) for other in source.tree.body) if source.tree else False
