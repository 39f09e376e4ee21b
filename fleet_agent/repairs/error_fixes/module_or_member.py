"""Fixes for confusing a module with its member of the same name: `datetime`, `glob`, `pprint`."""

import ast
import re
from collections.abc import Iterator

from fleet_agent.core.candidate import Edit
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import global_uses, rename_edit
from fleet_agent.repairs.repair import Repair

_NO_ATTRIBUTE = re.compile(r"has no attribute '(\w+)'")
_COST = 1.0


def module_or_member_fixes(source: Source, test: Outcome) -> Iterator[Repair]:
    """Yield the edit that makes the import agree with the uses on the failing line, and with all the others."""
    if not source.tree or not (_NO_ATTRIBUTE.search(test.message) or "'module' object is not callable" in test.message):
        return
    for node in source.tree.body:
        if not isinstance(node, ast.Import | ast.ImportFrom) or len(node.names) > 1 or node.names[0].asname:
            continue
        name = node.names[0].name
        if isinstance(node, ast.Import):
            yield from _use_member(source, node, name, test)
        elif node.module == name and not node.level:
            yield from _use_module(source, node, name, test)


def _use_member(source: Source, statement: ast.Import, name: str, test: Outcome) -> Iterator[Repair]:
    uses, is_called = _uses(source, name), not _NO_ATTRIBUTE.search(test.message)
    wrong = [use for use, attr in uses.items() if not attr or (not is_called and attr not in test.names)]
    if _fails_at(wrong, test) and (is_called or name in test.names):
        if len(wrong) == len(uses):
            edits = [Edit.replacing(source, statement, f"from {name} import {name}")]
        else:
            edits = _qualifying(source, name, wrong)
        yield Repair(_COST, f"`{name}` -> its member `{name}`", tuple(edits), certain=not is_called)


def _use_module(source: Source, statement: ast.ImportFrom, name: str, test: Outcome) -> Iterator[Repair]:
    uses = _uses(source, name)
    wrong = [use for use, attr in uses.items() if attr and attr not in test.names]
    if _fails_at(wrong, test) and _NO_ATTRIBUTE.search(test.message):
        others = [use for use in uses if use not in wrong]
        is_doubled = all(uses[use] == name for use in wrong)
        if others and is_doubled:
            edits = [Edit(source.path, source.start(use), source.end(use) + 1, "") for use in wrong]
        else:
            edits = [Edit.replacing(source, statement, f"import {name}"), *_qualifying(source, name, others)]
        yield Repair(_COST, f"`{name}` is the member, not its module", tuple(edits), certain=True)


def _uses(source: Source, name: str) -> dict[ast.Name, str]:
    """Return each read of the name, with the attribute that is taken from it, if any."""
    parents = syntax.parents(source.tree)
    return {use: getattr(parents[use], "attr", "") for use in global_uses(source, name)}


def _fails_at(uses: list[ast.Name], test: Outcome) -> bool:
    return any(use.lineno == test.frames[-1][1] for use in uses)


def _qualifying(source: Source, name: str, uses: list[ast.Name]) -> list[Edit]:
    return [rename_edit(source, use, name, f"{name}.{name}") for use in uses]
