"""Convert the model's text to an edit, and reject text that cannot be valid code."""

import ast
import builtins
import hashlib
import re
import symtable
import warnings
from dataclasses import dataclass
from functools import cached_property

from fleet_agent.core.candidate import Edit, edited, smallest_edit
from fleet_agent.core.source import parse, readable
from fleet_agent.languages.python import cheats, syntax
from fleet_agent.languages.python.imports import STANDARD, add_import
from fleet_agent.languages.python.spans import Span

FENCE = "\n```"
_ELISION = re.compile(r"(#|//)\s*(\.\.\.|.*\b(rest of|unchanged|remaining code|your code|as before)\b)", re.I)
_MODULE_NAMES = {"__file__", "__class__", "__path__", "__builtins__", "WindowsError", *dir(builtins)}


@dataclass(frozen=True)
class SpanEdit:
    span: Span
    body: str
    key: str  # equal for programs that differ only in comments, spacing or the names of locals
    imports: tuple[str, ...] = ()

    @cached_property
    def edits(self) -> tuple[Edit, ...]:
        source = self.span.source
        edit = smallest_edit(source.path, source.text, self.span.filled(self.body))
        if not self.imports:
            return (edit,)
        added = add_import(source, "\n".join(self.imports))
        if added.start < min(edit.start, self.span.start + 1):
            return (added, edit)
        text = self.span.filled(self.body)
        return (
            smallest_edit(source.path, source.text, text[: self.span.start] + added.text + text[self.span.start :]),
        )

    @property
    def content(self) -> bytes:
        return self.span.source.encode(edited(self.span.source.text, self.edits))


class Editor:
    """Validates the model's text for one span, and converts it to an edit."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self._indent = len(span.head) - len(span.head.lstrip(" ")) if span.kind == "function" else 0
        self._dedent = re.compile(rf"\n {{0,{self._indent}}}[^\s)\]}}#]")
        tree = span.source.tree
        self._known = _MODULE_NAMES | (syntax.defined(tree) if tree else set())
        self._old_tree = parse(self._snippet(span.old)) if span.source.is_python else None
        if span.source.is_newer:  # its type parameters are masked
            self._known |= set(re.findall(r"\b[A-Z]\w*", span.source.text))
        # A name that the old code used may come from somewhere that we cannot see.
        self._already_undefined = self._undefined(span.old) or set()
        self._following = span.source.text[span.end :].strip("\n").partition("\n")[0]
        self.old_key = self._key(span.old, self._old_tree)

    def cut(self, text: str) -> str | None:
        """Return the part of the reply that belongs to the span, or None if the reply has not reached its end."""
        text, fence, _ = text.partition(FENCE)
        if self.span.kind == "function":
            for match in self._dedent.finditer(text):
                body = text[: match.start()]
                if body.count('"""') % 2 == 0 and not self._needs_helper(body, text[match.start() + 1 :]):
                    return self.trim(body)
        elif self.span.kind == "lines":
            if self._following and self._following + "\n" not in self.span.old + "\n":
                body, rejoined, _ = text.partition(f"\n{self._following}\n")
                if rejoined:
                    return self.trim(body)
            if self.span.node and text.rstrip(" ").endswith("\n") and self.edit(self.trim(text)):
                return self.trim(text)
        return self.trim(text) if fence else None

    def trim(self, body: str) -> str:
        """Remove trailing whitespace, and trailing comments that belong to the next definition."""
        return re.sub(rf"(\n\s*?\n {{0,{self._indent}}}#.*(\n *#.*)*)+$", "", body.rstrip()).rstrip()

    def edit(self, body: str) -> SpanEdit | None:
        """Return the edit for the span's new text, or None if the text is not usable code."""
        span = self.span
        if len(_ELISION.findall(body)) > len(_ELISION.findall(span.old)) or re.search("[\0\r\ufffd]", body):
            return None
        if span.is_prose:
            return self._encodable(SpanEdit(span, body, self._key(body, None))) if body.strip() else None
        if span.kind != "function" and not body.startswith("\n"):
            return None
        if not span.source.is_python:
            return self._encodable(SpanEdit(span, body, self._key(body, None))) if self._balanced(body) else None
        tree, missing = parse(self._snippet(body)), self._undefined(body)
        if tree is None or missing is None or not tree.body or cheats.subverts(tree, self._old_tree):
            return None
        if span.kind == "function":
            function = next(node for node in ast.walk(tree) if isinstance(node, syntax.Function))
            if syntax.is_stub(function):
                return None
        if missing - self._already_undefined - STANDARD.keys() and span.source.tree and "*" not in self._known:
            return None
        imports = () if "*" in self._known else tuple(sorted(STANDARD[n] for n in missing & STANDARD.keys()))
        return self._encodable(SpanEdit(span, body, self._key(body, tree) + "".join(imports), imports))

    def _encodable(self, edit: SpanEdit) -> SpanEdit | None:
        if not edit.body.isascii():
            try:
                _ = edit.content
            except UnicodeEncodeError:
                return None
        return edit

    def _snippet(self, body: str) -> str:
        """Return the code to parse instead of the whole file, which may be long."""
        if self.span.kind != "function":
            text = self.span.filled(body)
        else:
            text = ("class _:\n" if self._indent else "") + self.span.head + body + "\n"
        return readable(text) if self.span.source.is_newer else text

    def _undefined(self, body: str) -> set[str] | None:
        """Return the global names that nothing defines, or None if the code does not compile."""
        snippet = self._snippet(body)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                compile(snippet, "<attempt>", "exec", dont_inherit=True)
                tables = [symtable.symtable(snippet, "<attempt>", "exec")]
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return None
        for table in tables:
            tables += table.get_children()
        symbols = [symbol for table in tables for symbol in table.get_symbols() if symbol.is_global()]
        bound = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
        return {symbol.get_name() for symbol in symbols if symbol.is_referenced()} - bound - self._known

    def _needs_helper(self, body: str, rest: str) -> bool:
        """Return whether the text after the function may be defining a helper that it calls."""
        missing = set() if self._indent else (self._undefined(body) or set()) - STANDARD.keys()
        headers = [f"def {name}(" for name in missing - self._already_undefined]
        return any(rest.startswith(header) or header.startswith(rest) for header in headers)

    def _balanced(self, body: str) -> bool:
        old = self.span.old
        return all(body.count(a) - body.count(b) == old.count(a) - old.count(b) for a, b in ("()", "[]", "{}"))

    def _key(self, body: str, tree: ast.Module | None) -> str:
        if tree is None:
            shape = " ".join(body.split())
        else:
            shape = ast.dump(_NumberLocals().visit(parse(self._snippet(body)) or tree))
        return hashlib.sha256(f"{self.span.label}\0{shape}".encode(errors="replace")).hexdigest()[:20]


class _NumberLocals(ast.NodeTransformer):
    """Numbers each function's locals in order of appearance."""

    def visit_FunctionDef(self, function: ast.FunctionDef) -> ast.AST:
        nodes = list(ast.walk(function))
        if {"locals", "vars", "eval", "exec"} & syntax.mentioned(function):
            return function
        fixed = {node.arg for node in nodes if isinstance(node, ast.arg)}
        fixed |= {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        stored = dict.fromkeys(n.id for n in names if isinstance(n.ctx, ast.Store) and n.id not in fixed)
        numbers = {name: str(number) for number, name in enumerate(stored)}
        for node in names:
            node.id = numbers.get(node.id, node.id)
        return function
