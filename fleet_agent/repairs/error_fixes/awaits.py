"""A missing `await`."""

import ast
import re
from collections.abc import Iterator, Sequence

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import files_mentioning
from fleet_agent.repairs.history.return_values import awaiting, is_used_as_coroutine
from fleet_agent.repairs.repair import Repair

_ASYNCIO = {"asyncio.sleep", "asyncio.gather", "asyncio.wait_for", "asyncio.wait", "asyncio.to_thread"}


def missing_awaits(baseline: Baseline, tests: Sequence[Outcome]) -> Iterator[Repair]:
    """Yield repairs that await the coroutine calls which the tests ran: each call alone, and all in a file."""
    error_says_so = any(re.search("coroutine|Future|Task", test.message) for test in tests)
    known: list[Edit] = []
    for path in sorted({path for test in tests for path in test.covered if b"async " in baseline.source(path).content}):
        source, ran = baseline.source(path), {line for test in tests for line in test.covered.get(path, ())}
        for call, parent in _unawaited(source):
            if call.lineno in ran:
                edit = awaiting(source, call, parent)
                called = source.code(call.func)
                how, is_coroutine = f"await `{called}`", _is_coroutine(baseline, called)
                # A method's name proves little, since any `get` shares it with some coroutine of a large project.
                is_dropped = isinstance(parent, ast.Expr) and called.rpartition(".")[0] in ("", "self", "asyncio")
                if is_coroutine and (error_says_so or is_dropped):
                    known.append(edit)
                    yield Repair(2.5, how, (edit,), certain=True)
                elif error_says_so or is_coroutine:
                    yield Repair(3.5, how, (edit,))
    for path in dict.fromkeys(edit.path for edit in known):
        yield Repair(0.5, "await the coroutines", tuple(edit for edit in known if edit.path == path), certain=True)


def _unawaited(source: Source) -> Iterator[tuple[ast.Call, ast.AST]]:
    for function in source.nodes(ast.AsyncFunctionDef):
        for parent in ast.walk(function):
            if not is_used_as_coroutine(source, parent):
                yield from ((child, parent) for child in ast.iter_child_nodes(parent) if isinstance(child, ast.Call))


def _is_coroutine(baseline: Baseline, called: str) -> bool:
    name = called.rpartition(".")[2]
    if called in _ASYNCIO or not name.isidentifier():
        return called in _ASYNCIO
    nodes = (
        node for source in files_mentioning(baseline, f"def {name}") for _, node in syntax.statements(source.module)
    )
    return any(isinstance(node, ast.AsyncFunctionDef) and node.name == name for node in nodes)
