"""Helpers for Python syntax trees."""

import ast
from collections.abc import Iterator
from functools import lru_cache

Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = (ast.If, ast.Try, ast.With, ast.ExceptHandler)


def statements(node: ast.AST, owner: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Yield every statement outside functions, with the dotted name of the class that holds it."""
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


def module_name(path: str) -> str:
    """Return `cart` for both `shop/cart.py` and `shop/cart/__init__.py`."""
    return path.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])


def last_line(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def lines_of(node: ast.stmt) -> range:
    return range(first_line(node), last_line(node) + 1)


def function_at(tree: ast.AST, line: int) -> tuple[str, Function] | None:
    """Return the outermost function that holds the line, with the dotted name of its class."""
    return _functions_by_line(tree).get(line)


@lru_cache(maxsize=256)
def _functions_by_line(tree: ast.AST) -> dict[int, tuple[str, Function]]:
    return {line: found for found in _functions(tree) for line in lines_of(found[1])}


@lru_cache(maxsize=256)
def _functions(tree: ast.AST) -> list[tuple[str, Function]]:
    return [(owner, node) for owner, node in statements(tree) if isinstance(node, Function)]


@lru_cache(maxsize=64)
def functions_by_shape(tree: ast.AST) -> dict[str, Function]:
    """Return the functions and methods, keyed by class and syntax tree, ignoring position and formatting."""
    return {owner + ast.dump(node): node for owner, node in _functions(tree)}


@lru_cache(maxsize=16)
def parents(tree: ast.AST | None) -> dict[ast.AST, ast.AST]:
    return {child: node for node in (ast.walk(tree) if tree else ()) for child in ast.iter_child_nodes(node)}


def ancestors(node: ast.AST, root: ast.AST | None) -> Iterator[ast.AST]:
    """Yield the node's parent, its parent's parent, and so on up to `root`."""
    parent_of = parents(root)
    while node in parent_of:
        node = parent_of[node]
        yield node


def own_lines(function: Function, line: int) -> set[int]:
    """Return the body lines of the innermost function at `line`, without those of its nested functions."""
    bodies = _bodies(function)
    inner = min((body for body in bodies if line in body), key=len, default=bodies[0])
    return set(inner).difference(*(body for body in bodies if len(body) < len(inner)))


@lru_cache(maxsize=256)
def _bodies(function: Function) -> list[range]:
    nested = [node for node in ast.walk(function) if isinstance(node, Function)]
    return [range(first_line(node.body[0]), last_line(node) + 1) for node in nested]


def parameters(function: Function | ast.Lambda) -> list[str]:
    given = function.args
    return [arg.arg for arg in (*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg) if arg]


def variables(function: Function) -> list[str]:
    """Return the names that the function assigns to, in the order of their first assignment."""
    stored = [node for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return list(dict.fromkeys(node.id for node in sorted(stored, key=lambda node: (node.lineno, node.col_offset))))


def unread(function: Function) -> set[str]:
    """Return the parameters and variables that the function never reads."""
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    bound = {*parameters(function), *(node.id for node in names if isinstance(node.ctx, ast.Store))}
    read = {node.id for node in names if not isinstance(node.ctx, ast.Store)}
    return {name for name in bound - read - {"self", "cls"} if not name.startswith("_")}


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def code_of(function: Function) -> list[ast.stmt]:
    """Return the function's body without its docstring."""
    return function.body[1:] if is_docstring(function.body[0]) else function.body


def is_stub(function: Function) -> bool:
    """Return whether the body holds only `pass`, `...` or `raise NotImplementedError`."""
    return all(
        isinstance(node, ast.Pass)
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        or is_unwritten(node)
        for node in function.body
    )


def is_unwritten(node: ast.AST) -> bool:
    """Return whether the node is `raise NotImplementedError`."""
    return isinstance(node, ast.Raise) and "NotImplementedError" in mentioned(node)


def mentioned(node: ast.AST) -> set[str]:
    """Return the names and attributes used under `node`."""
    return {
        child.id if isinstance(child, ast.Name) else child.attr
        for child in ast.walk(node)
        if isinstance(child, ast.Name | ast.Attribute)
    }


def called_name(call: ast.Call) -> str:
    """Return the last part of what is called: `get` for both `get()` and `cache.get()`."""
    return getattr(call.func, "id", getattr(call.func, "attr", ""))


def defined(node: ast.AST) -> set[str]:
    """Return the names that a statement binds in its own scope."""
    if isinstance(node, Function | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return {name for child in ast.iter_child_nodes(node) for name in defined(child)}


def imported(tree: ast.AST, path: str = "") -> list[str]:
    """Return the dotted names of all modules that the code may import. `path` resolves relative imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            module = ".".join(filter(None, [*package, node.module]))
            names += [module, *(qualified(module, alias.name) for alias in node.names)]
    return [name for name in names if name]
