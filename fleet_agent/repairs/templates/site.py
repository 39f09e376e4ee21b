"""A site as the templates see it: its code, the names in scope, and their values in the failing tests."""

import ast
import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from fleet_agent.core.candidate import Edit
from fleet_agent.diagnosis.site import Site
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.references import members
from fleet_agent.repairs.repair import Repair
from fleet_agent.repairs.templates.hints import FailureHints

_LINE_COST_FACTOR = 2.0  # times the log of how much less suspicious a line is than the site's top line
_MAX_LINE_COST = 4.0
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.List, ast.Dict, ast.Set, ast.JoinedStr)
_ATOMS += (ast.ListComp, ast.DictComp, ast.SetComp)  # type: ignore[assignment]


class TemplateSite:
    def __init__(self, site: Site, hints: FailureHints) -> None:
        self.source, self.hints = site.span.source, hints
        self.path, self.lines = self.source.path, site.span.lines
        self.tree = tree = self.source.module
        found = syntax.function_at(tree, self.lines.start)
        self.owner = found[0] if found else ""
        self.outermost: syntax.Function | None = found[1] if found else None
        self._root: ast.AST = self.outermost or site.span.node or tree
        self.parents = syntax.parents(self._root)
        self._scores = site.span.statement_scores(site.lines) if site.lines else {}
        self._top_score = max(self._scores.values(), default=0.0)
        self._assignments: dict[ast.AST, dict[str, int]] = {}

    def cost(self, line: int) -> float:
        """Return the cost of editing this line: 0 for the most suspicious, and infinity if it never ran."""
        if line not in self.lines:
            return math.inf
        if not self._scores:
            return 0.0
        score = self._scores.get(line, 0.0)
        return min(_MAX_LINE_COST, _LINE_COST_FACTOR * math.log(self._top_score / score)) if score else math.inf

    def replacing(self, node: ast.AST, text: str, cost: float, how: str) -> Repair:
        """Return the repair that replaces the node with the text. The cost of its line is added."""
        edit = Edit.replacing(self.source, node, text)
        cost += self.cost(node.lineno)  # type: ignore[attr-defined]
        return Repair(cost, f"{how}: {_short(self.code(node))} -> {_short(text)}", (edit,))

    def code(self, node: ast.AST) -> str:
        return self.source.code(node)

    def atom(self, node: ast.AST) -> str:
        """Return the node's code, in parentheses if needed before an operator or a dot."""
        text = self.code(node)
        return text if isinstance(node, _ATOMS) or (isinstance(node, ast.Tuple) and text[0] == "(") else f"({text})"

    def literal(self, value: Any) -> str:
        """Return the value as code, with the quotes that the file prefers."""
        text = repr(value)
        plain = isinstance(value, str | bytes) and '"' not in text and text.count("'") == 2
        return text.replace("'", '"') if plain and self._prefers_double_quotes else text

    @cached_property
    def expressions(self) -> list[ast.expr]:
        """The expressions that the tests ran, except annotations, docstrings and the text of f-strings."""
        return [node for node in self.all_expressions if self.cost(node.lineno) < math.inf]

    @cached_property
    def all_expressions(self) -> list[ast.expr]:
        return sorted((n for n in self._walk(self._root) if isinstance(n, ast.expr)), key=self.source.start)

    @cached_property
    def statements(self) -> list[ast.stmt]:
        """The function's statements that the tests ran, and that are first on their line."""
        nodes = [node for node in self._walk(self._root) if isinstance(node, ast.stmt) and node is not self._root]
        ran = [node for node in nodes if self.cost(node.lineno) < math.inf and not self.code(node).startswith("elif")]
        leading = [node for node in ran if not self.source.lines[node.lineno - 1][: node.col_offset].strip()]
        return sorted(leading, key=self.source.start)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        return syntax.ancestors(node, self._root)

    def is_in_loop(self, node: ast.AST) -> bool:
        return any(isinstance(outer, ast.For | ast.While) for outer in self.ancestors(node))

    def is_called(self, node: ast.AST) -> bool:
        parent = self.parents.get(node)
        return isinstance(parent, ast.Call) and parent.func is node

    def function_of(self, node: ast.AST) -> syntax.Function | None:
        return next((outer for outer in self.ancestors(node) if isinstance(outer, syntax.Function)), None)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        parent = self.parents[statement]
        blocks = (getattr(parent, name, None) for name in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if isinstance(block, list) and statement in block)

    def variables(self, node: ast.AST) -> list[str]:
        """Return the variables that have been given a value by the time that the node runs."""
        in_loop = [outer for outer in self.ancestors(node) if isinstance(outer, ast.For | ast.While)]
        own = next((outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt)), node)
        until = syntax.last_line(in_loop[-1]) + 1 if in_loop and own is not node else own.lineno  # type: ignore[attr-defined]
        found: list[str] = []
        for outer in self.ancestors(node):
            if isinstance(outer, syntax.Function | ast.Lambda):
                found += syntax.parameters(outer)
                found += [name for name, line in self.assignments(outer).items() if line < until]
            elif isinstance(outer, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
                found += sorted(name for loop in outer.generators for name in syntax.defined(loop.target))
        return list(dict.fromkeys(found))

    def assignments(self, function: ast.AST) -> dict[str, int]:
        """Return the line on which each of the function's variables first gets a value."""
        if function not in self._assignments:
            lines: dict[str, int] = {}
            for node in ast.walk(function):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    if not any(isinstance(outer, ast.comprehension) for outer in self.ancestors(node)):
                        lines[node.id] = min(node.lineno, lines.get(node.id, node.lineno))
                elif isinstance(node, ast.ExceptHandler) and node.name:
                    lines.setdefault(node.name, node.lineno)
            self._assignments[function] = lines
        return self._assignments[function]

    def familiarity(self, node: ast.AST, text: str) -> float:
        """Return a discount for how often the function already has `text` next to the node's neighbours."""
        source, code = self.source, self.code(self._root) if self._root is not self.tree else ""
        before = re.search(r"(\w+\W{0,3}|\S+ ?)\Z", source.text[max(0, source.start(node) - 30) : source.start(node)])
        after = re.match(r"\W{1,3}\w*|\s*\S+", source.text[source.end(node) : source.end(node) + 30])
        counts = [code.count(before[0] + text) if before else 0, code.count(text + after[0]) if after else 0]
        return min(2.0, 0.6 * sum(map(math.log1p, counts)))

    def kinds(self, expression: str) -> set[str]:
        """Return the types that a variable or an attribute had in the failing tests, and marks such as `=empty`."""
        return self.seen.get(expression, set())

    def types(self, expression: str) -> set[str]:
        return {kind for kind in self.kinds(expression) if not kind.startswith("=")}

    @cached_property
    def seen(self) -> dict[str, set[str]]:
        """The observed `kinds` of each variable and attribute in the function."""
        lines = syntax.lines_of(self.outermost) if self.outermost else range(0)
        found: dict[str, set[str]] = {}
        for test in self.hints.tests:
            for values in (values for line, values in test.values.get(self.path, {}).items() if line in lines):
                for expression, kinds in values.items():
                    found.setdefault(expression, set()).update(kinds)
        return found

    @cached_property
    def unread(self) -> set[str]:
        functions = [node for node in ast.walk(self._root) if isinstance(node, syntax.Function)]
        return {name for function in functions for name in syntax.unread(function)}

    @cached_property
    def used(self) -> Counter[str]:
        """How often the function has each name, attribute and subscript."""
        return Counter(
            self.code(n) for n in self.all_expressions if isinstance(n, ast.Name | ast.Attribute | ast.Subscript)
        )

    @cached_property
    def members(self) -> dict[tuple[str, str], ast.stmt]:
        return members(self.source)

    @cached_property
    def globals(self) -> set[str]:
        return syntax.defined(self.tree)

    @cached_property
    def module_calls(self) -> list[ast.Call]:
        return list(self.source.nodes(ast.Call))

    @cached_property
    def indent_unit(self) -> str:
        """One level of indentation."""
        function = self.outermost
        if function and function.body[0].lineno > function.lineno:
            return " " * max(2, function.body[0].col_offset - function.col_offset)
        return "    "

    @cached_property
    def _prefers_double_quotes(self) -> bool:
        text = self.source.text.replace('"""', "")
        return text.count('"') >= text.count("'")

    def _walk(self, node: ast.AST) -> Iterator[ast.AST]:
        yield node
        for field, value in ast.iter_fields(node):
            for child in value if isinstance(value, list) else [value]:
                skipped = field in ("annotation", "returns", "format_spec", "pattern")
                if not isinstance(child, ast.AST) or skipped or syntax.is_docstring(child):
                    continue
                if not isinstance(node, ast.JoinedStr):
                    yield from self._walk(child)
                elif isinstance(child, ast.FormattedValue) and self._has_valid_position(child):
                    yield from self._walk(child.value)

    def _has_valid_position(self, part: ast.FormattedValue) -> bool:
        """Return whether this part of an f-string has the right position. Before Python 3.12, it may not."""
        value = part.value
        return (value.end_lineno or 0) <= len(self.source.lines) and self.code(value) == ast.unparse(value)


def _short(code: str) -> str:
    code = " ".join(code.split())
    return f"`{code if len(code) <= 48 else code[:45] + '...'}`"
