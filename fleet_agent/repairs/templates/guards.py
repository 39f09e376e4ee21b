"""The template that handles a missing case by adding an `if` guard before a statement."""

import ast
import builtins
import textwrap
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit
from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.conditions import Condition, conditions
from fleet_agent.repairs.templates.site import TemplateSite

_GUARD_COST, _UNUSUAL_POSITION_COST = 2.5, 2.0
_EMPTY = ("0", "[]", "False", "True", "{}", "()")
_MAX_STATEMENTS = 40


def guards(site: TemplateSite) -> Iterator[Repair]:
    crashed = {line for _, path, line in site.hints.errors if path == site.path}
    for statement in sorted(site.statements, key=lambda node: site.cost(node.lineno))[:_MAX_STATEMENTS]:
        if not site.function_of(statement):
            continue
        exits = list(_exits(site, statement))
        for condition in conditions(site, statement):
            line = min(site.cost(statement.lineno), 1.0) + _position_cost(site, statement, condition, crashed)
            raising = [(0.0, text) for text in _raises(site, site.literal(condition.error_message))]
            for cost, body in (*raising, *exits, *_default_assignments(site, condition)):
                text = f"if {condition.text}:\n{textwrap.indent(body, site.indent_unit)}"
                yield insert_before(site, statement, text, _GUARD_COST + line + condition.cost + cost, "guard")


def insert_before(site: TemplateSite, statement: ast.stmt, code: str, cost: float, how: str) -> Repair:
    """Return the repair that inserts code before the statement, and before the comment above it."""
    line = syntax.first_line(statement)
    while site.source.lines[line - 2].lstrip().startswith("#"):
        line -= 1
    at = site.source.offset(line)
    text = textwrap.indent(code, " " * statement.col_offset) + "\n"
    return Repair(cost, f"{how}: `{' '.join(code.split())[:90]}`", (Edit(site.path, at, at, text),))


def _position_cost(site: TemplateSite, statement: ast.stmt, condition: Condition, crashed: set[int]) -> float:
    """Return the cost of a guard here. Most go where the subject has just got its value, or just before a crash."""
    function, block = site.function_of(statement), site.block_of(statement)
    assert function is not None
    root, index = condition.subject.partition(".")[0], block.index(statement)
    if statement is syntax.code_of(function)[0]:
        return 0.0
    if index and root in syntax.defined(block[index - 1]):
        return 0.3
    if not index and root in syntax.defined(getattr(site.parents[statement], "target", ast.Pass())):
        return 0.3
    body = getattr(statement, "body", None)
    own = range(statement.lineno, body[0].lineno) if body else syntax.lines_of(statement)
    return 0.6 if crashed & set(own) else _UNUSUAL_POSITION_COST


def _raises(site: TemplateSite, message: str) -> Iterator[str]:
    """Yield `raise` statements for what the test expects, with the text that it wants or else this message."""
    for kind, wanted in site.hints.expected_errors:
        if kind in site.globals or hasattr(builtins, kind):
            yield f"raise {kind}({site.literal(wanted) if wanted else message})"


def _exits(site: TemplateSite, statement: ast.stmt) -> Iterator[tuple[float, str]]:
    """Yield ways to exit early, with costs. All are unlikely if the test expects an exception."""
    function = site.function_of(statement)
    assert function is not None
    unlikely = 4.0 if site.hints.expected_errors else 0.0
    own = [node for node in ast.walk(function) if site.function_of(node) is function]
    given = [site.code(node.value) for node in own if isinstance(node, ast.Return) and node.value]
    if site.is_in_loop(statement):
        yield from ((unlikely + 0.8, "continue"), (unlikely + 1.5, "break"))
    if not given or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own):
        yield unlikely + 0.3, "return"
        return
    expected = {site.literal(value) for value in site.hints.sides}
    for value in ("None", site.literal(""), *_EMPTY):
        yield unlikely + (0.8 if value in expected or value in given else 1.8), f"return {value}"
    for value in dict.fromkeys(text for text in given if "\n" not in text):
        yield unlikely + 1.3, f"return {value}"
    for name in site.variables(statement)[:8]:
        yield unlikely + (1.2 if name in syntax.parameters(function) else 2.2), f"return {name}"


def _default_assignments(site: TemplateSite, condition: Condition) -> Iterator[tuple[float, str]]:
    """Yield assignments that replace the unusual value with a normal one."""
    name = condition.subject
    if condition.text.endswith(" is None"):
        yield from ((1.5, f"{name} = {value}") for value in ("[]", "{}", "0", site.literal(""), "()"))
    elif condition.text.endswith("< 0"):
        yield from ((2.0, f"{name} = 0"), (2.5, f"{name} = -{name}"))
