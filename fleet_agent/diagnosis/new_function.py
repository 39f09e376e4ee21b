"""Infer the parameters of a missing function from the way that a test calls it."""

import ast

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

# For each kind of argument, the names that it commonly has. One that the module already uses goes first.
_COMMON_NAMES = {
    dict: ("mapping", "d", "data", "dct", "table"),
    list: ("items", "seq", "values", "xs", "iterable", "rows"),
    str: ("text", "s", "string", "name", "word"),
    int: ("n", "count", "number", "size", "x"),
    object: ("value", "other", "x", "obj"),
}
_LITERAL_TYPES: dict[type, type] = {ast.Dict: dict, ast.List: list, ast.Tuple: list, ast.Set: list}


def parameters_for(baseline: Baseline, test: Outcome, name: str, module: Source, is_method: bool) -> list[str] | None:
    """Return the parameters, or None if the test's file has no simple call of the function."""
    calls = [call for call in baseline.source(test.file).nodes(ast.Call) if syntax.called_name(call) == name]
    parts = [part for call in calls for part in (*call.args, *call.keywords)]
    if not calls or any(isinstance(part, ast.Starred) or getattr(part, "arg", "") is None for part in parts):
        return None
    taken = {node.arg for node in module.nodes(ast.arg)}
    keywords = list(dict.fromkeys(keyword.arg for call in calls for keyword in call.keywords))
    found = ["self"] if is_method else []
    required = len(found) + min(len(call.args) for call in calls)
    for argument in max((call.args for call in calls), key=len):
        common = _COMMON_NAMES.get(_kind(argument), _COMMON_NAMES[object])
        own = [argument.id] if isinstance(argument, ast.Name) and argument.id.islower() else []
        options = [*own, *sorted(common, key=lambda word: word not in taken), f"value{len(found)}"]
        found.append(next(word for word in options if word not in (*found, *keywords)))
    return [*found[:required], *(f"{word}=None" for word in (*found[required:], *keywords))]


def _kind(argument: ast.expr) -> type:
    return type(argument.value) if isinstance(argument, ast.Constant) else _LITERAL_TYPES.get(type(argument), object)
