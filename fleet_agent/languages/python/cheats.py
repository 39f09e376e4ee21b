"""Detect code that games the tests: it accesses the test runner, or makes an object that equals everything."""

import ast
from collections import Counter

from fleet_agent.languages.python import syntax

# Names that give access to the test run, or that compare equal to everything.
_RED_FLAGS = {"pytest", "_pytest", "unittest", "mock", "ANY", "_exit", "_getframe", "currentframe", "fleet_inside"}
_READS_THE_STACK = {("inspect", "stack"), ("traceback", "extract_stack"), ("traceback", "format_stack")}


def subverts(new: ast.AST, old: ast.AST | None) -> bool:
    """Whether `new` accesses the test runner, or makes an object equal to everything, and `old` did not."""
    return bool(tricks(new) - (tricks(old) if old else Counter()))


def tricks(tree: ast.AST) -> Counter[str]:
    """Count each kind of cheat in the tree."""
    found = Counter(syntax.mentioned(tree) & _RED_FLAGS)
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.name.partition(".")[0] in _RED_FLAGS:
            found[node.name] = 1
        elif isinstance(node, ast.Constant) and node.value in ("__eq__", "__ne__", "PYTEST_CURRENT_TEST"):
            found[str(node.value)] += 1
        elif isinstance(node, ast.Attribute) and (getattr(node.value, "id", ""), node.attr) in _READS_THE_STACK:
            found["stack"] += 1
        elif isinstance(node, ast.Assign) and {"__eq__", "__ne__"} & syntax.mentioned(node.targets[0]):
            found["assigned equality"] += 1
        elif isinstance(node, syntax.Function) and node.name in ("__eq__", "__ne__"):
            returns = [child.value for child in ast.walk(node) if isinstance(child, ast.Return)]
            answers = {value.value if isinstance(value, ast.Constant) else None for value in returns}
            read = {name for statement in node.body for name in syntax.mentioned(statement)}
            ignores_itself = answers == {None} and read.isdisjoint(
                [*syntax.parameters(node)[:1], "super", "isinstance"]
            )
            found["blind equality"] += answers == {node.name == "__eq__"} or ignores_itself
    return +found
