"""Update the uses of a function that now returns its result in a different way or shape."""

import ast
import re
from collections.abc import Iterator, Sequence

from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import Use

_PROPERTIES = {"property", "cached_property"}
_TAKES_A_COROUTINE = re.compile(r"gather|task|future|wait|run|shield|append|start_soon")
_ITERATING = {"list", "tuple", "set", "dict", "sorted", "sum", "min", "max", "any", "all", "enumerate", "zip", "join"}


def update_result_uses(old: syntax.Function, new: syntax.Function, uses: Sequence[Use]) -> Iterator[Edit]:
    """Yield edits for a change to or from a property or a coroutine, to a generator, or to a wrapped result."""
    for source, use in uses:
        parents = syntax.parents(source.tree)
        node = parents[use]
        if not (isinstance(node, ast.Call) and node.func is use):
            if _is_property(old) and not _is_property(new) and isinstance(use.ctx, ast.Load):
                yield Edit.inserting(source, source.end(use), "()")
        elif _is_property(new) and not _is_property(old) and not node.args and not node.keywords:
            yield Edit(source.path, source.end(use), source.end(node), "")
        elif type(old) is not type(new):
            yield from _update_await(source, node, isinstance(new, ast.AsyncFunctionDef))
        elif _yields(new) and not _yields(old):
            if not _only_iterates(node, parents[node]):
                yield Edit.replacing(source, node, f"list({source.code(node)})")
        elif isinstance(new, ast.FunctionDef):
            yield from _update_unpacking(source, node, _result(old), _result(new))


def _is_property(function: syntax.Function) -> bool:
    return any(_PROPERTIES & syntax.mentioned(decorator) for decorator in function.decorator_list)


def _yields(function: syntax.Function) -> bool:
    plain = isinstance(function, ast.FunctionDef) and not function.decorator_list
    return plain and any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))


def _only_iterates(call: ast.Call, parent: ast.AST) -> bool:
    if isinstance(parent, ast.Call):
        return syntax.called_name(parent) in _ITERATING
    return getattr(parent, "iter", None) is call or isinstance(parent, ast.YieldFrom | ast.Starred)


def _update_await(source: Source, node: ast.Call, is_coroutine: bool) -> Iterator[Edit]:
    parent = syntax.parents(source.tree)[node]
    if isinstance(parent, ast.Await):
        if not is_coroutine:
            yield Edit.replacing(source, parent, source.code(node))
        return
    scopes = (outer for outer in syntax.ancestors(node, source.tree) if isinstance(outer, syntax.Function | ast.Lambda))
    function = next(scopes, None)
    if is_coroutine and isinstance(function, ast.AsyncFunctionDef) and not is_used_as_coroutine(source, parent):
        yield awaiting(source, node, parent)


def is_used_as_coroutine(source: Source, parent: ast.AST) -> bool:
    """Return whether a call directly inside `parent` is already awaited or scheduled."""
    takes_it = isinstance(parent, ast.Call) and _TAKES_A_COROUTINE.search(source.code(parent.func))
    return bool(takes_it) or isinstance(parent, ast.Await | ast.withitem | ast.AsyncFor | ast.Starred)


def awaiting(source: Source, call: ast.Call, parent: ast.AST) -> Edit:
    text = f"await {source.code(call)}"
    binds_tighter = isinstance(parent, ast.Attribute | ast.Subscript) and parent.value is call
    return Edit.replacing(source, call, f"({text})" if binds_tighter else text)


def _result(function: syntax.Function) -> ast.expr | None:
    last = function.body[-1]
    return last.value if isinstance(last, ast.Return) else None


def _update_unpacking(source: Source, node: ast.Call, old: ast.expr | None, new: ast.expr | None) -> Iterator[Edit]:
    """Yield the edit that takes the old result out of the new one, or unpacks the longer tuple."""
    parent = syntax.parents(source.tree)[node]
    if old is None or new is None or isinstance(parent, ast.Expr):
        return
    target = parent.targets[0] if isinstance(parent, ast.Assign) and len(parent.targets) == 1 else None
    parts = list(map(ast.dump, new.elts)) if isinstance(new, ast.Tuple) else []
    names: dict[str, str] = {}
    if isinstance(old, ast.Tuple) and isinstance(target, ast.Tuple) and len(old.elts) == len(target.elts) < len(parts):
        names = dict(zip(map(ast.dump, old.elts), map(source.code, target.elts), strict=True))
    elif isinstance(target, ast.Name | ast.Attribute):
        names = {ast.dump(old): source.code(target)}
    if target and names and names.keys() <= set(parts):
        unpacked = ", ".join(names.pop(part, "_") for part in parts)
        yield Edit.replacing(source, target, unpacked)
    elif access := _accessor(ast.dump(old), new):
        yield Edit.inserting(source, source.end(node), access)


def _accessor(wanted: str, whole: ast.expr) -> str:
    """Return the subscript or attribute that selects `wanted` from a tuple, a dictionary or a record."""
    parts: dict[str, ast.expr] = {}
    if isinstance(whole, ast.Tuple):
        parts = {f"[{number}]": part for number, part in enumerate(whole.elts)}
    elif isinstance(whole, ast.Dict):
        pairs = zip(whole.keys, whole.values, strict=True)
        parts = {f"[{ast.unparse(key)}]": part for key, part in pairs if isinstance(key, ast.Constant)}
    elif isinstance(whole, ast.Call) and ast.unparse(whole.func)[:1].isupper():
        parts = {f".{keyword.arg}": keyword.value for keyword in whole.keywords if keyword.arg}
    return next((access for access, part in parts.items() if ast.dump(part) == wanted), "")
