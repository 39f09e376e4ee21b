"""Templates that put one name, attribute or expression in scope for another."""

import ast
import builtins
import math
from collections.abc import Iterator
from difflib import SequenceMatcher

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_MAX = 24  # replacements for one name
# Functions and methods that are mistaken for each other.
_FAMILIES = """
min max, any all, int float round, str repr, list tuple set sorted, sorted reversed, floor ceil, sum len,
strip lstrip rstrip, lower upper casefold, startswith endswith, split rsplit splitlines, find rfind index,
partition rpartition, append extend add, keys values items, match search fullmatch, copy deepcopy, get pop setdefault,
remove discard, ljust rjust center, pop popleft, encode decode, isdigit isdecimal isalnum isalpha,
isinstance issubclass, now utcnow, lstrip removeprefix, rstrip removesuffix, bisect_left bisect_right,
heappush heappushpop, union intersection difference
"""
_SIBLINGS = [set(family.split()) for family in _FAMILIES.split(",")]


def variables(place: TemplateSite) -> Iterator[Repair]:
    for node in place.expressions:
        if not isinstance(node, ast.Name):
            continue
        old, in_scope = node.id, place.variables(node)
        functions = (outer for outer in place.ancestors(node) if isinstance(outer, syntax.Function))
        is_local = any(old in place.assignments(outer) or old in syntax.parameters(outer) for outer in functions)
        if isinstance(node.ctx, ast.Store):
            yield from (place.replacing(node, new, 6.5, "variable") for new in in_scope[:_MAX] if new != old)
        elif is_local or old in in_scope or old not in {*place.globals, *dir(builtins)}:
            yield from _for_variable(place, node, in_scope)
        else:
            yield from _for_global(place, node, in_scope)


def attributes(place: TemplateSite) -> Iterator[Repair]:
    for node in place.expressions:
        if not isinstance(node, ast.Attribute):
            continue
        holder, old, is_called = place.code(node.value), node.attr, place.is_called(node)
        options = {new: 3.0 for family in _SIBLINGS if old in family for new in sorted(family)}
        others = _members_of(place, holder, is_called)
        for new in others:
            same = place.types(f"{holder}.{old}") & place.types(f"{holder}.{new}")
            cost = 4.5 + 0.6 * math.log(len(others)) - 3.0 * _likeness(old, new) - bool(same)
            cost -= 0.7 * (f"{holder}.{new}" in place.used) + place.familiarity(node, f"{holder}.{new}")
            options.setdefault(new, cost)
        for new, cost in sorted(options.items(), key=lambda option: option[1])[:_MAX]:
            if new != old:
                yield place.replacing(node, f"{place.atom(node.value)}.{new}", cost, "attribute")
        if isinstance(node.ctx, ast.Load) and not is_called:
            yield place.replacing(node, f"{place.code(node)}()", 6.0, "call it")
            yield place.replacing(node, holder, 6.0, "drop an attribute")
            for new in place.variables(node)[:_MAX]:
                yield place.replacing(node, new, 7.0 - 4.0 * _likeness(old, new), "variable")


def expressions(place: TemplateSite) -> Iterator[Repair]:
    """Put another of the function's calls, attributes or subscripts in place of an argument or an operand."""
    kinds = (ast.Attribute, ast.Subscript, ast.Call)
    pool = [
        n for n in place.all_expressions if isinstance(n, kinds) and _is_value(place, n) and len(place.code(n)) < 40
    ]
    for node in place.expressions:
        if isinstance(node, (ast.Name, *kinds)) and _is_value(place, node):
            near = sorted(pool, key=lambda other: abs(other.lineno - node.lineno))
            known = {*place.variables(node), *place.globals, "len"}
            usable = [n for n in near if {part.id for part in ast.walk(n) if isinstance(part, ast.Name)} <= known]
            for rank, text in enumerate(list(dict.fromkeys(map(place.code, usable)))[:8]):
                if text != place.code(node):
                    yield place.replacing(node, text, 8.0 + 0.15 * rank, "expression")


def _for_variable(place: TemplateSite, node: ast.Name, in_scope: list[str]) -> Iterator[Repair]:
    old = node.id
    unset = old not in in_scope or old in place.clues.unset  # and so surely wrong
    shared = [f"self.{old}"] if f"self.{old}" in place.seen else []
    named = [name for name in place.used if name in place.globals and name.isupper()]
    lines = {
        name: line
        for function in place.ancestors(node)
        if isinstance(function, syntax.Function)
        for name, line in place.assignments(function).items()
    }
    options = {}
    for new in (*in_scope, *shared, *named):
        cost = 4.0 + 0.5 * math.log(1 + len(in_scope)) - 2.0 * _likeness(old, new) - 2.5 * (new in place.unread)
        cost -= 0.7 * bool(place.types(old) & place.types(new)) + 0.7 * (0 < node.lineno - lines.get(new, -9) <= 3)
        cost -= place.familiarity(node, new)
        options[new] = cost - 2.0 * unset + 1.5 * (old in ("self", "cls")) + 1.0 * (new in ("self", "cls"))
    for new, cost in sorted(options.items(), key=lambda option: option[1])[: 2 * _MAX]:
        if new != old:
            yield place.replacing(node, new, cost, "variable")


def _for_global(place: TemplateSite, node: ast.Name, in_scope: list[str]) -> Iterator[Repair]:
    old = node.id
    for new in sorted({new for family in _SIBLINGS if old in family for new in family} - {old}):
        if hasattr(builtins, new) or new in place.globals:
            yield place.replacing(node, new, 3.0, "function")
    if old in place.globals:
        alike = [new for new in sorted(place.globals) if new != old and _shape(new) == _shape(old)]
        for new in sorted(alike, key=lambda new: -_likeness(old, new))[: _MAX // 2]:
            yield place.replacing(node, new, 7.0 - 4.0 * _likeness(old, new), "name")
        for new in in_scope[:_MAX]:
            yield place.replacing(node, new, 7.0 - 3.0 * (new in place.unread), "variable")


def _members_of(place: TemplateSite, holder: str, callable_ones: bool) -> list[str]:
    """Return the attributes that the object was seen to have, that its class defines, or that the file uses on it."""
    seen = () if callable_ones else place.seen
    found = [name.removeprefix(f"{holder}.") for name in seen if name.startswith(f"{holder}.")]
    owners = {place.owner} if holder in ("self", "cls") else place.types(holder)
    found += [
        name
        for (owner, name), node in place.members.items()
        if owner and owner in owners and isinstance(node, syntax.Function) == callable_ones
    ]
    if callable_ones:
        uses = [call.func for call in place.module_calls]
    else:
        uses = [node for node in place.all_expressions if not place.is_called(node)]
    found += [node.attr for node in uses if isinstance(node, ast.Attribute) and ast.unparse(node.value) == holder]
    return [name for name in dict.fromkeys(found) if not name.endswith("__")]


def _is_value(place: TemplateSite, node: ast.expr) -> bool:
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    return is_read and not place.is_called(node) and not isinstance(place.parents.get(node), ast.Attribute | ast.Expr)


def _shape(name: str) -> tuple[bool, bool]:
    """Return whether it is named like a constant, and whether like a class."""
    return name.isupper(), name.lstrip("_")[:1].isupper()


def _likeness(one: str, other: str) -> float:
    """Return how alike two names are, beyond what any two have in common."""
    return max(0.0, SequenceMatcher(None, one, other.rpartition(".")[2]).ratio() - 0.3) / 0.7
