"""Tell a test that hangs from one that is only slow."""

import ast
from collections.abc import Collection

from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.python import syntax
from fleet_agent.repo.workspace import Workspace


def hangs(workspace: Workspace, test: Outcome, has_user_timeout: bool) -> bool:
    """Return whether a test that timed out was stuck in the project's code, rather than just slow."""
    frames = [(path, line) for path, line in test.frames if workspace.is_editable(path)]
    if _may_loop_forever(workspace, frames):
        return True
    was_in_fixture = not test.seconds and test.fixture_seconds > 0
    return has_user_timeout and (not test.frames or (bool(frames) and not was_in_fixture))


def _may_loop_forever(workspace: Workspace, frames: Collection[tuple[str, int]]) -> bool:
    """Return whether the traceback is inside an unbounded loop or a recursion."""
    for path, line in frames:
        for node in ast.walk(workspace.baseline.source(path).module):
            is_in_loop = isinstance(node, ast.While | ast.For) and line in syntax.lines_of(node)
            if is_in_loop and (not isinstance(node, ast.For) or _is_unbounded(node)):
                return True
    return len(set(frames)) < len(frames)


def _is_unbounded(loop: ast.For) -> bool:
    iterated = syntax.mentioned(loop.iter)
    body = set().union(*map(syntax.mentioned, loop.body))
    grows_its_list = iterated & body and body & {"append", "extend", "insert"}
    return bool(grows_its_list or iterated & {"count", "cycle", "repeat", "iter"})
