"""The template that handles a case which the code has left out, with a guard before a statement."""

import ast
import builtins
import textwrap
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit
from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.conditions import Condition, conditions
from fleet_agent.repairs.templates.site import TemplateSite

_GUARD, _ELSEWHERE = 2.5, 2.0  # the cost of a guard, and of putting it where such guards are rare
_EMPTY = ("0", "[]", "False", "True", "{}", "()")
_MAX_STATEMENTS = 40


def guards(place: TemplateSite) -> Iterator[Repair]:
    crashed = {line for _, path, line in place.clues.errors if path == place.path}
    for statement in sorted(place.statements, key=lambda node: place.cost(node.lineno))[:_MAX_STATEMENTS]:
        if not place.function_of(statement):
            continue
        exits = list(_exits(place, statement))
        for condition in conditions(place, statement):
            line = min(place.cost(statement.lineno), 1.0) + _position(place, statement, condition, crashed)
            raising = [(0.0, text) for text in _raises(place, place.literal(condition.complaint))]
            for cost, body in (*raising, *exits, *_repairs(place, condition)):
                text = f"if {condition.text}:\n{textwrap.indent(body, place.step)}"
                yield inserting(place, statement, text, _GUARD + line + condition.cost + cost, "guard")


def inserting(place: TemplateSite, statement: ast.stmt, code: str, cost: float, how: str) -> Repair:
    """Return the draft that puts lines before the statement, and before the comment that goes with it."""
    line = syntax.first_line(statement)
    while place.source.lines[line - 2].lstrip().startswith("#"):
        line -= 1
    at = place.source.offset(line)
    text = textwrap.indent(code, " " * statement.col_offset) + "\n"
    return Repair(cost, f"{how}: `{' '.join(code.split())[:90]}`", (Edit(place.path, at, at, text),))


def _position(place: TemplateSite, statement: ast.stmt, condition: Condition, crashed: set[int]) -> float:
    """Return the cost of a guard here. Most go where the subject has just got its value, or just before a crash."""
    function, block = place.function_of(statement), place.block_of(statement)
    assert function is not None
    root, index = condition.subject.partition(".")[0], block.index(statement)
    if statement is syntax.code_of(function)[0]:
        return 0.0
    if index and root in syntax.defined(block[index - 1]):
        return 0.3
    if not index and root in syntax.defined(getattr(place.parents[statement], "target", ast.Pass())):
        return 0.3
    body = getattr(statement, "body", None)
    own = range(statement.lineno, body[0].lineno) if body else syntax.lines_of(statement)
    return 0.6 if crashed & set(own) else _ELSEWHERE


def _raises(place: TemplateSite, message: str) -> Iterator[str]:
    """Yield `raise` statements for what the test expects, with the text that it wants or else this message."""
    for kind, wanted in place.clues.expected_errors:
        if kind in place.globals or hasattr(builtins, kind):
            yield f"raise {kind}({place.literal(wanted) if wanted else message})"


def _exits(place: TemplateSite, statement: ast.stmt) -> Iterator[tuple[float, str]]:
    """Yield ways to leave early. Where the test waits for an exception, none of them is likely."""
    function = place.function_of(statement)
    assert function is not None
    unlikely = 4.0 if place.clues.expected_errors else 0.0
    own = [node for node in ast.walk(function) if place.function_of(node) is function]
    given = [place.code(node.value) for node in own if isinstance(node, ast.Return) and node.value]
    if place.is_in_loop(statement):
        yield from ((unlikely + 0.8, "continue"), (unlikely + 1.5, "break"))
    if not given or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own):
        yield unlikely + 0.3, "return"
        return
    expected = {place.literal(value) for value in place.clues.sides}
    for value in ("None", place.literal(""), *_EMPTY):
        yield unlikely + (0.8 if value in expected or value in given else 1.8), f"return {value}"
    for value in dict.fromkeys(text for text in given if "\n" not in text):
        yield unlikely + 1.3, f"return {value}"
    for name in place.variables(statement)[:8]:
        yield unlikely + (1.2 if name in syntax.parameters(function) else 2.2), f"return {name}"


def _repairs(place: TemplateSite, condition: Condition) -> Iterator[tuple[float, str]]:
    """Yield assignments that turn the odd value into an ordinary one."""
    name = condition.subject
    if condition.text.endswith(" is None"):
        yield from ((1.5, f"{name} = {value}") for value in ("[]", "{}", "0", place.literal(""), "()"))
    elif condition.text.endswith("< 0"):
        yield from ((2.0, f"{name} = 0"), (2.5, f"{name} = -{name}"))
