"""The small model's prompt. It never includes the span's old code, so that the model cannot copy it."""

import ast
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import Evidence, PromptContext
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.spans import Span

_DEFINITIONS_LENGTH = 1500  # characters of code around the span
_SHORT_DEFINITION = 500
_TESTS_LENGTH = 900
_CHANGE_LENGTH = 500
_CONTEXT_LENGTH = 6000
_LANGUAGES = {".py": "python", ".js": "javascript", ".mjs": "javascript", ".ts": "typescript", ".rs": "rust"}


def compose(span: Span, context: PromptContext, scale: float = 1.0) -> tuple[str, str]:
    """Return the request, and the prefilled start of the reply. `scale` shrinks every optional part.

    The parts that are the same for all spans come first, so that they share a cached prefix.
    """
    suffix = PurePosixPath(span.source.path).suffix
    language = _LANGUAGES.get(suffix, suffix.lstrip("."))
    parts = [context.prompt.strip()]
    for source in context.context:
        if text := clip(source.text, int(scale * _CONTEXT_LENGTH / len(context.context))):
            parts.append(f"{source.path}:\n```\n{text}\n```")
    if span.is_prose:
        return "\n\n".join(parts), ""
    around = _definitions(span, context, int(scale * _DEFINITIONS_LENGTH)) if span.kind == "function" else ""
    head = f"```{language}\n{around}{span.head}".removesuffix("\n")
    if is_described(span):
        parts.append(f"Complete the following Python function:\n{head}\n```")
    shown = _evidence(() if _has_examples(span) else context.evidence, int(scale * _TESTS_LENGTH))
    if code := "\n".join(dict.fromkeys(item.code for item in shown if item.code)):
        parts.append(f"These tests must pass:\n```{language}\n{code}\n```")
    if shown and shown[0].failure and not span.blank:
        parts.append(f"The last version failed with: {shown[0].failure}")
    if change := clip(context.recent_change, int(scale * _CHANGE_LENGTH)):
        parts.append(f"It passed before this change:\n```diff\n{change}\n```")
    if not is_described(span):
        parts.append(
            f"Write a correct `{span.name.partition(' (')[0] if span.kind == 'function' else span.source.path}`."
        )
    return "\n\n".join(filter(None, parts)), head


def is_described(span: Span) -> bool:
    """Return whether the span is an unimplemented function with a docstring."""
    return span.blank and isinstance(span.node, syntax.Function) and bool(ast.get_docstring(span.node))


def _has_examples(span: Span) -> bool:
    """Return whether the docstring has examples. A small model then does better without the tests."""
    return is_described(span) and bool(re.search(r"(?i)>>>|example|\b(\w+)\(.*\n(?s:.*)\b\1\(", span.head))


def clip(text: str, size: int) -> str:
    """Return at most `size` characters, cut at the end of a line if possible."""
    text = text.strip("\n")
    return text if len(text) <= size else text[:size].rpartition("\n")[0] or text[:size]


def _evidence(evidence: Sequence[Evidence], max_length: int) -> list[Evidence]:
    shown = [Evidence(clip(item.code, max_length), clip(item.failure, max_length // 3)) for item in evidence[:1]]
    for item in evidence[1:3]:
        if sum(len(known.code) for known in shown) + len(item.code) <= max_length // 2:
            shown.append(item)
    return shown


def _definitions(span: Span, context: PromptContext, max_length: int) -> str:
    """Return the imports, constants, functions and sibling methods that the span most likely needs."""
    source = span.source
    if source.tree is None:
        return ""
    owner = span.name.rpartition(".")[0]
    asked = set(re.findall(r"\w+", " ".join([context.prompt, span.head, *(item.code for item in context.evidence)])))
    headers, ranked = [], []
    for outer, node in syntax.statements(source.tree):
        names = syntax.defined(node)
        if isinstance(node, ast.ClassDef) and f"{owner}.".startswith(syntax.qualified(outer, node.name) + "."):
            headers.append(node)
        elif node is not span.node and names and outer in ("", owner):
            distance = abs(node.lineno - span.first_line)
            if names & span.mentions or (outer and "__init__" in names):
                ranked.append((0, distance, outer, node))
            elif names & asked or (outer == owner and distance < 25) or (span.blank and not outer):
                ranked.append((1, distance, outer, node))
    chosen = [((True, node.lineno), source.lines[node.lineno - 1].partition(":")[0] + ":\n") for node in headers]
    for rank, _, outer, node in sorted(ranked, key=lambda entry: entry[:2]):
        text = _outline(source, node, whole_or_nothing=rank > 0)
        if 0 < len(text) <= max_length:
            max_length -= len(text)
            gap = "" if isinstance(node, ast.Import | ast.ImportFrom) else "\n"
            chosen.append(((bool(outer), node.lineno), text + gap))
    text = "".join(text for _, text in sorted(chosen))
    return re.sub(r"^((?:import|from) .*\n)(?!import |from |\n)", r"\1\n", text, flags=re.M)


def _outline(source: Source, node: ast.stmt, whole_or_nothing: bool) -> str:
    """Return a definition's text: whole if it is short, else without its docstring, else its signature."""
    first, last = syntax.first_line(node), syntax.last_line(node)
    text = source.between(first, last)
    if len(text) <= _SHORT_DEFINITION:
        return text
    if not isinstance(node, syntax.Function | ast.ClassDef):
        return ""
    header = source.between(first, syntax.first_line(node.body[0]) - 1)
    if syntax.is_docstring(node.body[0]):
        text = header + source.between(syntax.last_line(node.body[0]) + 1, last)
    if len(text) <= _SHORT_DEFINITION:
        return text
    return "" if whole_or_nothing else f"{header}{' ' * node.body[0].col_offset}...\n"
