"""Small questions about Python syntax trees."""

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = (ast.If, ast.Try, ast.With, ast.ExceptHandler)


def statements(node: ast.AST, owner: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Every statement outside functions, with the dotted name of the class that holds it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            yield owner, child
            yield from statements(child, qualified(owner, child.name))
        elif isinstance(child, _BLOCKS) and any(isinstance(n, Function | ast.ClassDef) for n in ast.walk(child)):
            yield from statements(child, owner)
        elif isinstance(child, ast.stmt):
            yield owner, child


def qualified(owner: str, name: str) -> str:
    return f"{owner}.{name}" if owner else name


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def code_of(function: Function) -> list[ast.stmt]:
    return function.body[1:] if is_docstring(function.body[0]) else function.body


def is_stub(function: Function) -> bool:
    """Whether the body holds only `pass`, `...` or `raise NotImplementedError`."""
    return all(
        isinstance(node, ast.Pass)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or (isinstance(node, ast.Raise) and "NotImplementedError" in mentioned(node))
        for node in function.body
    )


def mentioned(node: ast.AST) -> set[str]:
    """The names and attributes used under `node`."""
    return {
        child.id if isinstance(child, ast.Name) else child.attr
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.Attribute)
    }


def defined(node: ast.AST) -> set[str]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, Function | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return {name for child in ast.iter_child_nodes(node) for name in defined(child)}


def imported(tree: ast.AST) -> list[str]:
    """Dotted names that may be modules which the code imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
