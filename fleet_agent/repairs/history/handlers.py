"""Rewriting the handlers around a function that now raises another exception."""

import ast
from collections.abc import Iterator, Mapping, Sequence

from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import imports, syntax
from fleet_agent.languages.python.references import Use


def update_handlers(
    old: syntax.Function, new: syntax.Function, home: Source, uses: Sequence[Use], modules: Mapping[str, str]
) -> Iterator[Edit]:
    """Yield edits by which callers that catch the old one catch the new one too, since other code may raise the old."""
    gone, came = _raised(old) - _raised(new), _raised(new) - _raised(old)
    if len(gone) != 1 or len(came) != 1:
        return
    (before,), (after,) = gone, came
    classes = [node for node in home.module.body if isinstance(node, ast.ClassDef) and node.name == after]
    if any(before in syntax.mentioned(base) for node in classes for base in node.bases):
        return
    for source, use in uses:
        for caught in _caught_around(source, use):
            if before in syntax.mentioned(caught) and after not in syntax.mentioned(caught):
                kinds = caught.elts if isinstance(caught, ast.Tuple) else [caught]
                text = f"({', '.join([*map(source.code, kinds), after])})"
                yield Edit.replacing(source, caught, text)
                if after in syntax.defined(home.module) - syntax.defined(source.module):
                    module = imports.name_in_style_of(source, imports.module_of(home.path, modules), modules)
                    yield imports.add_import(source, f"from {module} import {after}")


def _raised(function: syntax.Function) -> set[str]:
    raised = [node.exc for node in ast.walk(function) if isinstance(node, ast.Raise)]
    return {node.func.id for node in raised if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


def _caught_around(source: Source, node: ast.AST) -> Iterator[ast.expr]:
    parents = syntax.parents(source.tree)
    while node in parents and not isinstance(node, syntax.Function):
        inner, node = node, parents[node]
        if isinstance(node, ast.Try) and inner in node.body:
            yield from (handler.type for handler in node.handlers if handler.type)
