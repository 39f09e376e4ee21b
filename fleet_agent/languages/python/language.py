"""Python as a `Language`."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection

from fleet_agent.core.source import Source
from fleet_agent.languages.language import Definition, Language
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.silencers import silencers

_TEST_OR_SETTINGS = re.compile(
    r"(^|/)(tests?\.py|conftest\.py|pyproject\.toml|\.?pytest\.(ini|toml)|tox\.ini|setup\.(cfg|py)|noxfile\.py"
    r"|(site|user)customize\.py|[^/]*\.pth|\.?mypy\.ini|\.?ruff\.toml|\.flake8|\.?pylintrc|ty\.toml"
    r"|pyrightconfig\.json)$"
)


class Python(Language):
    tags = ("python", "py", "python3")
    suffixes = (".py",)
    declaration = rb"^[ \t]*(?:(?:async )?def |class |(?=\w+(?: =|:) ))(\w+)"

    def outline(self, source: Source) -> list[Definition]:
        return [
            found for owner, node in syntax.statements(source.module) for found in _definitions(source, owner, node)
        ]

    def syntax_error(self, source: Source) -> str:
        """Compile the text, which finds more than parsing does, such as a `return` outside any function."""
        if source.is_newer:
            return ""
        with warnings.catch_warnings(action="ignore"):
            try:
                compile(source.text, source.path, "exec", dont_inherit=True)
            except SyntaxError as error:
                return f"line {error.lineno}: {error.msg}"
            except (ValueError, RecursionError, MemoryError) as error:
                return str(error)
        return ""

    def is_test_or_settings(self, path: str) -> bool:
        return bool(_TEST_OR_SETTINGS.search(path))

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        names = {name.replace(".", "/") for name in syntax.imported(source.module, source.path)}
        endings = tuple(f"/{name}{rest}" for name in names for rest in (".py", "/__init__.py"))
        return [path for path in paths if f"/{path}".endswith(endings)]

    def silencers(self, source: Source) -> Counter[str]:
        return silencers(source)

    def guards(self, source: Source) -> int:
        in_handlers = {part for handler in source.nodes(ast.ExceptHandler) for part in handler.body}
        checks = {*source.nodes(ast.Raise), *source.nodes(ast.Assert)} - in_handlers
        return sum(not syntax.is_unwritten(node) for node in checks)

    def catch_alls(self, source: Source) -> int:
        return sum(map(_catches_all, ast.walk(source.module)))


def _catches_all(node: ast.AST) -> bool:
    broad_types = {"Exception", "BaseException"}
    if isinstance(node, ast.ExceptHandler):
        is_broad = node.type is None or bool(broad_types & syntax.mentioned(node.type))
        return is_broad and not isinstance(node.body[-1], ast.Raise)
    is_suppress = isinstance(node, ast.Call) and "suppress" in syntax.mentioned(node.func)
    return is_suppress and bool(broad_types & syntax.mentioned(node))


def _definitions(source: Source, owner: str, node: ast.stmt) -> list[Definition]:
    lines = syntax.lines_of(node)
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [] if owner else [Definition(ast.unparse(node), "import", lines, lines)]
    if isinstance(node, syntax.Function | ast.ClassDef):
        first = node.body[0]
        end = syntax.first_line(first)
        while end - 1 > node.lineno and source.lines[end - 2].strip()[:1] in ("", "#"):
            end -= 1
        header = range(lines.start, max(end, node.lineno + 1))
        docstring = syntax.lines_of(first) if syntax.is_docstring(first) and first.lineno not in header else range(0)
        name = syntax.qualified(owner, node.name)
        return [Definition(name, "class" if isinstance(node, ast.ClassDef) else "function", lines, header, docstring)]
    return [
        Definition(syntax.qualified(owner, name), "variable", lines, lines[:1]) for name in sorted(syntax.defined(node))
    ]
