"""Go as a `Language`."""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import ClassVar

import tree_sitter_go
from tree_sitter import Node

from fleet_agent.core.source import Source
from fleet_agent.languages.grammar import ParsedLanguage, define, define_import, field, text_of
from fleet_agent.languages.language import Definition


class Go(ParsedLanguage):
    tags = ("go", "golang")
    suffixes = (".go",)
    test_or_settings_pattern = (
        r"go\.(mod|sum|work|work\.sum)|testdata/.*|\.golangci\.\w+|staticcheck\.conf|vendor/.*\.go"
    )
    test_access_pattern = r'"testing"|"-?test\.\w+"|"\.test"'
    raise_pattern = r"\b(panic|errors\.New|Errorf)\(|\breturn .*\b(err|Err\w+)\b"
    catch_pattern = r"recover\(\)"
    silencer_patterns: ClassVar = {
        "`//nolint`": r"//\s*(nolint|lint:(file-)?ignore|#nosec)([: ](?P<rules>\w[\w, -]*))?",
        "a build constraint": r"//\s*(go:build|\+build)|// Code generated",
    }

    def grammar(self, path: str) -> object:
        return tree_sitter_go.language()

    def definitions(self, node: Node, owner: str) -> Iterator[Definition]:
        if node.type == "import_declaration":
            yield define_import(node)
        elif node.type in ("function_declaration", "method_declaration"):
            receiver = re.findall(r"\w+", field(node, "receiver").partition("[")[0])
            yield define(
                field(node, "name"), "function", node, node.child_by_field_name("body"), "".join(receiver[-1:])
            )
        elif node.type in ("type_declaration", "var_declaration", "const_declaration"):
            # A group in brackets is one definition, under its first name.
            name = re.search(r"\w+", re.sub(r"//.*", "", text_of(node)).removeprefix(node.children[0].type))
            if name:
                yield define(name[0], "class" if node.type == "type_declaration" else "variable", node)

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        """Return the Go files in the source's own package and in the packages that it imports."""
        statements = " ".join(found.name for found in self.outline(source) if found.kind == "import")
        own = posixpath.dirname(source.path)
        folders = {path: posixpath.dirname(path) for path in paths if path.endswith(".go")}
        return [path for path, folder in folders.items() if folder == own or f'/{folder}"' in statements]
