"""Whether a patch takes a branch or an assertion out of the functions that it changes."""

import ast
from collections.abc import Sequence, Set

from fleet_agent.languages.python import syntax

_LOOPS = (ast.While, ast.For)
_BRANCHES = (*_LOOPS, ast.If, ast.IfExp, ast.ExceptHandler, ast.Raise)


def drops_one(
    before: list[syntax.Function], after: list[syntax.Function], runs: Sequence[Set[int]], asked: Set[int]
) -> bool:
    """A branch may go if passing tests took it both ways, since they still pass, or if a linter asks for that.

    `runs` has the lines of each passing test, and `asked` those at which a linter wants simpler code.
    """
    old, new = ([n for f in side for n in ast.walk(f) if not syntax.is_unwritten(n)] for side in (before, after))
    if _count(new, _LOOPS) < _count(old, _LOOPS) and _calls(new) - _calls(old):  # a loop has given way to a call
        replaced = {node for function in before for node in _part_of_a_loop(function)}
        old = [node for node in old if node not in replaced]
    if _count(new, _BRANCHES) >= _count(old, _BRANCHES):
        return False
    kept = {_head(node) for node in new if isinstance(node, _BRANCHES)}
    lost = [node for node in old if isinstance(node, _BRANCHES) and _head(node) not in kept]
    is_asked = any(node.lineno in asked for node in lost)
    return not (is_asked or (lost and all(_went_both_ways(node, runs) for node in lost)))


def changes_assertion(before: list[syntax.Function], after: list[syntax.Function]) -> bool:
    """One may give way to a new condition on one of its names, which raises."""
    old, new = ([node for function in side for node in ast.walk(function)] for side in (before, after))
    known = {_head(node) for node in old if isinstance(node, ast.If)}
    raising = (node for node in new if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise))
    checked = [syntax.mentioned(node.test) for node in raising if _head(node) not in known]
    now = {ast.dump(node.test) for node in new if isinstance(node, ast.Assert)}
    gone = (node.test for node in old if isinstance(node, ast.Assert) and ast.dump(node.test) not in now)
    return any(not any((syntax.mentioned(test) - {"self"}) & names for names in checked) for test in gone)


def _part_of_a_loop(function: syntax.Function) -> set[ast.AST]:
    """Return the loops with all that they hold, and the conditions that finish their work. Never what refuses."""
    loops = [node for node in ast.walk(function) if isinstance(node, _LOOPS)]
    later = (n for n in ast.walk(function) if isinstance(n, ast.If) and any(n.lineno > loop.lineno for loop in loops))
    finishing = {node for node in later if not isinstance(node.body[-1], ast.Return | ast.Raise)}
    return {node for loop in loops for node in ast.walk(loop) if not isinstance(node, ast.Raise)} | finishing


def _went_both_ways(branch: ast.AST, runs: Sequence[Set[int]]) -> bool:
    """A body on the line of its condition counts as run whichever way that went, and so shows nothing."""
    if not isinstance(branch, ast.If):
        return False
    return {branch.body[0].lineno in lines for lines in runs if branch.lineno in lines} == {True, False}


def _head(node: ast.AST) -> str:
    return ast.unparse(node).partition("\n")[0]


def _count(nodes: list[ast.AST], kinds: tuple[type[ast.AST], ...]) -> int:
    return sum(isinstance(node, kinds) for node in nodes)


def _calls(nodes: list[ast.AST]) -> set[str]:
    return {ast.dump(node) for node in nodes if isinstance(node, ast.Call | ast.comprehension)}
