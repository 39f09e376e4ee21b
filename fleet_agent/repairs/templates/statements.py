"""Templates that delete, move, add or change the kind of a statement."""

import ast
import re
import textwrap
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit, smallest_edit
from fleet_agent.languages.python import syntax
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.guards import insert_before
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
_MAX_MOVE = 6  # in statements
_KEYWORDS = {
    "if": (("while", 3.5), ("elif", 5.0)),
    "while": (("if", 5.5),),
    "break": (("continue", 3.0),),
    "continue": (("break", 3.0),),
}


def keywords(site: TemplateSite) -> Iterator[Repair]:
    for statement in site.statements:
        text = site.code(statement)
        word = re.split(r"\W", text)[0]
        for new, cost in _KEYWORDS.get(word, ()):
            if new != "while" or not getattr(statement, "orelse", None):
                start = site.source.start(statement)
                edit = Edit(site.path, start, start + len(word), new)
                yield Repair(cost + site.cost(statement.lineno), f"`{word}` -> `{new}`", (edit,))
        if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            is_error = site.code(statement.value.func).endswith(("Error", "Exception"))
            if is_error:
                yield site.replacing(statement, f"raise {text}", 2.0, "statement")
            elif statement is site.block_of(statement)[-1]:
                yield site.replacing(statement, f"return {text}", 3.5, "statement")
            # The call returns a new value, but was used as if it changed the old one in place.
            call = statement.value
            for held in (getattr(call.func, "value", None), *call.args[:1]):
                if isinstance(held, ast.Name) and held.id in site.variables(statement) and held.id != "self":
                    yield site.replacing(statement, f"{held.id} = {text}", 4.0, "keep the result")


def deleting(site: TemplateSite) -> Iterator[Repair]:
    source = site.source
    for statement in site.statements:
        start, end = _extent(site, statement)
        cost, shown = 6.5 + site.cost(statement.lineno), source.lines[statement.lineno - 1].strip()[:60]
        if len(site.block_of(statement)) > 1:
            edit = Edit(site.path, start, end, "")
            yield Repair(cost + 0.3 * len(syntax.lines_of(statement)), f"delete `{shown}`", (edit,))
        if isinstance(statement, ast.If) and not statement.orelse and statement.body[0].lineno > statement.lineno:
            body = _reindented(source.text[_extent(site, statement.body[0])[0] : end], statement.col_offset)
            yield Repair(cost, f"always do what `{shown}` does", (Edit(site.path, start, end, body),))


def moving(site: TemplateSite) -> Iterator[Repair]:
    """Move a statement within its block, out of the end of its block, or into the end of the block before it."""
    text = site.source.text
    for statement in site.statements:
        block, (start, end) = site.block_of(statement), _extent(site, statement)
        index, own = block.index(statement), text[start:end]
        moves = []
        for other in range(max(0, index - _MAX_MOVE), min(len(block), index + _MAX_MOVE + 1)):
            if other != index and not syntax.is_docstring(block[other]):
                at = _extent(site, block[other])[other > index]
                moves.append((5.5 + 0.3 * abs(other - index), at, own))
        parent = site.parents[statement]
        if isinstance(parent, _Compound) and len(block) > 1 and parent in site.statements:
            outside = _reindented(own, parent.col_offset)
            if index == len(block) - 1:
                moves.append((4.5, _extent(site, parent)[1], outside))
            if index == 0:
                moves.append((5.5, _extent(site, parent)[0], outside))
        for neighbour in block[max(0, index - 1) : index + 2]:
            if isinstance(neighbour, _Compound) and neighbour is not statement:
                top, bottom = _extent(site, neighbour.body[0])[0], _extent(site, neighbour.body[-1])[1]
                at = bottom if neighbour.lineno < statement.lineno else top
                moves.append((5.5, at, _reindented(own, neighbour.body[0].col_offset)))
        for cost, at, moved in moves:
            first, last = min(at, start), max(at, end)
            new = moved + text[at:start] if at <= start else text[end:at] + moved
            how = f"move `{own.strip().partition(chr(10))[0][:60]}` to line {site.source.line_at(at)}"
            edit = smallest_edit(site.path, text[first:last], new, first)
            yield Repair(cost + site.cost(statement.lineno), how, (edit,))


def first_values(site: TemplateSite) -> Iterator[Repair]:
    """Initialise a variable that is read before it is set. Its uses suggest the likely value."""
    for name in site.hints.unset:
        uses = [node for node in site.all_expressions if isinstance(node, ast.Name) and node.id == name]
        if not uses or not site.outermost:
            continue
        code, word = site.code(site.outermost), re.escape(name)
        values = dict.fromkeys(("None", "[]", "0", "False", "True", site.literal("")), 6.5)
        values |= {value: 2.5 for use, value in _FIRST_VALUES if re.search(use.format(word), code)}
        enclosing = [node for node in site.ancestors(uses[0]) if isinstance(node, ast.stmt) and node in site.parents]
        for depth, statement in enumerate(reversed(enclosing)):
            for value, cost in values.items():
                yield insert_before(site, statement, f"{name} = {value}", cost + 0.7 * depth, "first value")


def _extent(site: TemplateSite, statement: ast.stmt) -> tuple[int, int]:
    """Return where the statement's lines start and end."""
    return site.source.offset(syntax.first_line(statement)), site.source.offset(syntax.last_line(statement) + 1)


def _reindented(code: str, column: int) -> str:
    return textwrap.indent(textwrap.dedent(code), " " * column)
