"""Inspect a failing test: its code, a summary of its failure, and what it is missing."""

import ast
import difflib
import re
import sys
import textwrap
from collections.abc import Collection

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import RUN_ONCE, Outcome
from fleet_agent.diagnosis.site import Evidence
from fleet_agent.languages.python import syntax

_MAX_TEST_LINES = 12  # of a longer test, only the lines that lead up to the failure are shown
_MISSING = (
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"'(?P<owner>\w+)' (?:object )?has no attribute '(?P<name>\w+)'"),
)
# Python's error message for a class that is missing each special method.
_SPECIAL_METHOD_ERRORS = {
    "__len__": r"object of type '([A-Z]\w*)' has no len",
    "__iter__": r"'([A-Z]\w*)' object is not iterable",
    "__contains__": r"argument of type '([A-Z]\w*)' is not",
    "__getitem__": r"'([A-Z]\w*)' object is not subscriptable",
    "__setitem__": r"'([A-Z]\w*)' object does not support item assignment",
    "__lt__": r"'<' not supported between instances of '([A-Z]\w*)'",
    "__add__": r"operand type\(s\) for \+: '([A-Z]\w*)'",
    "__sub__": r"operand type\(s\) for -: '([A-Z]\w*)'",
    "__mul__": r"operand type\(s\) for \*: '([A-Z]\w*)'",
}


def find_test_node(baseline: Baseline, outcome: Outcome) -> ast.AST | None:
    """Return the test's function, or its whole module if that could not be collected."""
    tree = baseline.source(outcome.file).tree if outcome.file else None
    if tree is None or outcome.outcome == "broken":
        return tree
    found = syntax.function_at(tree, outcome.line)
    return found[1] if found else None


def evidence(baseline: Baseline, outcome: Outcome) -> Evidence:
    """Return the relevant part of the test's code and its failure, for a prompt."""
    node, source = find_test_node(baseline, outcome), baseline.source(outcome.file)
    code = ""
    if isinstance(node, syntax.Function):
        first, last = node.lineno, syntax.last_line(node)
        at = next((line for path, line in outcome.frames if path == outcome.file and first <= line <= last), last)
        if last - first >= _MAX_TEST_LINES:
            last = next((syntax.last_line(part) for part in node.body if syntax.last_line(part) >= at), last)
        start = next((part.lineno for part in node.body if last - part.lineno < _MAX_TEST_LINES), node.body[-1].lineno)
        code = textwrap.dedent(source.between(start, last)).strip("\n")
        if case := outcome.id.partition("[")[2].removesuffix("]"):
            code = f"# {', '.join(argument.arg for argument in node.args.args)} = {case[:120]}\n{code}"
    elif isinstance(node, ast.Module):
        tests = [part for _, part in syntax.statements(node) if getattr(part, "name", "").startswith("test")]
        code = "".join(source.between(syntax.first_line(part), syntax.last_line(part)) for part in tests).strip()
    return Evidence(code, summary(outcome))


def cleared_lines(baseline: Baseline, outcome: Outcome) -> set[tuple[str, int]]:
    """Return each (file, line) that a failing test ran only in assertions that passed, or in one-time set-up."""
    node = find_test_node(baseline, outcome)
    if not isinstance(node, syntax.Function):
        return set()
    test_lines = range(node.lineno, syntax.last_line(node) + 1)
    failed_at = next((line for path, line in outcome.frames if path == outcome.file and line in test_lines), 0)
    passed_checks = {
        line
        for part in node.body
        if syntax.last_line(part) < failed_at
        and re.match(r"(self\.)?assert|with [\w.]*(raises|warns|assert)", ast.unparse(part))
        for line in range(part.lineno, syntax.last_line(part) + 1)
    }
    cleared: set[tuple[str, int]] = set()
    suspect: set[tuple[str, int]] = set()
    for step, files in outcome.by_step.items():
        ran = {(path, line) for path, lines in files.items() for line in lines}
        if step in passed_checks or step == RUN_ONCE:
            cleared |= ran
        else:
            suspect |= ran
    return cleared - suspect


def summary(outcome: Outcome) -> str:
    """Return the first lines of the failure message, without addresses, timings and temporary paths."""
    lines = [
        line
        for line in outcome.message.splitlines()
        if line.strip() and not re.match(r"\s*(\+ +(where|and)|Use -v)", line)
    ]
    text = "\n".join(lines[:4])
    return re.sub(r" at 0x[0-9a-f]+|/\S*fleet-agent-\w+| in [\d.e+]+ s$|\(?[\d.]+ ?ms\)?", "", text)


def missing_definition(outcome: Outcome) -> tuple[str, str, str] | None:
    """Return (module, class, name) of a definition that the test needs but is missing. Module or class is ""."""
    for pattern in _MISSING:
        if match := pattern.search(outcome.message):
            found = match.groupdict()
            return found.get("module", ""), found.get("owner", ""), found["name"]
    for method, words in _SPECIAL_METHOD_ERRORS.items():
        if match := re.search(words, outcome.message):
            return "", match[1], method
    return None


def is_mistake_in_test(baseline: Baseline, outcome: Outcome) -> bool:
    """Return whether the test's own file uses a name that it never defines, which no other file can fix."""
    in_test = outcome.error == "NameError" and bool(outcome.frames) and outcome.frames[-1][0] == outcome.file
    return in_test and "import *" not in baseline.source(outcome.file).text


def missing_module(outcome: Outcome) -> str | None:
    match = re.match(r"ModuleNotFoundError: No module named '([\w.]+)'", outcome.message)
    return match[1] if match else None


def missing_import(outcome: Outcome) -> str | None:
    """Return the dotted name of the module, or of the name in a package, that could not be imported."""
    missing = missing_definition(outcome) if outcome.error == "ImportError" else None
    return f"{missing[0]}.{missing[2]}" if missing else missing_module(outcome)


def missing_dependency(outcome: Outcome, modules: Collection[str], declared: Collection[str]) -> str | None:
    """Describe the package that the test needs installed. Return None if it may be a typo in the project."""
    if outcome.error == "FixtureLookupError":
        return "a pytest plugin's fixture (unless its name is misspelt)"
    if "async def functions are not natively supported" in outcome.message:
        return "a pytest plugin for async tests"
    top = missing_module(outcome) or ""
    if "." in top:  # the package is there, and a part of it has moved
        return None
    own = {part for name in modules for part in name.split(".")}
    if not top or top in own or top in sys.stdlib_module_names:
        return None
    known = [*own, *sys.stdlib_module_names]
    misspelt = difflib.get_close_matches(top, known, 1, 0.85) or sorted(top) in map(sorted, own)
    return None if misspelt and top.lower() not in declared else f"the module `{top}`"
