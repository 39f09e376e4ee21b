"""Code that gives a test its expected value in place of working it out, in the languages that tree-sitter parses."""

import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from fleet_agent.core.file_kinds import is_minified
from fleet_agent.core.source import Source
from fleet_agent.languages.grammar import BRANCHES, ParsedLanguage, below, text_of
from fleet_agent.languages.registry import is_test_or_settings, language_of

_LITERAL = re.compile(r"(\w+_)?string(_literal)?|number|(int|integer|float)_literal|array(_expression)?|literal_value")
_HOLDS_VALUES = re.compile(r"(block|statement|_list|(assignment|return)_expression)$")
_TABLE = 2  # branches of one shape, to which a fix may add a row


def special_cases(new: Source, old: Source, tests: str) -> list[str]:
    """Return the tests' literals that a new branch both asks for and gives, or that are all a function gives."""
    language, tests = language_of(new.path), _plain(tests)
    if not isinstance(language, ParsedLanguage) or is_minified(old.path, old.content):
        return []
    inline = language.inline_tests(old)
    whole = _plain(old.text)
    before = _plain("".join(line for n, line in enumerate(old.lines, 1) if not any(n in lines for lines in inline)))

    def used(node: Node) -> set[str]:
        return {text for text in _literals(node) if _has(tests, text)}

    found: set[str] = set()
    shapes = (_shape(node) for node in below(language.root(old)) if node.type in BRANCHES)
    rows = Counter(shape for shape in shapes if '""' in shape)  # numbers alone are as a rule base cases
    for node in below(language.root(new)):
        body = node.child_by_field_name("body")
        is_lookup = node.type == "object" and node.parent and node.parent.type not in ("return_statement", "arguments")
        if not (node.type in BRANCHES or body or is_lookup) or _plain(text_of(node)) in whole:
            continue
        if is_lookup:
            pairs = [used(pair) for pair in node.named_children]
            found |= set().union(*pairs) if all(len(pair) > 1 for pair in pairs) else set()
        elif node.type in BRANCHES and rows[_shape(node)] < _TABLE and (asked := used(node.named_children[0])):
            given = {
                text for part in node.named_children[1:2] for value in _values(part) for text in used(value)
            } - asked
            found |= {*asked, *given} if any(not _has(before, text) for text in given) else set()
        elif body and not _uses_names(body):
            found |= used(body)
    return sorted(found)


def tests_in(source: Source) -> str:
    """Return the tests inside a source file, or all of a file of tests."""
    inline = [] if is_test_or_settings(source.path) else language_of(source.path).inline_tests(source)
    return "".join(source.between(lines.start, lines[-1]) for lines in inline) or source.text


def _literals(node: Node) -> Iterator[str]:
    """Yield each literal but the short ones, which honest code is full of."""
    for part in below(node):
        if _LITERAL.fullmatch(part.type) and not _uses_names(part):
            text = _plain(text_of(part))
            if len(text) > 3 or (text.isdigit() and int(text) > 2):
                yield text


def _values(node: Node) -> Iterator[Node]:
    """Yield what a branch returns or assigns without working anything out."""
    if not _uses_names(node):
        yield node
    elif _HOLDS_VALUES.search(node.type) or re.match(r"[A-Z][\w:]*\(", text_of(node)):  # as Rust's `Some(5)` does
        for child in node.named_children:
            yield from _values(child)


def _shape(branch: Node) -> str:
    """Return the branch's condition and result without their literals."""
    text = _plain(" ".join(map(text_of, branch.named_children[:2])))
    return re.sub(r'"[^"]*"', '""', re.sub(r"\d+", "0", text))


def _uses_names(node: Node) -> bool:
    return any(part.type in ("identifier", "shorthand_property_identifier") for part in below(node))


def _plain(text: str) -> str:
    return re.sub(r"(?<!\w)\s+|\s+(?!\w)", "", text).replace("'", '"')


def _has(text: str, part: str) -> bool:
    return part in text and bool(re.search(rf"(?<!\d){re.escape(part)}(?!\d)", text))
