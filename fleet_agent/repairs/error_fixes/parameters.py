"""Fixes for a missing parameter: `self`, or one that a test passes by keyword."""

import ast
import re
from collections.abc import Iterator

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import files_mentioning, members
from fleet_agent.repairs.repair import Repair

_ONE_TOO_MANY = re.compile(r"(\w+)\(\) (?:takes .*positional arguments? but|got multiple values)")
_CONSTANT_COST, _FORWARDING_COST = 3.0, 4.5


def missing_self(baseline: Baseline, message: str) -> Iterator[Repair]:
    found = _ONE_TOO_MANY.search(message)
    if not found:
        return
    for source, owner, function in _functions(baseline, found[1]):
        decorators = set().union(*map(syntax.mentioned, function.decorator_list))
        taken, name = syntax.parameters(function), "cls" if "classmethod" in decorators else "self"
        opening = re.search(r"def\s+\w+[^(]*\(\s*", source.code(function))
        if owner and opening and "staticmethod" not in decorators and not {"self", "cls"} & set(taken[:1]):
            at = source.start(function) + opening.end()
            edit = Edit.inserting(source, at, f"{name}, " if taken else name)
            yield Repair(1.0, f"give `{function.name}` its `{name}`", (edit,), certain=True)


def new_parameter(baseline: Baseline, called: str, keyword: str) -> Iterator[Repair]:
    """Yield edits that make one of the function's constants the parameter, with that constant as its default."""
    for source, _, function in _functions(baseline, called):
        constants: dict[str, list[ast.Constant]] = {}
        nodes = [node for part in syntax.code_of(function) for node in ast.walk(part)]
        in_fstrings = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in ast.walk(node)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in in_fstrings:
                constants.setdefault(source.code(node), []).append(node)
        for default, uses in constants.items():
            single_uses = [[use] for use in uses] if len(uses) > 1 else []
            for chosen in [uses, *single_uses]:
                edits = [Edit.replacing(source, node, keyword) for node in chosen]
                how = f"make `{default[:30]}` the parameter `{keyword}`"
                yield Repair(_CONSTANT_COST, how, (_add_parameter(source, function, f"{keyword}={default}"), *edits))
        for call in (node for node in nodes if isinstance(node, ast.Call) and node not in in_fstrings):
            given = [*call.args, *call.keywords]
            at = max(map(source.end, given), default=source.end(call) - 1)
            edit = Edit.inserting(source, at, f"{', ' if given else ''}{keyword}={keyword}")
            for default in ("False", "None"):
                how = f"add the parameter `{keyword}`, and pass it on"
                yield Repair(_FORWARDING_COST, how, (_add_parameter(source, function, f"{keyword}={default}"), edit))


def _functions(baseline: Baseline, name: str) -> Iterator[tuple[Source, str, syntax.Function]]:
    """Yield the functions that a call of this name may reach. For a class, that is its `__init__`."""
    for source in files_mentioning(baseline, name):
        for (owner, defined), node in members(source).items():
            if isinstance(node, syntax.Function) and (defined == name or (owner, defined) == (name, "__init__")):
                yield source, owner, node


def _add_parameter(source: Source, function: syntax.Function, parameter: str) -> Edit:
    """Return the edit that adds a last parameter."""
    ends = [source.end(node) for node in ast.iter_child_nodes(function.args)]
    at = max(ends, default=source.text.index("(", source.start(function)) + 1)
    return Edit.inserting(source, at, f", {parameter}" if ends else parameter)
