"""Templates for strings and tables, built from how the failing check's two sides differ."""

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from fleet_agent.core.candidate import Edit
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_SHORTEST = 2  # a shorter string occurs in any result by chance
_MAX_OTHERS, _LONG = 6, 20
_FIELD = re.compile(r"\{(\w+)")


def strings(place: TemplateSite) -> Iterator[Repair]:
    for node in place.expressions:
        if isinstance(node, ast.JoinedStr):
            yield from _rewritten(place, node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _rewritten(place, node)
            yield from _replaced(place, node, node.value)


def _rewritten(place: TemplateSite, node: ast.expr) -> Iterator[Repair]:
    """Change a part of the string as the failing check's two sides differ. More matching context costs less."""
    code = place.code(node)
    for before, old, new, after in place.clues.rewrites:
        contexts = [(3.5, before, after), (4.5, before, ""), (4.5, "", after)]
        contexts += [(5.5, before[-1:], ""), (5.5, "", after[:1]), (5.0, "", "")]
        for cost, left, right in contexts:
            was, now = (repr(left + middle + right)[1:-1] for middle in (old, new))
            inside = code.find(was, code.index(code[-1]) + 1, -1) if was else -1
            if inside >= 0 and len(new) <= 12:
                yield place.replacing(node, code[:inside] + now + code[inside + len(was) :], cost, "string")


def _replaced(place: TemplateSite, node: ast.Constant, value: str) -> Iterator[Repair]:
    """Make it an f-string, or put in its place what the check expects, or another string of the function or test."""
    code = place.code(node)
    if code[0] in "'\"" and set(_FIELD.findall(value)) & set(place.variables(node)):
        yield place.replacing(node, f"f{code}", 1.5, "f-string")
    for got, expected in place.clues.differences if len(value) >= _SHORTEST else ():
        if isinstance(got, str) and isinstance(expected, str) and value in got and value != got:
            for new in sorted(_counterparts(got[:2000], expected[:2000], got.index(value), len(value))):
                yield place.replacing(node, place.literal(new), 3.0, "string")
    if len(value) < _LONG:
        own = dict.fromkeys(other.value for other in place.all_expressions if isinstance(other, ast.Constant))
        others = [text for text in own if isinstance(text, str) and len(text) < _LONG and text != value]
        others.sort(key=lambda text: -SequenceMatcher(None, text, code).ratio())
        literals = [text for text in place.clues.literals if isinstance(text, str) and text != value]
        for cost, choices in ((6.0, others), (7.0, literals), (6.0, ["", " "] if len(value) <= 1 else [])):
            for text in choices[:_MAX_OTHERS]:
                yield place.replacing(node, place.literal(text), cost, "string")


def tables(place: TemplateSite) -> Iterator[Repair]:
    """Add what the failing check looks up to a table or a list of constants."""
    clues = place.clues
    expected = [new for _, new in clues.differences if isinstance(new, str | int)]
    for node in place.expressions:
        if not isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Set):
            continue
        keys = node.keys if isinstance(node, ast.Dict) else node.elts
        if len(keys) < 2 or not all(isinstance(key, ast.Constant) for key in keys):
            continue
        last, source = node.values[-1] if isinstance(node, ast.Dict) else keys[-1], place.source
        assert last is not None and keys[-1] is not None
        known = [key.value for key in keys if isinstance(key, ast.Constant)]
        gap = "\n" + " " * keys[-1].col_offset if keys[-1].lineno > keys[-2].lineno else " "  # type: ignore[union-attr]
        for key in (key for key in clues.literals if type(key) is type(known[0]) and key not in known):
            entries = [place.literal(key)]
            if isinstance(node, ast.Dict):
                entries = [f"{place.literal(key)}: {place.literal(value)}" for value in expected if value != key]
            for entry in entries[:_MAX_OTHERS]:
                edit = Edit.inserting(source, source.end(last), f",{gap}{entry}")
                yield Repair(4.5 + place.cost(node.lineno), f"add `{entry}` to a table", (edit,))


def _counterparts(got: str, expected: str, start: int, size: int) -> set[str]:
    """Return the text that `expected` has where `got` has a string, with and without additions at its ends."""
    blocks = SequenceMatcher(None, got, expected, False).get_opcodes()

    def places(at: int) -> list[int]:
        edges = []
        for tag, low, high, first, last in blocks:
            if not low <= at <= high:
                continue
            if tag == "equal":
                edges.append(first + at - low)
            elif at == low < high:
                edges.append(first)
            elif at == high > low:
                edges.append(last)
            else:
                edges += [first, last]
        return edges

    found = {expected[first:last] for first in places(start) for last in places(start + size)}
    return {text for text in found if text != got[start : start + size] and len(text) <= 2 * size + 8}
