"""Templates that change a condition, and the conditions that distinguish the failing case."""

import ast
import builtins
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_MAX_CONDITIONS = 20
_COMMON_TYPES = ("str", "int", "list", "dict")


@dataclass(frozen=True)
class Condition:
    """A condition that was true at some point in a failing run."""

    cost: float
    text: str
    opposite: str
    subject: str
    error_message: str  # for the message of an exception


def conditions(site: TemplateSite, node: ast.AST) -> list[Condition]:
    """Return the cheapest conditions on what is in scope at the node."""
    in_scope = site.variables(node)
    attributes = [name for name in site.seen if "." in name and name.partition(".")[0] in in_scope and "__" not in name]
    near = set(re.findall(r"[\w.]+", site.source.between(node.lineno, min(node.end_lineno, node.lineno + 3))))  # type: ignore[attr-defined]
    found = []
    for subject in (*in_scope, *attributes):
        if subject not in ("self", "cls") and not _is_constant(site, subject, node):
            is_near = any(word == subject or word.startswith(subject + ".") for word in near)
            distance = 0.5 if subject in site.used or "." not in subject else 1.5
            if is_near:
                distance = 0.0
            found += [replace(condition, cost=condition.cost + distance) for condition in _conditions_on(site, subject)]
    return sorted(found, key=lambda condition: condition.cost)[:_MAX_CONDITIONS]


def _is_constant(site: TemplateSite, name: str, node: ast.AST) -> bool:
    """Return whether the variable has only been assigned a literal before the node."""
    if site.is_in_loop(node):
        return False
    start = site.source.offset(site.source.line_at(site.source.start(node)))
    earlier = [use for use in site.all_expressions if site.source.end(use) <= start and site.code(use) == name]
    given = site.parents[earlier[0]] if len(earlier) == 1 else None
    function = site.function_of(node)
    is_literal = isinstance(given, ast.Assign) and earlier[0] in given.targets and not syntax.mentioned(given.value)
    return is_literal and not (function and name in syntax.parameters(function))


def _conditions_on(site: TemplateSite, name: str) -> Iterator[Condition]:
    kinds, types = site.kinds(name), site.types(name)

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
    for kind in sorted(types & {*site.globals, *dir(builtins)}):
        yield condition(2.5, f"isinstance({{}}, {kind})", f"not isinstance({{}}, {kind})", f"not be a {kind}")
    if any(kind == "TypeError" for kind, _ in site.hints.expected_errors):
        for kind in (kind for kind in _COMMON_TYPES if kind not in types):
            yield condition(2.5, f"not isinstance({{}}, {kind})", f"isinstance({{}}, {kind})", f"be a {kind}")


def change_conditions(site: TemplateSite) -> Iterator[Repair]:
    """Negate, narrow or widen a condition, or switch between `is None` and a truth test."""
    for node in site.expressions:
        parent, text = site.parents.get(node), site.code(node)
        is_test = getattr(parent, "test", None) is node or node in getattr(parent, "ifs", ())
        is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
            falsy = 0.0 if site.kinds(text) & {"=zero", "=empty", "=false"} else 1.5
            falsy += 6.0 * (site.types(text) == {"bool"})  # a flag is never None, so the test would never vary
            if is_negated and parent:
                yield site.replacing(parent, f"{text} is None", 1.5 + falsy, "None, not false")
            elif is_test or (isinstance(parent, ast.BoolOp) and _is_in_test(site, parent)):
                yield site.replacing(node, f"{text} is not None", 1.5 + falsy, "None, not false")
            elif isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.Or) and parent.values[0] is node:
                rest = " or ".join(map(site.code, parent.values[1:]))
                yield site.replacing(parent, f"{rest} if {text} is None else {text}", 2.0 + falsy, "None, not false")
        elif isinstance(node, ast.Compare) and site.code(node.comparators[0]) == "None":
            left = site.atom(node.left)
            truth = f"not {left}" if isinstance(node.ops[0], ast.Is | ast.Eq) else left
            yield site.replacing(node, truth, 3.0, "false, not None")
        if (is_test or isinstance(parent, ast.BoolOp)) and not isinstance(node, ast.UnaryOp | ast.Compare):
            yield site.replacing(node, f"not {site.atom(node)}", 4.0, "negate")
        if is_test or (isinstance(parent, ast.Return) and isinstance(node, ast.Compare | ast.BoolOp)):
            yield from _extended(site, node)


def _extended(site: TemplateSite, node: ast.expr) -> Iterator[Repair]:
    text = site.code(node)
    tight = site.atom(node) if isinstance(node, ast.IfExp) or isinstance(getattr(node, "op", None), ast.Or) else text
    for condition in conditions(site, node):
        if condition.text not in text.split(" and ") and condition.opposite not in text.split(" and "):
            yield site.replacing(node, f"{condition.opposite} and {tight}", 4.0 + condition.cost, "narrow")
            yield site.replacing(node, f"{condition.text} or {text}", 4.2 + condition.cost, "widen")


def _is_in_test(site: TemplateSite, node: ast.AST) -> bool:
    parent = site.parents.get(node)
    return getattr(parent, "test", None) is node or (isinstance(parent, ast.BoolOp) and _is_in_test(site, parent))
