"""Update `except` clauses around calls of a function that now raises a different exception."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import imports, syntax
from fleet_agent.languages.python.references import Use


def update_handlers(
    old: syntax.Function, new: syntax.Function, module_source: Source, uses: Sequence[Use], modules: Mapping[str, str]
) -> Iterator[Edit]:
    """Yield edits that add the new exception to handlers of the old one, which other code may still raise."""
    removed, added = _raised(old) - _raised(new), _raised(new) - _raised(old)
    if len(removed) != 1 or len(added) != 1:
        return
    (before,), (after,) = removed, added
    classes = [node for node in module_source.module.body if isinstance(node, ast.ClassDef) and node.name == after]
    if any(before in syntax.mentioned(base) for node in classes for base in node.bases):
        return
    for source, use in uses:
        for caught in _caught_around(source, use):
            if before in syntax.mentioned(caught) and after not in syntax.mentioned(caught):
                kinds = caught.elts if isinstance(caught, ast.Tuple) else [caught]
                text = f"({', '.join([*map(source.code, kinds), after])})"
                yield Edit.replacing(source, caught, text)
                if after in syntax.defined(module_source.module) - syntax.defined(source.module):
                    module = imports.name_in_style_of(source, imports.module_of(module_source.path, modules), modules)
                    yield imports.add_import(source, f"from {module} import {after}")


def _raised(function: syntax.Function) -> set[str]:
    raised = [node.exc for node in ast.walk(function) if isinstance(node, ast.Raise)]
    return {node.func.id for node in raised if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


def _caught_around(source: Source, node: ast.AST) -> Iterator[ast.expr]:
    """Yield the exception types of each `try` around the node, within its function."""
    for inner, outer in pairwise([node, *syntax.ancestors(node, source.tree)]):
        if isinstance(outer, syntax.Function):
            return
        if isinstance(outer, ast.Try) and inner in outer.body:
            yield from (handler.type for handler in outer.handlers if handler.type)
