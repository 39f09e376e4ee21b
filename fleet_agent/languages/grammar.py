"""The base class for languages parsed with tree-sitter. A subclass gives its grammar and its definition nodes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import ClassVar, Literal

from tree_sitter import Language as Grammar
from tree_sitter import Node, Parser

from fleet_agent.core.source import Source
from fleet_agent.languages.directives import by_rule
from fleet_agent.languages.language import Definition, Language

Kind = Literal["function", "class", "variable", "import"]
BRANCHES = ("if_statement", "if_expression", "ternary_expression", "match_arm", "switch_case", "expression_case")
_DECORATORS = ("attribute_item", "decorator")


class ParsedLanguage(Language):
    test_or_settings_pattern: ClassVar[str]  # matches the end of a path
    test_access_pattern: ClassVar[str]  # matches code that accesses the test runner
    raise_pattern: ClassVar[str]  # matches code that throws or returns an error
    catch_pattern: ClassVar[str]  # matches the start of code that catches every error
    # A pattern for each way to silence a linter, by its name in messages. The group `rules` captures the rules.
    silencer_patterns: ClassVar[Mapping[str, str]]

    def grammar(self, path: str) -> object:
        """Return the tree-sitter grammar for this file."""
        raise NotImplementedError

    def definitions(self, node: Node, owner: str) -> Iterator[Definition]:
        """Yield the definitions in one statement, or in one member of the class `owner`."""
        raise NotImplementedError

    def root(self, source: Source) -> Node:
        return _parsed(self, source)

    def members(self, parent: Node | None, owner: str) -> Iterator[Definition]:
        for node in parent.named_children if parent else ():
            yield from self.definitions(node, owner)

    def outline(self, source: Source) -> list[Definition]:
        try:
            return list(self.members(self.root(source), ""))
        except RecursionError:  # objects or modules nested hundreds deep
            return []

    def syntax_error(self, source: Source) -> str:
        node = self.root(source)
        if not node.has_error:
            return ""
        while inner := next((child for child in node.children if child.has_error), None):
            node = inner
        word = (text_of(node).split() or [node.type])[0][:40]
        what = f"`{node.type}` is missing" if node.is_missing else f"unexpected `{word}`"
        return f"line {lines_of(node).start}: {what}"

    def is_test_or_settings(self, path: str) -> bool:
        return bool(re.search(rf"(^|/)({self.test_or_settings_pattern})$", path))

    def test_tricks(self, source: Source) -> list[str]:
        return [found[0] for found in re.finditer(self.test_access_pattern, source.text)]

    def guards(self, source: Source) -> int:
        raising = re.compile(self.raise_pattern.encode())
        branches = (node for node in walk(self.root(source)) if node.type in BRANCHES)
        starts = {node.start_byte + found.start() for node in branches for found in raising.finditer(node.text or b"")}
        return len(starts)  # a `throw` inside nested branches counts once

    def catch_alls(self, source: Source) -> int:
        nodes = [node for node in walk(self.root(source)) if node.type in ("catch_clause", "call_expression")]
        handlers = [text for text in map(text_of, nodes) if re.match(self.catch_pattern, text)]
        return sum(not re.search(self.raise_pattern, text) for text in handlers)

    def silencers(self, source: Source) -> Counter[str]:
        return Counter(
            name
            for directive, pattern in self.silencer_patterns.items()
            for found in re.finditer(pattern, source.text)
            for name in by_rule(directive, found.groupdict().get("rules"))
        )


def define(name: str, kind: Kind, node: Node, body: Node | None = None, owner: str = "") -> Definition:
    """Return the definition that `node` makes. Its header ends on the line where `body` starts."""
    first = node
    while (before := first.prev_named_sibling) and before.type in _DECORATORS:
        first = before
    start, end = lines_of(first).start, lines_of(node).stop
    header = range(start, lines_of(body or node).start + 1)
    return Definition(f"{owner}.{name}" if owner else name, kind, range(start, end), header)


def define_import(node: Node) -> Definition:
    return define(" ".join(text_of(node).split()), "import", node)


def walk(node: Node) -> Iterator[Node]:
    """Yield the node and all named nodes below it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += node.named_children


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Node, name: str) -> str:
    return text_of(node.child_by_field_name(name))


def lines_of(node: Node) -> range:
    (first, _), (last, column) = node.start_point, node.end_point
    return range(first + 1, max(first + 2, last + 1 + (column > 0)))


@lru_cache(maxsize=128)
def _parsed(language: ParsedLanguage, source: Source) -> Node:
    return Parser(Grammar(language.grammar(source.path))).parse(source.text.encode(errors="replace")).root_node
