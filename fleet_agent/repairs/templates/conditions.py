"""Conditions that single out the failing case, and templates that change an existing condition."""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_MAX = 20
_COMMON_TYPES = ("str", "int", "list", "dict")


@dataclass(frozen=True)
class Condition:
    """A test that held at some moment of a failing run."""

    cost: float
    text: str
    opposite: str
    subject: str
    complaint: str  # for the message of an exception


def conditions(place: TemplateSite, node: ast.AST) -> list[Condition]:
    """Return the cheapest conditions on what is in scope at the node."""
    in_scope = place.variables(node)
    attributes = [
        name for name in place.seen if "." in name and name.partition(".")[0] in in_scope and "__" not in name
    ]
    near = set(re.findall(r"[\w.]+", place.source.between(node.lineno, min(node.end_lineno, node.lineno + 3))))  # type: ignore[attr-defined]
    found = []
    for subject in (*in_scope, *attributes):
        if subject not in ("self", "cls") and not _is_fixed(place, subject, node):
            is_near = any(word == subject or word.startswith(subject + ".") for word in near)
            distance = 0.0 if is_near else 0.5 if subject in place.used or "." not in subject else 1.5
            found += [replace(condition, cost=condition.cost + distance) for condition in _on(place, subject)]
    return sorted(found, key=lambda condition: condition.cost)[:_MAX]


def _is_fixed(place: TemplateSite, name: str, node: ast.AST) -> bool:
    """Return whether all that has happened to a variable by then is that it was given a literal."""
    if place.is_in_loop(node):
        return False
    start = place.source.offset(place.source.line_at(place.source.start(node)))
    earlier = [use for use in place.all_expressions if place.source.end(use) <= start and place.code(use) == name]
    given = place.parents[earlier[0]] if len(earlier) == 1 else None
    function = place.function_of(node)
    is_literal = isinstance(given, ast.Assign) and earlier[0] in given.targets and not syntax.mentioned(given.value)
    return is_literal and not (function and name in syntax.parameters(function))


def _on(place: TemplateSite, name: str) -> Iterator[Condition]:
    kinds, types = place.kinds(name), place.types(name)

    def condition(cost: float, text: str, opposite: str, must: str) -> Condition:
        cost += 0.0 if kinds else 2.0
        return Condition(cost, text.format(name), opposite.format(name), name, f"{name} must {must}")

    if "NoneType" in kinds or not kinds:
        yield condition(0.0, "{} is None", "{} is not None", "not be None")
    if kinds & {"=empty", "=false"} or not kinds:
        yield condition(0.0 if "=empty" in kinds else 1.5, "not {}", "{}", "not be empty")
    if "=zero" in kinds:
        yield condition(0.5, "{} == 0", "{} != 0", "not be zero")
    if "=negative" in kinds or not kinds:
        yield condition(0.0, "{} < 0", "{} >= 0", "not be negative")
    if kinds & {"=negative", "=zero"}:
        yield condition(0.8 if "=zero" in kinds else 1.5, "{} <= 0", "{} > 0", "be positive")
    if types - {"NoneType"}:
        yield condition(3.0, "{} is not None", "{} is None", "be None")
        yield condition(3.0, "{}", "not {}", "be empty")
    for kind in sorted(types & {*place.globals, *dir(builtins)}):
        yield condition(2.5, f"isinstance({{}}, {kind})", f"not isinstance({{}}, {kind})", f"not be a {kind}")
    if any(kind == "TypeError" for kind, _ in place.clues.expected_errors):
        for kind in (kind for kind in _COMMON_TYPES if kind not in types):
            yield condition(2.5, f"not isinstance({{}}, {kind})", f"isinstance({{}}, {kind})", f"be a {kind}")


def changing(place: TemplateSite) -> Iterator[Repair]:
    """Negate, narrow or widen a condition, and tell being None from being false."""
    for node in place.expressions:
        parent, text = place.parents.get(node), place.code(node)
        is_test = getattr(parent, "test", None) is node or node in getattr(parent, "ifs", ())
        is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            falsy = 0.0 if place.kinds(text) & {"=zero", "=empty", "=false"} else 1.5
            falsy += 6.0 * (place.types(text) == {"bool"})  # a flag is never None, so the test would never vary
            if is_negated and parent:
                yield place.replacing(parent, f"{text} is None", 1.5 + falsy, "None, not false")
            elif is_test or (isinstance(parent, ast.BoolOp) and _is_in_test(place, parent)):
                yield place.replacing(node, f"{text} is not None", 1.5 + falsy, "None, not false")
            elif isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.Or) and parent.values[0] is node:
                rest = " or ".join(map(place.code, parent.values[1:]))
                yield place.replacing(parent, f"{rest} if {text} is None else {text}", 2.0 + falsy, "None, not false")
        elif isinstance(node, ast.Compare) and place.code(node.comparators[0]) == "None":
            left = place.atom(node.left)
            truth = f"not {left}" if isinstance(node.ops[0], ast.Is | ast.Eq) else left
            yield place.replacing(node, truth, 3.0, "false, not None")
        if (is_test or isinstance(parent, ast.BoolOp)) and not isinstance(node, ast.UnaryOp | ast.Compare):
            yield place.replacing(node, f"not {place.atom(node)}", 4.0, "negate")
        if is_test or (isinstance(parent, ast.Return) and isinstance(node, ast.Compare | ast.BoolOp)):
            yield from _extended(place, node)


def _extended(place: TemplateSite, node: ast.expr) -> Iterator[Repair]:
    text = place.code(node)
    tight = place.atom(node) if isinstance(node, ast.IfExp) or isinstance(getattr(node, "op", None), ast.Or) else text
    for condition in conditions(place, node):
        if condition.text not in text.split(" and ") and condition.opposite not in text.split(" and "):
            yield place.replacing(node, f"{condition.opposite} and {tight}", 4.0 + condition.cost, "narrow")
            yield place.replacing(node, f"{condition.text} or {text}", 4.2 + condition.cost, "widen")


def _is_in_test(place: TemplateSite, node: ast.AST) -> bool:
    parent = place.parents.get(node)
    return getattr(parent, "test", None) is node or (isinstance(parent, ast.BoolOp) and _is_in_test(place, parent))
