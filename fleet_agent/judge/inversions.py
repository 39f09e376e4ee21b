"""A patch that turns a condition round, and whether the tests see that condition come out both ways."""

import ast
from collections.abc import Callable, Iterator

from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

_LESS, _MORE = (ast.Lt, ast.LtE), (ast.Gt, ast.GtE)
_OPPOSITES = [((ast.Eq,), (ast.NotEq,)), ((ast.Is,), (ast.IsNot,)), ((ast.In,), (ast.NotIn,)), (_LESS, _MORE)]


def one_sided_inversion(candidate: Candidate, passes: Callable[[Changes], bool]) -> str:
    """Return a turned condition in whose place a plain True or False passes the tests as well, if there is one."""
    for path in candidate.paths:
        old, new = candidate.baseline.source(path), source_of(path, candidate.changes[path])
        for before, after in changed_parts(old, new):
            if _is_inversion(before, after):
                for constant in ("True", "False"):
                    text = new.text[: new.start(after)] + constant + new.text[new.end(after) :]
                    if passes({**candidate.changes, path: new.encode(text)}):
                        return " ".join(new.code(after).split())[:80]
    return ""


def changed_parts(old: Source, new: Source) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield the smallest parts that differ, within the functions and variables that both files have."""

    def definitions(source: Source) -> dict[object, ast.stmt]:
        statements = syntax.statements(source.tree) if source.tree else ()
        named = ((owner, node) for owner, node in statements if not isinstance(node, ast.ClassDef))
        return {(owner, *sorted(syntax.defined(node))): node for owner, node in named}

    before = definitions(old)
    for key, node in definitions(new).items():
        if key in before and old.code(before[key]) != new.code(node):
            yield from _differing(before[key], node)


def _differing(old: ast.AST, new: ast.AST) -> Iterator[tuple[ast.AST, ast.AST]]:
    pairs = list(zip(ast.iter_child_nodes(old), ast.iter_child_nodes(new), strict=False))
    if _own(old) != _own(new) or (isinstance(old, ast.Compare) and _is_inversion(old, new)):
        yield old, new
    else:
        for one, other in pairs:
            yield from _differing(one, other)


def _own(node: ast.AST) -> object:
    """Return what a node is, apart from the nodes under it."""

    def shape(value: object) -> object:
        if isinstance(value, list):
            return list(map(shape, value))
        has_place = isinstance(value, ast.AST) and (hasattr(value, "lineno") or bool(value._fields))
        return None if has_place else type(value) if isinstance(value, ast.AST) else repr(value)

    return type(node), [shape(value) for _, value in ast.iter_fields(node)]


def _is_inversion(old: ast.AST, new: ast.AST) -> bool:
    for one, other in ((old, new), (new, old)):
        if isinstance(one, ast.UnaryOp) and isinstance(one.op, ast.Not) and ast.dump(one.operand) == ast.dump(other):
            return True
    if not (isinstance(old, ast.Compare) and isinstance(new, ast.Compare)):
        return False
    was, now = old.ops[0], new.ops[0]
    is_swapped = ast.dump(old.left) == ast.dump(new.comparators[0]) != ast.dump(new.left) and isinstance(
        was, _LESS + _MORE
    )
    return is_swapped or any(
        isinstance(was, a) and isinstance(now, b) for pair in _OPPOSITES for a, b in (pair, pair[::-1])
    )
