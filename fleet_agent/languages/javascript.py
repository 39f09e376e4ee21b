"""JavaScript and TypeScript as `Language`s."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import ClassVar

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Node

from fleet_agent.core.source import Source
from fleet_agent.languages.grammar import Kind, ParsedLanguage, define, define_import, field, lines_of, text_of, walk
from fleet_agent.languages.language import Definition

_FUNCTIONS = (
    *("function_declaration", "generator_function_declaration", "method_definition"),
    *("function_expression", "generator_function", "arrow_function"),
)
_CLASSES = ("class_declaration", "abstract_class_declaration", "class", "object", "internal_module")
_TYPES = ("interface_declaration", "enum_declaration", "type_alias_declaration")
# For each node that binds a name to a value: the field of the name, and the field of the value.
_BINDINGS = {
    "variable_declarator": ("name", "value"),
    "assignment_expression": ("left", "right"),
    "field_definition": ("property", "value"),
    "public_field_definition": ("name", "value"),
    "pair": ("key", "value"),
}
_WRAPPERS = ("export_statement", "expression_statement", "lexical_declaration", "variable_declaration")
_SPECIFIER = re.compile(r"""(?:from|import|require)\s*\(?\s*['"]([^'"\n]+)['"]""")
_RULES = r"( +(?P<rules>[\w@][\w@/, -]*))?"
SUFFIXES = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts")
_SUFFIX = re.compile(r"(/index)?(\.[cm]?[jt]sx?)?$")


class JavaScript(ParsedLanguage):
    tags: tuple[str, ...] = ("javascript", "js", "jsx", "mjs", "cjs")
    suffixes: tuple[str, ...] = (".js", ".jsx", ".mjs", ".cjs")
    test_or_settings_pattern = (
        r"(tests?|test-[^/]*|[^/]*[-.](test|spec)(-d)?|[^/]*\.(tests|specs|mocks?)|(specs?|mocks)/.*"
        r"|(?i:(jest|vitest|tests?|global)[-._]?(setup|teardown)[^/]*|(jest|vitest)[-._]?preset"
        r"|setup[-._]?(tests?|jest|vitest)[^/]*|test(ing)?[-._]?(util|helper)s?(/.*)?))\.[cm]?[jt]sx?"
        r"|(jest|vitest|vite|babel|eslint|prettier|playwright|ava)\.(config|workspace)\.[\w.]+|[jt]sconfig[^/]*\.json"
        r"|\.(babelrc|swcrc|mocharc|eslintrc|eslintignore|prettierrc|prettierignore|nycrc|c8rc)[^/]*|biome\.jsonc?"
        r"|package-lock\.json|npm-shrinkwrap\.json|yarn\.lock|pnpm-[\w-]+\.yaml|eslint-suppressions\.json"
        r"|(__mocks__|__snapshots__|__fixtures__|node_modules)/.*"
    )
    test_access_pattern = (
        r"node:test|JEST_WORKER_ID|\bVITEST|NODE_TEST_CONTEXT|\bexpect\.(extend|addEqualityTesters)"
        r"|(NODE_ENV|\benv\W+MODE)\W+test\b|\btest['\"`] *[!=]=+ *[\w.]*(NODE_ENV|env\.MODE)|\benv\.TEST\b"
        r"|(\btypeof[ (]+|\b(globalThis|global|window)\??\.)(jest|vi|jasmine|describe|expect|__vitest\w*)\b"
        r"|\b(jest|vi)\s*\.\s*(\w*[mM]ock\w*|spyOn|fn|stub\w+|replaceProperty|useFakeTimers|setSystemTime)\b"
        r"|\bassert(['\"]\))?\.\w+ *=(?!=)"
    )
    raise_pattern = r"\bthrow\b|\breject\("
    catch_pattern = r"catch\b"
    silencer_patterns: ClassVar = {
        "`@ts-ignore`": r"@(ts|vue)-(ignore|expect-error|skip)",
        "`@ts-nocheck`": r"@ts-nocheck",
        "`eslint-disable`": rf"(eslint|oxlint)-disable(?!-\w){_RULES}",
        "`eslint-disable-line`": rf"(eslint|oxlint)-disable(-next)?-line{_RULES}",
        "a `global` comment": rf"/\*\s*globals?(?=\s){_RULES}",
        "a linter's comment": r"(biome|prettier|svelte)-ignore|/\*\s*eslint\s",
        "`any`": r"@(type|param|returns?) *\{(any|\*)\}",
    }

    def grammar(self, path: str) -> object:
        return tree_sitter_javascript.language()

    def definitions(self, node: Node, owner: str, statement: Node | None = None) -> Iterator[Definition]:
        """Yield the node's definitions. `statement` is the enclosing statement, with its `export` or `const`."""
        statement = statement or node
        if node.type == "import_statement" or node.child_by_field_name("source"):
            yield define_import(node)
        elif node.type in _WRAPPERS:
            for child in node.named_children:
                yield from self.definitions(child, owner, statement)
        elif node.type in _BINDINGS:
            name, value = field(node, _BINDINGS[node.type][0]), node.child_by_field_name(_BINDINGS[node.type][1])
            if re.match(r"require\s*\(", text_of(value)):
                yield define_import(statement)
            else:
                name = re.sub(r"^(module\.)?exports\.|prototype\.|^module\.|['\"]", "", name)
                yield from self._named(" ".join(name.split()), value, statement, owner)
        elif node.type in (*_FUNCTIONS, *_CLASSES, *_TYPES):
            yield from self._named(field(node, "name") or "default", node, statement, owner)
        elif node.type in ("call_expression", "parenthesized_expression", "unary_expression") and not owner:
            yield from self.members(_module_body(node), "")

    def _named(self, name: str, value: Node | None, statement: Node, owner: str) -> Iterator[Definition]:
        body = value and (value if value.type == "object" else value.child_by_field_name("body"))
        if name == "exports" and value:
            name = field(value, "name") or name
        kind: Kind = "function" if value and value.type in _FUNCTIONS else "variable"
        members = list(self.members(body, f"{owner}.{name}".lstrip("."))) if value and value.type in _CLASSES else []
        has_methods = any(member.kind != "variable" for member in members)
        if value and value.type == "object" and (len(lines_of(value)) == 1 or not has_methods):
            members = []  # it is data
        elif value and value.type in (*_CLASSES, *_TYPES):
            kind = "class"
        yield define(name, kind, statement, body, owner)
        yield from members

    def inline_tests(self, source: Source) -> list[range]:
        if "import.meta.vitest" not in source.text:
            return []
        return [lines_of(n) for n in self.root(source).named_children if "import.meta.vitest" in field(n, "condition")]

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        """Return the imported files. An import may omit the suffix and `index`, or start with an alias like `@/`."""
        modules = {path: _module_of(path) for path in paths if path.endswith(SUFFIXES)}
        found = []
        for name in _SPECIFIER.findall(source.text):
            if name.startswith("."):
                full = posixpath.normpath(posixpath.join("/", posixpath.dirname(source.path), name))
                wanted = _SUFFIX.sub("", full, count=1).rstrip("/")
                found += [
                    path for path, module in modules.items() if module in (wanted, f"{wanted}/src", f"{wanted}/lib")
                ]
            elif name.startswith(("@/", "~/", "#", "src/")):
                wanted = "/" + _SUFFIX.sub("", name.lstrip("@~#/"), count=1)
                found += [path for path, module in modules.items() if module.endswith(wanted)]
        return found


class TypeScript(JavaScript):
    tags = ("typescript", "ts", "tsx")
    suffixes = (".ts", ".tsx", ".mts", ".cts")

    def grammar(self, path: str) -> object:
        is_tsx = path.endswith(".tsx")
        return tree_sitter_typescript.language_tsx() if is_tsx else tree_sitter_typescript.language_typescript()

    def silencers(self, source: Source) -> Counter[str]:
        found = super().silencers(source)
        for node in walk(self.root(source)):
            found["`any`"] += node.type == "predefined_type" and text_of(node) == "any"
            found["a cast"] += node.type in ("as_expression", "type_assertion") and not text_of(node).endswith(" const")
            found["`!` after a value"] += node.type == "non_null_expression"
            found["`!` after a name"] += node.type in _BINDINGS and any(part.type == "!" for part in node.children)
            found["`declare`"] += node.type == "ambient_declaration"
        return found


@lru_cache(maxsize=2**16)
def _module_of(path: str) -> str:
    return _SUFFIX.sub("", f"/{path}", count=1)


def _module_body(node: Node) -> Node | None:
    """Return the body of a module's wrapper function, as in `(function () { … })()`."""
    if node.type in _FUNCTIONS:
        return node.child_by_field_name("body")
    if node.type == "call_expression" and not re.match(r"\(|function\b|define\b", text_of(node)):
        return None
    bodies = filter(None, map(_module_body, node.named_children))
    return max(bodies, key=lambda body: body.end_byte - body.start_byte, default=None)
