"""Calls to try on a function that has no tests: the examples in its description, and variations on them."""

import ast
import random
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fleet_agent.core.source import parse
from fleet_agent.languages.python import syntax

_MAX_EXAMPLES, _INPUTS = 12, 16
_MAX_CALL = 400  # characters
_GIVES = re.compile(
    r"[ \t`#]*(?:=*>|->|==?|\u2192|\u279e|(?:should |must )?(?:returns?|gives?|is|be)\b:?)[ \t`]*|[ \t]*\n\s*"
)
_BY_TYPE: dict[str, Any] = {"int": 4, "float": 2.5, "str": "ab Cd ab", "bool": True, "bytes": b"ab"}


@dataclass(frozen=True)
class Example:
    call: str
    expected: str  # a literal


def examples_in(text: str, name: str) -> list[Example]:
    """Return the calls in the text that have literal arguments and are followed by a literal result."""
    found = {}
    for match in re.finditer(rf"(?<![\w.]){re.escape(name)}\(", text):
        start = match.start()
        ends = (start + close.end() for close in re.finditer(r"\)", text[start : start + _MAX_CALL]))
        end = next((end for end in ends if _arguments(text[start:end]) is not None), None)
        gives = _GIVES.match(text, end) if end else None
        if gives and ("\n" not in gives[0] or text[:start].rstrip(" ").endswith(">>>")):
            expected = _leading_literal(text[gives.end() :].partition("\n")[0][:_MAX_CALL])
            if expected is not None:
                found[text[start:end]] = expected
    return [Example(call, expected) for call, expected in found.items()][:_MAX_EXAMPLES]


def generated_calls(name: str, function: ast.AST | None, examples: list[Example]) -> list[str]:
    """Return seeded variations on the examples' arguments or, with none, on values of the annotated types."""
    seeds = [arguments for example in examples if (arguments := _arguments(example.call))]
    if not seeds and isinstance(function, syntax.Function):
        typed = [_of_type(argument.annotation) for argument in function.args.args]
        seeds = [list(zip([""] * len(typed), typed, strict=True))] if typed and None not in typed else []
    rng, calls = random.Random(0), []
    for number in range(3 * _INPUTS if seeds else 0):
        varied = [f"{prefix}{_vary(value, rng)!r}" for prefix, value in seeds[number % len(seeds)]]
        calls.append(f"{name}({', '.join(varied)})")
    return list(dict.fromkeys(calls))[:_INPUTS]


def _arguments(call: str) -> list[tuple[str, Any]] | None:
    """Return (keyword and `=`, value) for each argument, or None if this is not a call with only literals."""
    tree = parse(call)
    node = getattr(tree.body[0], "value", None) if tree and len(tree.body) == 1 else None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        with suppress(ValueError, TypeError):
            pairs = [*(("", value) for value in node.args), *((f"{k.arg}=", k.value) for k in node.keywords)]
            return [(prefix, ast.literal_eval(value)) for prefix, value in pairs]
    return None


def _leading_literal(text: str) -> str | None:
    """Return the longest literal that starts the text, if only punctuation or a remark follows it."""
    text = re.sub(r"^(true|false)\b", lambda match: match[0].title(), text.strip())
    for end in range(len(text), 0, -1):
        part = text[:end]
        if part[-1] not in ".," and re.match(r"\s*$|[.,;`)](\s|$)|\s+[#(a-zA-Z]", text[end:]) and parse(part):
            with suppress(ValueError, TypeError, SyntaxError):
                value = ast.literal_eval(part)
                return None if value is ... else repr(value)
    return None


def _of_type(annotation: ast.expr | None) -> Any:
    text = ast.unparse(annotation).lower() if annotation else ""
    inner = re.fullmatch(r"(?:list|sequence|iterable)(?:\[(\w+)\])?", text)
    if inner and (item := _BY_TYPE.get(inner[1] or "int")) is not None:
        return [item, *(_vary(item, random.Random(seed)) for seed in range(3))]
    return _BY_TYPE.get(text)


def _vary(value: Any, rng: random.Random) -> Any:
    """Return a value of the same shape and sign, which is most likely a valid input too."""
    if isinstance(value, bool):
        return rng.random() < 0.5
    if isinstance(value, int | float):
        size = (
            max(1, abs(value) + rng.randint(-3, 5))
            if isinstance(value, int)
            else round(abs(value) * rng.uniform(0.5, 2), 2)
        )
        return -size if value < 0 else size
    if isinstance(value, tuple):
        return tuple(_vary(item, rng) for item in value)
    if isinstance(value, dict):
        return {key: _vary(item, rng) for key, item in value.items()}
    if isinstance(value, str) and value:
        glue = " " if " " in value else ""
        parts = value.split(" ") if glue else list(value)
        return glue.join(rng.choices(parts, k=max(1, len(parts) + rng.randint(-1, 2))))
    if isinstance(value, list) and value:
        items = rng.choices(value, k=max(1, len(value) + rng.randint(-1, 2)))
        return [_vary(item, rng) if rng.random() < 0.5 else item for item in items]
    return value
