"""Flatten very deep Python syntax trees, so that `ast.dump`, `ast.unparse` and recursive walks do not overflow.

A sum of 700 terms is 700 levels deep, and so is a chain of 700 `elif`s. Such code is cut into pieces that become
siblings. Every node keeps its position, and different code still gives different trees, but the result must not be
compiled.
"""

import ast
from typing import Any

_MAX_EXPRESSION_DEPTH = 80
_MAX_ELIFS = 40


def limit_depth(tree: ast.Module) -> ast.Module:
    """Flatten the tree in place, and return it. Ordinary code is not changed."""
    _Statements().visit(tree)
    return tree


class _Statements(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        if _is_short(node, _MAX_EXPRESSION_DEPTH):
            return node
        if isinstance(node, ast.expr):
            return _Expression().split(node)
        if isinstance(node, ast.If):
            _flatten_elifs(node)
        return self.generic_visit(node)


class _Expression(ast.NodeTransformer):
    def __init__(self) -> None:
        self._pieces: list[ast.expr] = []
        self._depth = 0

    def split(self, node: ast.expr) -> ast.expr:
        """Return the expression or, if it is too deep, a tuple of its pieces with `...` where each was cut out."""
        self._pieces.append(node)
        for piece in self._pieces:  # the list grows during the loop
            self.generic_visit(piece)
        return node if len(self._pieces) == 1 else ast.copy_location(ast.Tuple(self._pieces, ast.Load()), node)

    def visit(self, node: ast.AST) -> ast.AST:
        room = _MAX_EXPRESSION_DEPTH - self._depth
        if isinstance(node, ast.Constant | ast.Name) or _is_short(node, room):
            return node
        if room <= 0 and isinstance(node, ast.expr) and not isinstance(node, ast.JoinedStr | ast.FormattedValue):
            self._pieces.append(node)
            return ast.copy_location(ast.Constant(...), node)
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        return node


def _flatten_elifs(node: ast.If) -> None:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(following := chain[-1].orelse[0], ast.If):
        chain.append(following)
    if len(chain) > _MAX_ELIFS:
        for branch in chain[:-1]:
            branch.orelse = []
        node.orelse += chain[1:]


def _is_short(node: Any, characters: int) -> bool:
    """Return whether the node has at most this many characters, and so at most this many levels."""
    is_one_line = hasattr(node, "lineno") and node.lineno == node.end_lineno
    return is_one_line and node.end_col_offset - node.col_offset <= characters
