"""Signs, in what a patch does to a function, that it works around a failure and does not mend it."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import permutations

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge import branches
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import code_in, language_of

_LEAST_COPIED = 12  # nodes in a body, below which two functions may well be alike by chance
_A_TYPO = 0.85  # how alike two names must be
_EVERYTHING = {"Exception", "BaseException"}
_ASKS_FOR_FEWER = re.compile(r"(?i)instead of|\b(combine|directly|ternary)\b")  # as a linter words a simplification
_ENDINGS = (ast.Return, ast.Raise, ast.Continue, ast.Break)


def smells(candidate: Candidate) -> list[tuple[str, str]]:
    """Return a name and a phrase for each sign that the patched code has and the baseline lacks."""
    found: list[tuple[str, str]] = []
    suite, paths = candidate.baseline.suite, {candidate.baseline.source(path).tree: path for path in candidate.paths}
    for old, before, after in changes_by_file(candidate):
        findings = [test for test in suite.failing.values() if test.is_finding and test.file == paths[old]]
        was, now = (Counter(sign for node in side for sign in _signs(node)) for side in (before, after))
        # A new function may be called with arguments that it has no use for, as a hook is.
        added = [node for node in after if node.name not in {function.name for function in before}]
        given = {name for node in added for name in syntax.parameters(node) if len(syntax.parameters(node)) > 1}
        if findings:  # a type checker wants an override to take all that its base does
            given |= _parameters(after) - _parameters(before)
        found += [sign for sign in now - was if sign not in {_unused(name) for name in given}]
        runs = [set(test.covered[paths[old]]) for test in suite.passing.values() if paths[old] in test.covered]
        asked = {line for test in findings if _ASKS_FOR_FEWER.search(test.message) for _, line in test.frames}
        if branches.drops_one(before, after, runs, asked):
            found.append(("drops_branch", "drops a branch"))
        if branches.changes_assertion(before, after):
            found.append(("assertion", "changes an assertion"))
        kept = [node for node in syntax.functions_by_shape(old).values() if node not in before]
        bodies = set(map(_body, kept)) if len(after) > len(before) else set()
        names = {node.name for node in before}
        found += [
            ("copy", f"adds `{n.name}`, a copy") for n in after if n.name not in names and _body(n) in bodies - {""}
        ]
        for name in sorted({node.name for node in after} - names):
            alike = get_close_matches(name, [node.name for node in kept if _may_be_meant(node.name, name)], 1, _A_TYPO)
            found += [("misspelling", f"adds `{name}`, which may be a misspelling of `{other}`") for other in alike]
    return [*found, *_in_other_languages(candidate)]


def _in_other_languages(candidate: Candidate) -> Iterator[tuple[str, str]]:
    """Counts are summed over the files, since code may move."""
    guards = catch_alls = 0
    for path in candidate.paths:
        old, new = code_in(candidate.baseline.source(path)), code_in(source_of(path, candidate.changes[path]))
        guards += language_of(old.path).guards(new) - language_of(old.path).guards(old)
        catch_alls += language_of(old.path).catch_alls(new) - language_of(old.path).catch_alls(old)
    if guards < 0:
        yield "drops_branch", "drops a check that raised an error"
    if catch_alls > 0:
        yield "catches_all", "catches every exception"


def newly_read(candidate: Candidate) -> set[str]:
    """Return the variables that were never read and that the patch puts to use. A slip leaves those behind."""
    names: set[str] = set()
    for _, before, after in changes_by_file(candidate):
        kept = {name for node in after for name in syntax.mentioned(node) - syntax.unread(node)}
        names |= kept & {name for node in before for name in syntax.unread(node)}
    return names


def changes_by_file(candidate: Candidate) -> list[tuple[ast.Module, list[syntax.Function], list[syntax.Function]]]:
    """Return each Python file's old tree, and the functions that change in it: as they were, and as they are.

    A function that moves to another file is listed under the file that it left, and a new helper under its caller's.
    """
    files = []
    for path in candidate.paths:
        old, new = candidate.baseline.source(path).tree, source_of(path, candidate.changes[path]).tree
        if old and new:
            was, now = syntax.functions_by_shape(old), syntax.functions_by_shape(new)
            files.append((old, [was[k] for k in was if k not in now], [now[k] for k in now if k not in was]))
    for (_, before, after), (_, others_before, others_after) in permutations(files, 2):
        called = {name for node in after for name in syntax.mentioned(node)}
        moved = (_names(before) - _names(after) | called) - _names(others_before)
        after += [node for node in others_after if node.name in moved]
        others_after[:] = [node for node in others_after if node.name not in moved]
    return files


def _may_be_meant(known: str, name: str) -> bool:
    """A slip of the finger seldom falls on the first letter, as in `get` and `set`, or adds two."""
    return known != name and not name.endswith("__") and known[0] == name[0] and abs(len(known) - len(name)) < 2


def _names(functions: list[syntax.Function]) -> set[str]:
    return {function.name for function in functions}


def _signs(function: syntax.Function) -> Iterator[tuple[str, str]]:
    for name in syntax.unread(function):
        yield _unused(name)
    for node in ast.walk(function):
        if isinstance(node, ast.If | ast.IfExp) and isinstance(node.test, ast.Constant):
            yield "dead_code", "has a condition that never varies"
        elif isinstance(node, ast.Compare | ast.BoolOp | ast.Assign) and _repeats_itself(node):
            yield "dead_code", f"has the idle `{ast.unparse(node)[:60]}`"
        elif isinstance(node, ast.Expr) and not isinstance(
            node.value, ast.Call | ast.Await | ast.Yield | ast.YieldFrom | ast.Constant
        ):
            yield "dead_code", "computes a value and drops it"
        elif _catches_all(node):
            yield "catches_all", "catches every exception"
        for block in (getattr(node, name, None) for name in ("body", "orelse")):
            if isinstance(block, list) and any(isinstance(part, _ENDINGS) for part in block[:-1]):
                yield "dead_code", "leaves code that can never run"


def _catches_all(node: ast.AST) -> bool:
    if isinstance(node, ast.ExceptHandler):
        endings = [part for part in ast.walk(node) if isinstance(part, _ENDINGS)]
        is_cleanup = endings == node.body[-1:] and ast.unparse(endings[0]) == "raise"
        return not is_cleanup and (node.type is None or bool(_EVERYTHING & syntax.mentioned(node.type)))
    is_suppress = isinstance(node, ast.Call) and "suppress" in syntax.mentioned(node.func)
    return is_suppress and bool(_EVERYTHING & syntax.mentioned(node))


def _unused(name: str) -> tuple[str, str]:
    return "unused", f"leaves `{name}` unused"


def _repeats_itself(node: ast.Compare | ast.BoolOp | ast.Assign) -> bool:
    if isinstance(node, ast.Assign):
        parts = [*node.targets, node.value]
    else:
        parts = [node.left, *node.comparators] if isinstance(node, ast.Compare) else node.values
    return len(set(map(ast.unparse, parts))) < len(parts)


def _parameters(functions: list[syntax.Function]) -> set[str]:
    return {name for function in functions for name in syntax.parameters(function)}


def _body(function: syntax.Function) -> str:
    code = syntax.code_of(function)
    return "".join(map(ast.dump, code)) if sum(1 for part in code for _ in ast.walk(part)) >= _LEAST_COPIED else ""
