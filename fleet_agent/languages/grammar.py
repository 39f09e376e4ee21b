"""A language that tree-sitter parses. A subclass names its grammar, and says which nodes are definitions."""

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
_MARKS = ("attribute_item", "decorator")


class ParsedLanguage(Language):
    test_or_settings: ClassVar[str]  # a pattern for the end of a path
    tricks: ClassVar[str]  # a pattern for code that accesses the test runner
    refusal: ClassVar[str]  # a pattern for code that throws or returns an error
    catching: ClassVar[str]  # a pattern for the start of code that catches every error
    # A pattern for each way to silence a tool, by what a message calls it. A group `rules` has those that it names.
    silencing: ClassVar[Mapping[str, str]]

    def grammar(self, path: str) -> object:
        """Return what the grammar's package gives for such a file."""
        raise NotImplementedError

    def definitions(self, node: Node, owner: str) -> Iterator[Definition]:
        """Yield what one statement, or one member of the class `owner`, defines."""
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
        return bool(re.search(rf"(^|/)({self.test_or_settings})$", path))

    def test_tricks(self, source: Source) -> list[str]:
        return [found[0] for found in re.finditer(self.tricks, source.text)]

    def guards(self, source: Source) -> int:
        refusal = re.compile(self.refusal.encode())
        branches = (node for node in below(self.root(source)) if node.type in BRANCHES)
        starts = {node.start_byte + found.start() for node in branches for found in refusal.finditer(node.text or b"")}
        return len(starts)  # a refusal inside nested branches counts once

    def catch_alls(self, source: Source) -> int:
        texts = (text_of(node) for node in below(self.root(source)) if node.type in ("catch_clause", "call_expression"))
        return sum(bool(re.match(self.catching, text)) and not re.search(self.refusal, text) for text in texts)

    def silencers(self, source: Source) -> Counter[str]:
        return Counter(
            name
            for directive, pattern in self.silencing.items()
            for found in re.finditer(pattern, source.text)
            for name in by_rule(directive, found.groupdict().get("rules"))
        )


def define(name: str, kind: Kind, node: Node, body: Node | None = None, owner: str = "") -> Definition:
    """Return the definition that `node` makes. Its header ends on the line where `body` starts."""
    first = node
    while (before := first.prev_named_sibling) and before.type in _MARKS:
        first = before
    start, end = lines_of(first).start, lines_of(node).stop
    header = range(start, lines_of(body or node).start + 1)
    return Definition(f"{owner}.{name}" if owner else name, kind, range(start, end), header)


def define_import(node: Node) -> Definition:
    return define(" ".join(text_of(node).split()), "import", node)


def below(node: Node) -> Iterator[Node]:
    """Yield the node, and every named node that it holds."""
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
