"""Functions whose results were stored at import. New code in such a function leaves the old results in place."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.outcome import Place
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax

_KEEPS = re.compile(r"(?i)cache|memo")
_MUTATORS = {"append", "add", "extend", "insert", "update", "setdefault", "appendleft"}
Function = syntax.Function


def outdates_stored_result(baseline: Baseline, edit: Edit) -> bool:
    """Return whether the edited function ran at import, and a test that a screen runs may read what came of that."""
    source = baseline.source(edit.path)
    first, last = source.line_at(edit.start), source.line_at(edit.end)
    outer = _function_at(baseline, (edit.path, first)) if baseline.suite.import_calls else None
    if outer is None:
        return False
    around = [inner for inner in _nested(outer) if inner.body[0].lineno <= first and last <= syntax.last_line(inner)]
    return _may_be_read(baseline, edit.path, max(around, key=syntax.first_line, default=outer))


@lru_cache(maxsize=256)
def _nested(function: Function) -> list[Function]:
    return [node for node in ast.walk(function) if isinstance(node, Function)]


@lru_cache(maxsize=256)
def _may_be_read(baseline: Baseline, path: str, function: Function) -> bool:
    suite, lines = baseline.suite, syntax.lines_of(function)
    chains = [chain for chain in suite.import_calls if chain[-1] == (path, lines.start)]
    if not chains:
        return False
    guards = [test for test in suite.passing.values() if any(line in lines for line in test.covered.get(path, ()))]
    tests = [*suite.failing.values(), *guards]
    ran = {(file, line) for test in tests for file, numbers in test.covered.items() for line in numbers}
    words = set(re.findall(r"\w+", " ".join(baseline.source(file).between(line, line) for file, line in ran)))
    holders: set[str] = set()
    for file, line in {chain[0] for chain in chains}:
        statement = _statement_at(baseline.source(file), line)
        # pytest's hooks, and the decorators of a test or a fixture, hand over values under no name of their own.
        if statement is None or getattr(statement, "name", "").startswith("pytest_"):
            return True
        if any((file, own) in ran for own in syntax.lines_of(statement)):
            return True
        holders |= _receivers(statement)
    for place in {place for chain in chains for place in chain[1:]}:
        if caller := _function_at(baseline, place):
            holders |= _stores(caller)
    files = {file for file, _ in ran} | {chain[0][0] for chain in chains}
    return not words.isdisjoint(_with_derived(holders, [baseline.source(file) for file in files]))


def _statement_at(source: Source, line: int) -> ast.stmt | None:
    found = [node for _, node in syntax.statements(source.tree) if line in syntax.lines_of(node)] if source.tree else []
    return found[-1] if found else None


def _function_at(baseline: Baseline, place: Place) -> Function | None:
    tree = baseline.source(place[0]).tree
    found = syntax.function_at(tree, place[1]) if tree else None
    return found[1] if found else None


def _receivers(statement: ast.stmt) -> set[str]:
    """Return the names through which a module's statement may keep a result."""
    if isinstance(statement, Function | ast.ClassDef):
        return {statement.name}
    return syntax.defined(statement) | {name for node in _changed(statement) for name in syntax.mentioned(node)}


def _stores(function: Function) -> set[str]:
    """Return the names through which a function may keep a result beyond its call, its own among them."""
    own = {*syntax.parameters(function), *syntax.variables(function)} - {"cls"}
    names = {name for node in ast.walk(function) if isinstance(node, ast.Global) for name in node.names}
    for node in _changed(function):
        if own.isdisjoint(name.id for name in ast.walk(node) if isinstance(name, ast.Name)):
            names |= syntax.mentioned(node)
    remembers = any(map(_KEEPS.search, syntax.mentioned(function)))
    return names | ({function.name} if remembers else set())


def _changed(code: ast.AST) -> Iterator[ast.expr]:
    """Yield the objects that the code stores something in."""
    for node in ast.walk(code):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            yield node.value
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
            yield node.func.value


def _with_derived(names: set[str], sources: list[Source]) -> set[str]:
    """Add the names that these files' top-level statements make from the given ones."""
    links = [link for source in sources for link in _links(source)]
    while more := {name for used, made in links if not used.isdisjoint(names) for name in made} - names:
        names = names | more
    return names


@lru_cache(maxsize=256)
def _links(source: Source) -> list[tuple[set[str], set[str]]]:
    """Return the names that each statement uses at import, with those that it keeps something under."""
    links = []
    for _, node in syntax.statements(source.tree) if source.tree else ():
        if isinstance(node, ast.ImportFrom):
            links += [({alias.name}, {alias.asname}) for alias in node.names if alias.asname]
        elif isinstance(node, Function):
            used = {name for part in (*node.decorator_list, node.args) for name in syntax.mentioned(part)}
            links.append((used, {node.name, *syntax.parameters(node)} - {"self", "cls"}))
        elif not isinstance(node, ast.ClassDef):
            links.append((syntax.mentioned(node), _receivers(node)))
    return links
