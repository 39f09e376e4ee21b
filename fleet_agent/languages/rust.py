"""Rust as a `Language`."""

import re
from collections.abc import Collection, Iterator
from typing import ClassVar

import tree_sitter_rust
from tree_sitter import Node

from fleet_agent.core.source import Source
from fleet_agent.languages.grammar import Kind, ParsedLanguage, define, define_import, field, text_of, walk
from fleet_agent.languages.language import Definition

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("function_item", "function_signature_item", "macro_definition"), "function"),
    **dict.fromkeys(("struct_item", "enum_item", "union_item", "trait_item", "impl_item", "mod_item"), "class"),
    **dict.fromkeys(("const_item", "static_item", "type_item"), "variable"),
}
_FOR_TESTS = re.compile(r"#\[(cfg\((all\()?test\b|(\w+::)*(test|rstest|test_case|quickcheck)\b)")
_ON_TEST = r"\((\w+\([^\]{;\n]*?\b)?test[,)]"  # a condition, as in `(test)` or `(any(unix, test))`
_DOC_EXAMPLE = re.compile(r"^[ \t]*//[/!] *```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] *```", re.M)


class Rust(ParsedLanguage):
    tags = ("rust", "rs")
    suffixes = (".rs",)
    test_or_settings_pattern = (
        r"Cargo\.(toml|lock)|\.cargo/.*|rust-toolchain(\.toml)?|\.?(clippy|rustfmt)\.toml|nextest\.toml"
        r"|tests\.rs|\w+_tests\.rs|benches/.*\.rs|[^/]*\.snap"
    )
    test_access_pattern = rf"cfg(!|_attr|\([^\]\n]*\bnot){_ON_TEST}|macro_rules! +assert\w*"
    raise_pattern = r"\bErr\((?!\w+\) *=)|\b(panic|bail)!"
    catch_pattern = r"[\w:]*catch_unwind\("
    silencer_patterns: ClassVar = {
        "`#[allow]`": r"#\[[^\]]*\b(allow|expect)\((?P<rules>[^)\"]*)",
        "`#![allow]`": r"#!\[[^\]]*\b(allow|expect)\((?P<rules>[^)\"]*)",
        "`rustfmt::skip`": r"rustfmt::skip",
    }

    def grammar(self, path: str) -> object:
        return tree_sitter_rust.language()

    def definitions(self, node: Node, owner: str) -> Iterator[Definition]:
        """Yield the node's definitions. `impl Cart` is named `Cart`, and a trait impl `Display for Cart`."""
        body = node.child_by_field_name("body")
        if node.type in ("use_declaration", "extern_crate_declaration") or (node.type == "mod_item" and not body):
            if not owner:
                yield define_import(node)
        elif node.type in _KINDS:
            kind = "".join(re.findall(r"\w+", field(node, "type").partition("<")[0])[-1:]) or field(node, "type")
            name = field(node, "name") or " for ".join(filter(None, (field(node, "trait").rpartition("::")[2], kind)))
            found = define(name, _KINDS[node.type], node, body, owner)
            yield found
            if found.kind == "class":
                yield from self.members(body, found.name)

    def inline_tests(self, source: Source) -> list[range]:
        """Return the items that are compiled only for tests, and the examples in doc comments."""
        found: list[range] = []
        for item in self.outline(source):
            is_test = _FOR_TESTS.search(source.between(item.header.start, item.header[-1]))
            if is_test and not (found and item.lines.start in found[-1]):
                found.append(item.lines)
        examples = _DOC_EXAMPLE.finditer(source.text)
        return found + [range(source.line_at(match.start()), source.line_at(match.end()) + 1) for match in examples]

    def test_tricks(self, source: Source) -> list[str]:
        """Also return each `#[cfg(test)]` on a statement, an arm or a field. On an item, it only marks a test."""
        blocks = [node for node in walk(self.root(source)) if node.type not in ("source_file", "declaration_list")]
        attributes = [child for node in blocks for child in node.named_children if child.type == "attribute_item"]
        test_only = [text for text in map(text_of, attributes) if re.match(rf"#\[cfg{_ON_TEST}", text)]
        return [*super().test_tricks(source), *test_only]

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        """Return the file itself, and the modules of its crate that it names."""
        crate = re.sub(r"(^|(?<=/))(src|tests)/.*", "", source.path) + "src/"
        words = {"lib", "main", *re.findall(r"\w+", source.text)}
        inside = (path for path in paths if path.startswith(crate) and path.endswith(".rs"))
        return [p for p in inside if p == source.path or p[:-3].removesuffix("/mod").rpartition("/")[2] in words]
