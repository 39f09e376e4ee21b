"""Templates that change an operator, a constant or the order of two things."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from fleet_agent.core.candidate import Edit, edited
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_OPERATOR = re.compile(r"is\s+not|not\s+in|[a-z]+|[-+*/%&|^<>=!]+")
_AUGMENTED = re.compile(r"[-+*/%&|^<>]+(?==)")  # the `+` of `+=`
# Operators that are often confused, with the cost of swapping them. The first match counts.
_FAMILIES = (
    (1.5, [("<", "<="), (">", ">=")]),
    (2.0, [("and", "or"), ("+", "-"), ("/", "//")]),
    (3.0, [("==", "!="), ("is", "is not"), ("in", "not in"), ("<", ">"), ("<=", ">="), ("&", "|"), ("<<", ">>")]),
    (3.5, [("is", "=="), ("is not", "!="), ("*", "/")]),
    (4.5, [("<", "<=", ">", ">=", "==", "!="), ("+", "-", "*", "/", "//", "%", "**"), ("&", "|", "^")]),
    (6.0, [("==", "in"), ("+", "|")]),
)


def operators(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if isinstance(node, ast.BinOp):
            yield from _replace_operator(site, node, node.left, node.right)
            if not isinstance(node.op, ast.Mult | ast.BitAnd | ast.BitOr):
                yield _swapped(site, node, node.left, node.right, 4.5)
            for side in (node.left, node.right):
                yield site.replacing(node, site.code(side), 5.0, "drop an operand")
        elif isinstance(node, ast.Compare):
            for left, right in pairwise([node.left, *node.comparators]):
                yield from _replace_operator(site, node, left, right)
        elif isinstance(node, ast.BoolOp):
            for left, right in pairwise(node.values):
                yield from _replace_operator(site, node, left, right)
            word = " and " if isinstance(node.op, ast.And) else " or "
            if len(node.values) > 2:
                flipped = re.sub(rf"\b{word.strip()}\b", "or" if word == " and " else "and", site.code(node))
                yield site.replacing(node, flipped, 3.0, "operator")
            for value in node.values:
                others = (other for other in node.values if other is not value)
                rest = [site.atom(v) if isinstance(v, ast.BoolOp | ast.IfExp) else site.code(v) for v in others]
                yield site.replacing(node, word.join(rest), 4.5, "drop a condition")
        elif isinstance(node, ast.UnaryOp):
            yield site.replacing(node, site.code(node.operand), 3.5, "drop an operator")
        elif isinstance(node, ast.IfExp):
            yield _swapped(site, node, node.body, node.orelse, 4.0)
        elif isinstance(node, ast.Call | ast.Tuple):
            parts = node.args if isinstance(node, ast.Call) else node.elts
            for left, right in pairwise(parts[:6]):
                yield _swapped(site, node, left, right, 4.0)
    for statement in site.statements:
        if isinstance(statement, ast.AugAssign):
            yield from _replace_operator(site, statement, statement.target, statement.value)
            yield site.replacing(
                statement, f"{site.code(statement.target)} = {site.code(statement.value)}", 4.5, "operator"
            )
        elif isinstance(statement, ast.Assign) and site.code(statement.targets[0]) in site.variables(statement):
            yield site.replacing(statement, site.code(statement).replace("=", "+=", 1), 4.5, "operator")


def constants(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if not isinstance(node, ast.Constant):
            continue
        value = node.value
        options: list[tuple[float, object]] = []
        if isinstance(value, bool):
            options = [(2.5, not value), (6.0, None)]
        elif isinstance(value, int | float):
            options = [(3.0, value + 1), (3.0, value - 1), (4.0, 0), (4.0, 1), (5.0, -1), (5.0, 2), (5.0, -value)]
            options += [(5.5, value * 10), (5.5, value + 2), (5.5, value - 2)]
            options += [(6.0, other) for other in site.hints.literals if not isinstance(other, str)]
        elif value is None:
            options = [(5.5, 0), (5.5, ""), (5.5, []), (5.5, False), (5.5, {})]
        options += [(3.5, new) for old, new in site.hints.differences if type(old) is type(value) and old == value]
        for cost, other in options:
            if other != value or type(other) is not type(value):
                yield site.replacing(node, site.literal(other), cost, "constant")


def offsets(site: TemplateSite) -> Iterator[Repair]:
    """Add or subtract one where a number is used as an index, a bound or a length."""
    for node in site.expressions:
        parent = site.parents.get(node)
        is_bound = isinstance(parent, ast.Slice) or (
            isinstance(parent, ast.Call) and site.code(parent.func) == "range" and node in parent.args
        )
        is_index = isinstance(parent, ast.Subscript) and node is parent.slice and not isinstance(node, ast.Slice)
        is_number = site.code(node).startswith("len(") or bool(site.types(site.code(node)) & {"int", "float"})
        if isinstance(node, ast.Constant) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue
        is_result = isinstance(node, ast.BinOp) and isinstance(parent, ast.Return | ast.Assign)
        if is_bound or is_index or is_number or is_result:
            for sign in "+-":
                text = f"{site.code(node)} {sign} 1"
                tight = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute)
                yield site.replacing(node, f"({text})" if tight else text, 3.5 if is_bound else 5.5, "off by one")


def _replace_operator(site: TemplateSite, node: ast.AST, left: ast.AST, right: ast.AST) -> Iterator[Repair]:
    """Yield the node with another operator between these two of its operands."""
    source = site.source
    start = source.end(left)
    gap = re.sub("#.*", lambda comment: " " * len(comment[0]), source.text[start : source.start(right)])
    found = (_AUGMENTED if isinstance(node, ast.AugAssign) else _OPERATOR).search(gap)
    if not found:
        return
    old = " ".join(found[0].split())
    before = source.text[source.start(node) : start + found.start()]
    after = source.text[start + found.end() : source.end(node)]
    costs: dict[str, float] = {}
    for cost, families in _FAMILIES:
        for new in (new for family in families if old in family for new in family if new != old):
            costs.setdefault(new, cost)
    for new, cost in costs.items():
        yield site.replacing(node, before + new + after, cost, "operator")


def _swapped(site: TemplateSite, node: ast.AST, left: ast.AST, right: ast.AST, cost: float) -> Repair:
    source = site.source
    edits = [Edit.replacing(source, left, source.code(right)), Edit.replacing(source, right, source.code(left))]
    return site.replacing(node, edited(source.code(node), edits, source.start(node)), cost, "swap")
