"""How many of a repository's own small fixes each kind of template can write. It runs none of their code.

    python benchmarks/template_reach.py CLONE...

A fix is a commit that says so, and changes at most six lines of one function outside the tests. The templates get the
changed lines, and the clues that a test of the fix would give. They reach the fix if one draft has its syntax tree.
"""

import ast
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fleet_agent.core.candidate import edited
from fleet_agent.core.source import Source, differences, parse
from fleet_agent.diagnosis.site import PromptContext, Site
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repairs.templates.generator import TEMPLATES
from fleet_agent.repairs.templates.hints import FailureHints
from fleet_agent.repairs.templates.site import TemplateSite
from fleet_agent.repo.git import git, git_text

MAX_LINES, MAX_FIXES = 6, 400


class HintsFromFix(FailureHints):
    """The exceptions, constants and variables that the fix brings in, as if a failing test had shown them."""

    def __init__(self, old: ast.AST, new: ast.AST, path: str, lines: range) -> None:
        def added(kind: type[ast.AST]) -> list[Any]:
            before = Counter(ast.dump(node) for node in ast.walk(old) if isinstance(node, kind))
            after = [node for node in ast.walk(new) if isinstance(node, kind)]
            more = Counter(map(ast.dump, after)) - before
            return [node for node in after if ast.dump(node) in more]

        names = [node.id for node in added(ast.Name)]
        errors = [name for name in names if name.endswith(("Error", "Exception"))]
        self.tests, self.sides = [], []
        self.expected_errors = [(name, "") for name in errors]
        self.errors = [(name, path, line) for name in (*errors, "KeyError") for line in lines]
        self.unset = [node.id for node in added(ast.Name) if isinstance(node.ctx, ast.Store)]
        self.literals = [node.value for node in added(ast.Constant) if type(node.value) in (int, float, str)]
        old, new = new, old
        self.differences = [(node.value, value) for node in added(ast.Constant) for value in self.literals][:12]


def fixes(clone: str) -> Iterator[tuple[Source, Source]]:
    repo = Path(clone)
    which = ("--no-merges", "-i", "--grep=fix", "--since=2014-01-01", "--diff-filter=M")
    for entry in git_text(repo, "log", *which, "--format=%x00%H", "--numstat", "--", "*.py").split("\0")[1:]:
        commit, *rows = entry.strip().split("\n")
        code = [row.split("\t") for row in rows if row and "test" not in row]
        if len(code) == 1 and int(code[0][0]) + int(code[0][1]) <= MAX_LINES:
            path = code[0][2]
            old, new = (git(repo, "cat-file", "blob", f"{name}:{path}") for name in (f"{commit}^", commit))
            yield Source(path, old), Source(path, new)


def shape(function: str) -> str:
    """Return the syntax tree as text, without docstrings and the messages of exceptions."""
    tree = parse("if 1:\n" + function if function[:1].isspace() else function)
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.dump(tree) if tree else ""


def reached(old: Source, new: Source) -> set[str] | None:
    """Return the kinds of template that write this fix, or None if it is no change to one function's code."""
    hunks = differences(old.lines, new.lines)
    if not (hunks and old.tree and new.tree):
        return None
    lines = range(hunks[0][0], hunks[-1][1] + 2)  # with one line on each side, for what is inserted
    spans = [span for span in spans_of(old) if span.kind == "function" and span.node]
    span = next((s for s in spans if s.lines.start <= hunks[0][0] + 1 and hunks[-1][1] < s.lines.stop), None)
    if not (span and span.node):
        return None
    start, end = old.offset(span.node.lineno), old.offset(span.lines.stop)
    before, after = old.text[start:end], new.text[start : end + len(new.text) - len(old.text)]
    trees = [parse("if 1:\n" + text if text[:1].isspace() else text) for text in (before, after)]
    if not (trees[0] and trees[1]) or (wanted := shape(after)) == shape(before):
        return None
    site = Site(span, PromptContext(), lines=dict.fromkeys(lines, 1.0))
    place = TemplateSite(site, HintsFromFix(trees[0], trees[1], old.path, lines))
    found = set()
    for template in TEMPLATES:
        for draft in (draft for draft in template(place) if draft.cost < math.inf):
            text = edited(before, [edit for edit in draft.edits if edit.start >= start], start)
            kind = re.sub(r"[:`].*| \w+(Error|Exception).*", "", draft.how).strip()
            if words(text) == words(after) and shape(text) == wanted:
                found.add(f"{template.__name__}: {kind}")
    return found


def words(code: str) -> set[str]:
    """Return the names outside strings and comments. Comparing those first saves most of the parsing."""
    return set(re.findall(r"[A-Za-z_]\w*", re.sub(r"""(?s)\"\"\".*?\"\"\"|#[^\n]*|"[^"\n]*"|'[^'\n]*'""", "", code)))


def main(clones: list[str]) -> None:
    wins: defaultdict[str, Counter[str]] = defaultdict(Counter)
    total = hits = 0
    for clone in clones:
        found = (kinds for old, new in fixes(clone) if (kinds := reached(old, new)) is not None)
        for kinds in islice(found, MAX_FIXES):
            total, hits = total + 1, hits + bool(kinds)
            for kind in kinds:
                wins[kind][clone] += 1
    print(f"{hits} of {total} fixes are reached")
    for kind, counts in sorted(wins.items(), key=lambda item: -item[1].total()):
        print(f"  {kind}: {counts.total()} in {len(counts)} repositories")
    print("None:", ", ".join(t.__name__ for t in TEMPLATES if not any(k.startswith(t.__name__) for k in wins)))


if __name__ == "__main__":
    main(sys.argv[1:])
