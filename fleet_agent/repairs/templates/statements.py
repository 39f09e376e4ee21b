"""Templates that delete, move, add or change the kind of a statement."""

import ast
import re
import textwrap
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit, smallest_edit
from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.guards import inserting
from fleet_agent.repairs.templates.site import TemplateSite

_FIRST_VALUES = (
    (r"\b{}\.(append|extend|insert)\(", "[]"),
    (r"\b{}\.add\(", "set()"),
    (r"\b{}(\[.*\] =|\.(update|setdefault|get)\()", "{}"),
    *((r"\b{} [-+|]=", value) for value in ("0", '""', "[]")),
    (r"\b{} \*=", "1"),
    (r"\b{} = True", "False"),
    (r"\b{} = False", "True"),
)
_Compound = ast.For | ast.While | ast.If | ast.With
_FARTHEST = 6  # statements that one may be moved past
_KEYWORDS = {
    "if": (("while", 3.5), ("elif", 5.0)),
    "while": (("if", 5.5),),
    "break": (("continue", 3.0),),
    "continue": (("break", 3.0),),
}


def keywords(place: TemplateSite) -> Iterator[Repair]:
    for statement in place.statements:
        text = place.code(statement)
        word = re.split(r"\W", text)[0]
        for new, cost in _KEYWORDS.get(word, ()):
            if new != "while" or not getattr(statement, "orelse", None):
                start = place.source.start(statement)
                edit = Edit(place.path, start, start + len(word), new)
                yield Repair(cost + place.cost(statement.lineno), f"`{word}` -> `{new}`", (edit,))
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            is_error = place.code(statement.value.func).endswith(("Error", "Exception"))
            if is_error:
                yield place.replacing(statement, f"raise {text}", 2.0, "statement")
            elif statement is place.block_of(statement)[-1]:
                yield place.replacing(statement, f"return {text}", 3.5, "statement")
            # A call that gives a new value, and was taken for one that changes the old.
            call = statement.value
            for held in (getattr(call.func, "value", None), *call.args[:1]):
                if isinstance(held, ast.Name) and held.id in place.variables(statement) and held.id != "self":
                    yield place.replacing(statement, f"{held.id} = {text}", 4.0, "keep the result")


def deleting(place: TemplateSite) -> Iterator[Repair]:
    source = place.source
    for statement in place.statements:
        start, end = _extent(place, statement)
        cost, shown = 6.5 + place.cost(statement.lineno), source.lines[statement.lineno - 1].strip()[:60]
        if len(place.block_of(statement)) > 1:
            edit = Edit(place.path, start, end, "")
            yield Repair(cost + 0.3 * len(syntax.lines_of(statement)), f"delete `{shown}`", (edit,))
        if isinstance(statement, ast.If) and not statement.orelse and statement.body[0].lineno > statement.lineno:
            body = _reindented(source.text[_extent(place, statement.body[0])[0] : end], statement.col_offset)
            yield Repair(cost, f"always do what `{shown}` does", (Edit(place.path, start, end, body),))


def moving(place: TemplateSite) -> Iterator[Repair]:
    """Move a statement within its block, out of the end of its block, or into the end of the block before it."""
    text = place.source.text
    for statement in place.statements:
        block, (start, end) = place.block_of(statement), _extent(place, statement)
        index, own = block.index(statement), text[start:end]
        moves = []
        for other in range(max(0, index - _FARTHEST), min(len(block), index + _FARTHEST + 1)):
            if other != index and not syntax.is_docstring(block[other]):
                at = _extent(place, block[other])[other > index]
                moves.append((5.5 + 0.3 * abs(other - index), at, own))
        parent = place.parents[statement]
        if isinstance(parent, _Compound) and len(block) > 1 and parent in place.statements:
            outside = _reindented(own, parent.col_offset)
            moves += [(4.5, _extent(place, parent)[1], outside)] if index == len(block) - 1 else []
            moves += [(5.5, _extent(place, parent)[0], outside)] if index == 0 else []
        for neighbour in block[max(0, index - 1) : index + 2]:
            if isinstance(neighbour, _Compound) and neighbour is not statement:
                top, bottom = _extent(place, neighbour.body[0])[0], _extent(place, neighbour.body[-1])[1]
                at = bottom if neighbour.lineno < statement.lineno else top
                moves.append((5.5, at, _reindented(own, neighbour.body[0].col_offset)))
        for cost, at, moved in moves:
            first, last = min(at, start), max(at, end)
            new = moved + text[at:start] if at <= start else text[end:at] + moved
            how = f"move `{own.strip().partition(chr(10))[0][:60]}` to line {place.source.line_at(at)}"
            edit = smallest_edit(place.path, text[first:last], new, first)
            yield Repair(cost + place.cost(statement.lineno), how, (edit,))


def first_values(place: TemplateSite) -> Iterator[Repair]:
    """Give a first value to a variable that has none. The way in which it is used says which is likely."""
    for name in place.clues.unset:
        uses = [node for node in place.all_expressions if isinstance(node, ast.Name) and node.id == name]
        if not uses or not place.outermost:
            continue
        code, word = place.code(place.outermost), re.escape(name)
        values = dict.fromkeys(("None", "[]", "0", "False", "True", place.literal("")), 6.5)
        values |= {value: 2.5 for use, value in _FIRST_VALUES if re.search(use.format(word), code)}
        holders = [node for node in place.ancestors(uses[0]) if isinstance(node, ast.stmt) and node in place.parents]
        for depth, holder in enumerate(reversed(holders)):
            for value, cost in values.items():
                yield inserting(place, holder, f"{name} = {value}", cost + 0.7 * depth, "first value")


def _extent(place: TemplateSite, statement: ast.stmt) -> tuple[int, int]:
    """Return where the statement's lines start and end."""
    return place.source.offset(syntax.first_line(statement)), place.source.offset(syntax.last_line(statement) + 1)


def _reindented(code: str, column: int) -> str:
    return textwrap.indent(textwrap.dedent(code), " " * column)
