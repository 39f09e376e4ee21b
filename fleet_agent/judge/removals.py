"""What a patch takes away or switches off. Code that someone wrote on purpose as a rule had a reason."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge.inversions import changed_parts
from fleet_agent.judge.smells import changes_by_file
from fleet_agent.languages.python import syntax
from fleet_agent.languages.registry import outline
from fleet_agent.repo.change import hunks_between
from fleet_agent.repo.git_log import contents_at
from fleet_agent.repo.workspace import Workspace

_TOKEN = re.compile(r"\w+|[^\w\s(),:]")
_INTO_A_STRING = {"str", "String", "format", "f", "$"}


def only_removed(candidate: Candidate) -> str:
    """Return what the patch takes out, if it puts nothing in, and moves nothing."""
    removed = []
    for path in candidate.paths:
        patched = source_of(path, candidate.changes[path])
        imported = {word for found in outline(patched) if found.kind == "import" for word in _TOKEN.findall(found.name)}
        qualifier = re.compile(rf"\b[\w.]+\.(?=(?:{'|'.join(filter(str.isidentifier, imported)) or '$.'})\()")
        for hunk in hunks_between(candidate.baseline.source(path), patched):
            old, new = (
                Counter(_TOKEN.findall(re.sub(r"(?m)(^|\s)#.*|^\s*(import|from) .*", "", qualifier.sub("", text))))
                for text in (hunk.old, hunk.new)
            )
            gone = [word for word in (old - new) if word.isidentifier() and word != "not"]
            # Putting a value into a string another way adds nothing, unless it mends a conversion such as `repr`.
            added = set(new - old) - {"pass"}
            is_restrung = added & _INTO_A_STRING and not all(hasattr(builtins, word) for word in gone)
            if added and not (is_restrung and added <= _INTO_A_STRING | set("{}`'\"")):
                return ""
            if gone:
                removed.append(
                    ", ".join(f"`{word}`" for word in gone[:4]) if hunk.new else f"`{hunk.old.strip()[:60]}`"
                )
    return removed[0] if removed else ""


def lost_work(candidate: Candidate, workspace: Workspace) -> str:
    """Return a file that the patch deletes, with lines that are neither in HEAD nor in what the patch writes."""
    paths = [path for path in sorted(candidate.deleted) if (workspace.repo / path).exists()]
    written = b"\n".join(filter(None, candidate.changes.values())) if paths else b""
    committed = contents_at(workspace.repo, workspace.head, paths) if workspace.head else {}
    for path in paths:
        if _lines(workspace.original(path) or b"") - _lines(committed.get(path, b"")) - _lines(written):
            return path
    return ""


def _lines(content: bytes) -> set[bytes]:
    return set(map(bytes.strip, content.splitlines())) - {b""}


def flipped_option(candidate: Candidate) -> str:
    """Return a keyword argument or a setting that was True and is now False, or the other way round."""
    for path in candidate.paths:
        new = source_of(path, candidate.changes[path])
        for before, after in changed_parts(candidate.baseline.source(path), new):
            if new.tree and all(isinstance(n, ast.Constant) and isinstance(n.value, bool) for n in (before, after)):
                holder = syntax.parents(new.tree)[after]
                is_setting = isinstance(holder, ast.Assign) and not syntax.function_at(new.tree, holder.lineno)
                if is_setting or isinstance(holder, ast.keyword | ast.arguments | ast.Dict):
                    return ast.unparse(holder)[:60]
    return ""


def swallowed(candidate: Candidate) -> str:
    """Return an exception that the patch catches and does nothing about, if it reports a refusal and no slip."""
    for _, before, after in changes_by_file(candidate):
        for name in Counter(_ignored(after)) - Counter(_ignored(before)):
            is_refusal = any(test.error == "PermissionError" for test in candidate.baseline.suite.failing.values())
            if is_refusal or is_raised_on_purpose(name, candidate):
                return name
    return ""


def is_raised_on_purpose(kind: str, candidate: Candidate) -> bool:
    """Return whether one of the failing tests ended at a `raise` of that exception."""
    baseline = candidate.baseline
    ends = [test.frames[-1] for test in baseline.suite.failing.values() if test.error == kind and test.frames]
    return any(baseline.source(path).between(line, line).lstrip().startswith("raise ") for path, line in ends)


def _ignored(functions: list[syntax.Function]) -> Iterator[str]:
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.ExceptHandler) and node.type:
            if not any(isinstance(part, ast.Raise | ast.Call) for line in node.body for part in ast.walk(line)):
                yield from syntax.mentioned(node.type)
        elif isinstance(node, ast.Call) and "suppress" in syntax.mentioned(node.func):
            yield from (name for argument in node.args for name in syntax.mentioned(argument))
