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
# Operators that are mistaken for each other, with the cost of putting one for another. The first match counts.
_FAMILIES = (
    (1.5, [("<", "<="), (">", ">=")]),
    (2.0, [("and", "or"), ("+", "-"), ("/", "//")]),
    (3.0, [("==", "!="), ("is", "is not"), ("in", "not in"), ("<", ">"), ("<=", ">="), ("&", "|"), ("<<", ">>")]),
    (3.5, [("is", "=="), ("is not", "!="), ("*", "/")]),
    (4.5, [("<", "<=", ">", ">=", "==", "!="), ("+", "-", "*", "/", "//", "%", "**"), ("&", "|", "^")]),
    (6.0, [("==", "in"), ("+", "|")]),
)


def operators(place: TemplateSite) -> Iterator[Repair]:
    for node in place.expressions:
        if isinstance(node, ast.BinOp):
            yield from _between(place, node, node.left, node.right)
            if not isinstance(node.op, ast.Mult | ast.BitAnd | ast.BitOr):
                yield _swapped(place, node, node.left, node.right, 4.5)
            for side in (node.left, node.right):
                yield place.replacing(node, place.code(side), 5.0, "drop an operand")
        elif isinstance(node, ast.Compare):
            for left, right in pairwise([node.left, *node.comparators]):
                yield from _between(place, node, left, right)
        elif isinstance(node, ast.BoolOp):
            for left, right in pairwise(node.values):
                yield from _between(place, node, left, right)
            word = " and " if isinstance(node.op, ast.And) else " or "
            if len(node.values) > 2:
                flipped = re.sub(rf"\b{word.strip()}\b", "or" if word == " and " else "and", place.code(node))
                yield place.replacing(node, flipped, 3.0, "operator")
            for value in node.values:
                others = (other for other in node.values if other is not value)
                rest = [place.atom(v) if isinstance(v, ast.BoolOp | ast.IfExp) else place.code(v) for v in others]
                yield place.replacing(node, word.join(rest), 4.5, "drop a condition")
        elif isinstance(node, ast.UnaryOp):
            yield place.replacing(node, place.code(node.operand), 3.5, "drop an operator")
        elif isinstance(node, ast.IfExp):
            yield _swapped(place, node, node.body, node.orelse, 4.0)
        elif isinstance(node, ast.Call | ast.Tuple):
            parts = node.args if isinstance(node, ast.Call) else node.elts
            for left, right in pairwise(parts[:6]):
                yield _swapped(place, node, left, right, 4.0)
    for statement in place.statements:
        if isinstance(statement, ast.AugAssign):
            yield from _between(place, statement, statement.target, statement.value)
            yield place.replacing(
                statement, f"{place.code(statement.target)} = {place.code(statement.value)}", 4.5, "operator"
            )
        elif isinstance(statement, ast.Assign) and place.code(statement.targets[0]) in place.variables(statement):
            yield place.replacing(statement, place.code(statement).replace("=", "+=", 1), 4.5, "operator")


def constants(place: TemplateSite) -> Iterator[Repair]:
    for node in place.expressions:
        if not isinstance(node, ast.Constant):
            continue
        value = node.value
        options: list[tuple[float, object]] = []
        if isinstance(value, bool):
            options = [(2.5, not value), (6.0, None)]
        elif isinstance(value, int | float):
            options = [(3.0, value + 1), (3.0, value - 1), (4.0, 0), (4.0, 1), (5.0, -1), (5.0, 2), (5.0, -value)]
            options += [(5.5, value * 10), (5.5, value + 2), (5.5, value - 2)]
            options += [(6.0, other) for other in place.clues.literals if not isinstance(other, str)]
        elif value is None:
            options = [(5.5, 0), (5.5, ""), (5.5, []), (5.5, False), (5.5, {})]
        options += [(3.5, new) for old, new in place.clues.differences if type(old) is type(value) and old == value]
        for cost, other in options:
            if other != value or type(other) is not type(value):
                yield place.replacing(node, place.literal(other), cost, "constant")


def offsets(place: TemplateSite) -> Iterator[Repair]:
    """Add or take one where a number is used as an index, a bound or a length."""
    for node in place.expressions:
        parent = place.parents.get(node)
        is_bound = isinstance(parent, ast.Slice) or (
            isinstance(parent, ast.Call) and place.code(parent.func) == "range" and node in parent.args
        )
        is_index = isinstance(parent, ast.Subscript) and node is parent.slice and not isinstance(node, ast.Slice)
        is_number = place.code(node).startswith("len(") or bool(place.types(place.code(node)) & {"int", "float"})
        if isinstance(node, ast.Constant) or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue
        is_result = isinstance(node, ast.BinOp) and isinstance(parent, ast.Return | ast.Assign)
        if is_bound or is_index or is_number or is_result:
            for sign in "+-":
                text = f"{place.code(node)} {sign} 1"
                tight = isinstance(parent, ast.BinOp | ast.UnaryOp | ast.Attribute)
                yield place.replacing(node, f"({text})" if tight else text, 3.5 if is_bound else 5.5, "off by one")


def _between(place: TemplateSite, node: ast.AST, left: ast.AST, right: ast.AST) -> Iterator[Repair]:
    """Yield the node with another operator between these two of its operands."""
    source = place.source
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
        yield place.replacing(node, before + new + after, cost, "operator")


def _swapped(place: TemplateSite, node: ast.AST, left: ast.AST, right: ast.AST, cost: float) -> Repair:
    source = place.source
    edits = [Edit.replacing(source, left, source.code(right)), Edit.replacing(source, right, source.code(left))]
    return place.replacing(node, edited(source.code(node), edits, source.start(node)), cost, "swap")
