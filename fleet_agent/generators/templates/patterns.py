"""Templates for regular expressions."""

import ast
import re
from collections.abc import Iterator

from fleet_agent.generators.drafts import Draft
from fleet_agent.generators.templates.calls import with_argument
from fleet_agent.generators.templates.place import Place

_FUNCTIONS = {
    f"re.{name}" for name in ("compile", "match", "search", "fullmatch", "sub", "split", "findall", "finditer")
}
_FLAGS = (("IGNORECASE", 4.5), ("DOTALL", 5.0), ("MULTILINE", 5.5), ("ASCII", 6.5))
# (what to find in a pattern, what to put there, the cost)
_REWRITES = (
    (r"(?<!\\)\$(?=['\"])", r"\Z", 4.0),
    (r"(?<![$Z])(?=['\"]+$)", "$", 5.5),
    (r"(?<=[\])\w.])\+(?!\?)", "*", 5.0),
    (r"(?<=[\])\w.])\*(?!\?)", "+", 5.0),
    (r"(?<=[\])\w.][+*])(?!\?)", "?", 5.5),
    (r"(?<=[\])])(?![?+*{])", "?", 6.5),
    (r"(?<=\])(?![?+*{])|(?<=\\[dws])(?![?+*{])", "+", 6.0),
    (r"(?<=\w)\.(?=\w)", r"\.", 5.0),
    (r"a-z(?!A-Z)", "a-zA-Z", 5.0),
    (r"(?<=\()(?=\\d|\[0-9)", "-?", 5.5),
)
_MOST_CHARACTERS = 6


def patterns(place: Place) -> Iterator[Draft]:
    for call in place.expressions:
        if not (isinstance(call, ast.Call) and place.code(call.func) in _FUNCTIONS and call.args):
            continue
        yield from _flags(place, call)
        for node in ast.walk(call.args[0]):
            if isinstance(node, ast.Name) and node.id in place.variables(call) and node in place.expressions:
                yield place.replacing(node, f"re.escape({node.id})", 3.5, "escape")
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node in place.expressions:
                yield from _rewritten(place, node)


def _flags(place: Place, call: ast.Call) -> Iterator[Draft]:
    given = next(
        (n for n in ast.walk(call) if isinstance(n, ast.Attribute) and re.match(r"re\.[A-Z]", ast.unparse(n))), None
    )
    for name, cost in _FLAGS:
        if given:
            yield place.replacing(given, f"{place.code(given)} | re.{name}", cost, "flag")
        else:
            flag = f"re.{name}" if place.code(call.func) == "re.compile" else f"flags=re.{name}"
            yield place.replacing(
                call, with_argument(place, call, list(map(place.code, call.args)), flag), cost, "flag"
            )


def _rewritten(place: Place, node: ast.Constant) -> Iterator[Draft]:
    code = place.code(node)
    backslash = "\\" if code[0] in "rR" else "\\\\"
    for old, new, cost in _REWRITES:
        for found in re.finditer(old, code):
            text = code[: found.start()] + new.replace("\\", backslash) + code[found.end() :]
            yield place.replacing(node, text, cost, "pattern")
    # A class that lacks a character of the failing input.
    inputs = "".join(text for text in place.material.literals if isinstance(text, str))
    marks = [
        mark for mark in dict.fromkeys(inputs) if not mark.isalnum() and mark.isprintable() and mark not in "'\"\\"
    ]
    for found in re.finditer(r"(?<!\\)\[\^?((?:\\.|[^\]\\])+?)-?\]", code):
        for mark in (mark for mark in marks[:_MOST_CHARACTERS] if mark not in found[1] or mark == "-"):
            escaped = backslash + mark if mark in "[]^" else mark
            yield place.replacing(node, code[: found.end(1)] + escaped + code[found.end(1) :], 5.5, "pattern")
