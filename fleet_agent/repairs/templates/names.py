"""Templates that replace a name, an attribute or an expression with another one that is in scope."""

import ast
import builtins
import math
from collections.abc import Iterator
from difflib import SequenceMatcher

from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_MAX_REPLACEMENTS = 24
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


def variables(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if not isinstance(node, ast.Name):
            continue
        old, in_scope = node.id, site.variables(node)
        functions = (outer for outer in site.ancestors(node) if isinstance(outer, syntax.Function))
        is_local = any(old in site.assignments(outer) or old in syntax.parameters(outer) for outer in functions)
        if isinstance(node.ctx, ast.Store):
            others = [new for new in in_scope[:_MAX_REPLACEMENTS] if new != old]
            yield from (site.replacing(node, new, 6.5, "variable") for new in others)
        elif is_local or old in in_scope or old not in {*site.globals, *dir(builtins)}:
            yield from _for_variable(site, node, in_scope)
        else:
            yield from _for_global(site, node, in_scope)


def attributes(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if not isinstance(node, ast.Attribute):
            continue
        receiver, old, is_called = site.code(node.value), node.attr, site.is_called(node)
        options = {new: 3.0 for family in _SIBLINGS if old in family for new in sorted(family)}
        others = _members_of(site, receiver, is_called)
        for new in others:
            same = site.types(f"{receiver}.{old}") & site.types(f"{receiver}.{new}")
            cost = 4.5 + 0.6 * math.log(len(others)) - 3.0 * _similarity(old, new) - bool(same)
            cost -= 0.7 * (f"{receiver}.{new}" in site.used) + site.familiarity(node, f"{receiver}.{new}")
            options.setdefault(new, cost)
        for new, cost in sorted(options.items(), key=lambda option: option[1])[:_MAX_REPLACEMENTS]:
            if new != old:
                yield site.replacing(node, f"{site.atom(node.value)}.{new}", cost, "attribute")
        if isinstance(node.ctx, ast.Load) and not is_called:
            yield site.replacing(node, f"{site.code(node)}()", 6.0, "call it")
            yield site.replacing(node, receiver, 6.0, "drop an attribute")
            for new in site.variables(node)[:_MAX_REPLACEMENTS]:
                yield site.replacing(node, new, 7.0 - 4.0 * _similarity(old, new), "variable")


def expressions(site: TemplateSite) -> Iterator[Repair]:
    """Replace an argument or an operand with another call, attribute or subscript from the function."""
    kinds = (ast.Attribute, ast.Subscript, ast.Call)
    pool = [n for n in site.all_expressions if isinstance(n, kinds) and _is_value(site, n) and len(site.code(n)) < 40]
    for node in site.expressions:
        if isinstance(node, (ast.Name, *kinds)) and _is_value(site, node):
            near = sorted(pool, key=lambda other: abs(other.lineno - node.lineno))
            known = {*site.variables(node), *site.globals, "len"}
            usable = [n for n in near if {part.id for part in ast.walk(n) if isinstance(part, ast.Name)} <= known]
            for rank, text in enumerate(list(dict.fromkeys(map(site.code, usable)))[:8]):
                if text != site.code(node):
                    yield site.replacing(node, text, 8.0 + 0.15 * rank, "expression")


def _for_variable(site: TemplateSite, node: ast.Name, in_scope: list[str]) -> Iterator[Repair]:
    old = node.id
    unset = old not in in_scope or old in site.hints.unset  # and so surely wrong
    shared = [f"self.{old}"] if f"self.{old}" in site.seen else []
    named = [name for name in site.used if name in site.globals and name.isupper()]
    lines = {
        name: line
        for function in site.ancestors(node)
        if isinstance(function, syntax.Function)
        for name, line in site.assignments(function).items()
    }
    options = {}
    for new in (*in_scope, *shared, *named):
        cost = 4.0 + 0.5 * math.log(1 + len(in_scope)) - 2.0 * _similarity(old, new) - 2.5 * (new in site.unread)
        cost -= 0.7 * bool(site.types(old) & site.types(new)) + 0.7 * (0 < node.lineno - lines.get(new, -9) <= 3)
        cost -= site.familiarity(node, new)
        options[new] = cost - 2.0 * unset + 1.5 * (old in ("self", "cls")) + 1.0 * (new in ("self", "cls"))
    for new, cost in sorted(options.items(), key=lambda option: option[1])[: 2 * _MAX_REPLACEMENTS]:
        if new != old:
            yield site.replacing(node, new, cost, "variable")


def _for_global(site: TemplateSite, node: ast.Name, in_scope: list[str]) -> Iterator[Repair]:
    old = node.id
    for new in sorted({new for family in _SIBLINGS if old in family for new in family} - {old}):
        if hasattr(builtins, new) or new in site.globals:
            yield site.replacing(node, new, 3.0, "function")
    if old in site.globals:
        alike = [new for new in sorted(site.globals) if new != old and _naming_style(new) == _naming_style(old)]
        for new in sorted(alike, key=lambda new: -_similarity(old, new))[: _MAX_REPLACEMENTS // 2]:
            yield site.replacing(node, new, 7.0 - 4.0 * _similarity(old, new), "name")
        for new in in_scope[:_MAX_REPLACEMENTS]:
            yield site.replacing(node, new, 7.0 - 3.0 * (new in site.unread), "variable")


def _members_of(site: TemplateSite, receiver: str, callable_ones: bool) -> list[str]:
    """Return the attributes that the object was seen to have, that its class defines, or that the file uses on it."""
    seen = () if callable_ones else site.seen
    found = [name.removeprefix(f"{receiver}.") for name in seen if name.startswith(f"{receiver}.")]
    owners = {site.owner} if receiver in ("self", "cls") else site.types(receiver)
    found += [
        name
        for (owner, name), node in site.members.items()
        if owner and owner in owners and isinstance(node, syntax.Function) == callable_ones
    ]
    if callable_ones:
        uses = [call.func for call in site.module_calls]
    else:
        uses = [node for node in site.all_expressions if not site.is_called(node)]
    found += [node.attr for node in uses if isinstance(node, ast.Attribute) and ast.unparse(node.value) == receiver]
    return [name for name in dict.fromkeys(found) if not name.endswith("__")]


def _is_value(site: TemplateSite, node: ast.expr) -> bool:
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    return is_read and not site.is_called(node) and not isinstance(site.parents.get(node), ast.Attribute | ast.Expr)


def _naming_style(name: str) -> tuple[bool, bool]:
    """Return whether it is named like a constant, and whether like a class."""
    return name.isupper(), name.lstrip("_")[:1].isupper()


def _similarity(one: str, other: str) -> float:
    """Return how similar two names are, in [0, 1], ignoring the similarity that any two names have."""
    return max(0.0, SequenceMatcher(None, one, other.rpartition(".")[2]).ratio() - 0.3) / 0.7
