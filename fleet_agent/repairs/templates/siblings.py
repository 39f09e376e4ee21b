"""A template that adds a statement which sibling code already has."""

import ast
import builtins
import math
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.drafts import Draft
from fleet_agent.repairs.templates.guards import inserting
from fleet_agent.repairs.templates.place import Place

_BORROWED, _OTHER_CLASS, _OTHER_PLACE = 6.5, 1.0, 1.5
_MAX_DONORS, _MAX_PLACES, _MAX_LINES = 24, 8, 3


class _Donor(NamedTuple):
    cost: float
    node: ast.stmt
    leads: bool  # it is its function's first statement


def borrowing(place: Place) -> Iterator[Draft]:
    """Insert a check, a call or an assignment of another function's, where all of its names mean something."""
    function = place.outermost
    if function is None:
        return
    statements = [node for node in place.statements if place.function_of(node) is function]
    places = sorted(statements, key=lambda node: place.cost(node.lineno))[:_MAX_PLACES]
    known = {*place.globals, *dir(builtins)}
    in_scope = {statement: {*known, *place.variables(statement)} for statement in (*statements[:1], *places)}
    donors = [donor for donor in _donors(place, function) if any(_read(donor.node) <= n for n in in_scope.values())]
    for donor in donors[:_MAX_DONORS]:
        code = textwrap.dedent(place.source.between(donor.node.lineno, syntax.last_line(donor.node))).rstrip("\n")
        for statement, names in in_scope.items():
            if _read(donor.node) <= names:
                fits = statement is (statements[0] if donor.leads else function.body[-1])
                cost = donor.cost + (0.0 if fits else _OTHER_PLACE) + min(1.0, place.cost(statement.lineno))
                yield inserting(place, statement, code, cost, "as elsewhere")


def _donors(place: Place, function: syntax.Function) -> list[_Donor]:
    """Return the statements that the function lacks, cheapest first. One that many siblings have costs less."""
    own = {ast.dump(node) for node in ast.walk(function) if isinstance(node, ast.stmt)}
    copies: dict[str, list[_Donor]] = {}
    for (owner, name), sibling in place.members.items():
        if not isinstance(sibling, syntax.Function) or sibling is function:
            continue
        for node in _lendable(sibling):
            if ast.dump(node) not in own and (owner == place.owner or "self" not in syntax.mentioned(node)):
                leads = node is syntax.code_of(sibling)[0] and name != "__init__"
                cost = _BORROWED + _OTHER_CLASS * (owner != place.owner) + (name == "__init__") - leads
                copies.setdefault(ast.dump(node), []).append(_Donor(cost, node, leads))
    best = ((min(alike, key=lambda donor: donor.cost), len(alike)) for alike in copies.values())
    return sorted((d._replace(cost=d.cost - math.log(count)) for d, count in best), key=lambda donor: donor.cost)


def _lendable(function: syntax.Function) -> Iterator[ast.stmt]:
    for node in syntax.code_of(function):
        is_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        is_check = isinstance(node, ast.If) and not node.orelse
        targets = (
            node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AugAssign) else []
        )
        updates = any(not isinstance(target, ast.Name) or target.id in _read(node) for target in targets)
        is_short = len(syntax.lines_of(node)) <= _MAX_LINES and node.lineno > function.lineno
        if is_short and (is_call or is_check or updates):
            yield node


def _read(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
