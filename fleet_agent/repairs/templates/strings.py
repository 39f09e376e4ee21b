"""Templates for strings and tables, based on the difference between the expected and the actual value."""

import ast
import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from fleet_agent.core.candidate import Edit
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.site import TemplateSite

_MIN_LENGTH = 2  # a shorter string occurs in any result by chance
_MAX_OTHERS, _MAX_LENGTH = 6, 20
_FIELD = re.compile(r"\{(\w+)")


def strings(site: TemplateSite) -> Iterator[Repair]:
    for node in site.expressions:
        if isinstance(node, ast.JoinedStr):
            yield from _rewritten(site, node)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _rewritten(site, node)
            yield from _replaced(site, node, node.value)


def _rewritten(site: TemplateSite, node: ast.expr) -> Iterator[Repair]:
    """Apply a difference from the failing check to the string. More matching context makes it cheaper."""
    code = site.code(node)
    for before, old, new, after in site.hints.rewrites:
        contexts = [(3.5, before, after), (4.5, before, ""), (4.5, "", after)]
        contexts += [(5.5, before[-1:], ""), (5.5, "", after[:1]), (5.0, "", "")]
        for cost, left, right in contexts:
            was, now = (repr(left + middle + right)[1:-1] for middle in (old, new))
            inside = code.find(was, code.index(code[-1]) + 1, -1) if was else -1
            if inside >= 0 and len(new) <= 12:
                yield site.replacing(node, code[:inside] + now + code[inside + len(was) :], cost, "string")


def _replaced(site: TemplateSite, node: ast.Constant, value: str) -> Iterator[Repair]:
    """Make it an f-string, or replace it with the expected string or another one from the function or test."""
    code = site.code(node)
    if code[0] in "'\"" and set(_FIELD.findall(value)) & set(site.variables(node)):
        yield site.replacing(node, f"f{code}", 1.5, "f-string")
    for got, expected in site.hints.differences:
        are_strings = isinstance(got, str) and isinstance(expected, str)
        if are_strings and len(value) >= _MIN_LENGTH and value in got and value != got:
            for new in sorted(_counterparts(got[:2000], expected[:2000], got.index(value), len(value))):
                yield site.replacing(node, site.literal(new), 3.0, "string")
    if len(value) < _MAX_LENGTH:
        own = dict.fromkeys(other.value for other in site.all_expressions if isinstance(other, ast.Constant))
        others = [text for text in own if isinstance(text, str) and len(text) < _MAX_LENGTH and text != value]
        others.sort(key=lambda text: -SequenceMatcher(None, text, code).ratio())
        literals = [text for text in site.hints.literals if isinstance(text, str) and text != value]
        for cost, choices in ((6.0, others), (7.0, literals), (6.0, ["", " "] if len(value) <= 1 else [])):
            for text in choices[:_MAX_OTHERS]:
                yield site.replacing(node, site.literal(text), cost, "string")


def tables(site: TemplateSite) -> Iterator[Repair]:
    """Add what the failing check looks up to a table or a list of constants."""
    hints = site.hints
    expected = [new for _, new in hints.differences if isinstance(new, str | int)]
    for node in site.expressions:
        if not isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Set):
            continue
        keys = node.keys if isinstance(node, ast.Dict) else node.elts
        if len(keys) < 2 or not all(isinstance(key, ast.Constant) for key in keys):
            continue
        last, source = node.values[-1] if isinstance(node, ast.Dict) else keys[-1], site.source
        assert last is not None and keys[-1] is not None
        known = [key.value for key in keys if isinstance(key, ast.Constant)]
        gap = "\n" + " " * keys[-1].col_offset if keys[-1].lineno > keys[-2].lineno else " "  # type: ignore[union-attr]
        for key in (key for key in hints.literals if type(key) is type(known[0]) and key not in known):
            entries = [site.literal(key)]
            if isinstance(node, ast.Dict):
                entries = [f"{site.literal(key)}: {site.literal(value)}" for value in expected if value != key]
            for entry in entries[:_MAX_OTHERS]:
                edit = Edit.inserting(source, source.end(last), f",{gap}{entry}")
                yield Repair(4.5 + site.cost(node.lineno), f"add `{entry}` to a table", (edit,))


def _counterparts(got: str, expected: str, start: int, size: int) -> set[str]:
    """Return the text that `expected` has where `got` has a string, with and without additions at its ends."""
    blocks = SequenceMatcher(None, got, expected, False).get_opcodes()

    def positions(at: int) -> list[int]:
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

    found = {expected[first:last] for first in positions(start) for last in positions(start + size)}
    return {text for text in found if text != got[start : start + size] and len(text) <= 2 * size + 8}
