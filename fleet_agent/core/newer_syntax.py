"""Parse Python that is newer than the running interpreter.

LibCST parses every version. Each construct that our `ast` rejects is overwritten with an older one of the same size, so
that all positions in the resulting tree match the real text.
"""

import io
import re
import tokenize
from collections.abc import Callable
from contextlib import suppress

_MAX_CHARACTERS = 300_000
_MAX_OPERATORS = 3000  # in one statement
_MAY_BE_NEWER = re.compile(
    r"""^[ \t]*(type \w|(async +)?def \w+\[|class \w+\[|except\*? .*,)|\b(r?[ft]|[ft]r)["']""", re.M | re.I
)


def downgraded(text: str, parses: Callable[[str], bool]) -> str | None:
    """Return the text in older syntax, or None if it is not valid in any version of Python."""
    if not _MAY_BE_NEWER.search(text) or _is_too_large(text):
        return None
    import libcst
    from libcst.metadata import MetadataWrapper, PositionProvider

    try:
        positions = MetadataWrapper(libcst.parse_module(text), unsafe_skip_copy=True).resolve(PositionProvider)
    except (libcst.ParserSyntaxError, libcst.CSTValidationError, RecursionError, ValueError):
        return None
    starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def extent(node: libcst.CSTNode) -> tuple[int, int]:
        start, end = positions[node].start, positions[node].end
        return starts[start.line - 1] + start.column, starts[end.line - 1] + end.column

    masks: list[tuple[int, int, str]] = []
    for node in positions:
        start, end = extent(node)
        if isinstance(node, libcst.TypeAlias):
            masks.append((start, text.rindex("=", start, extent(node.value)[0]), node.name.value))
        elif isinstance(node, libcst.TypeParameters):
            masks.append((extent(node.lbracket)[0], extent(node.rbracket)[1], ""))
        elif isinstance(node, libcst.FormattedString | libcst.TemplatedString) and not parses(f"({text[start:end]})"):
            masks.append((start, end, 'f""'))
        elif isinstance(node, libcst.Tuple) and not node.lpar and re.search(r"except\*? *$", text[:start][-9:]):
            masks.append((start, end, text[start:end].replace(",", "|")))
    masked, done = "", 0
    for start, end, older in sorted(masks):
        if start >= done:  # and not inside one that is masked already
            masked += text[done:start] + _padded(older, text[start:end])
            done = end
    return masked + text[done:]


def _is_too_large(text: str) -> bool:
    """Return whether LibCST would take seconds on the text, or crash on a statement thousands of levels deep."""
    if len(text) > _MAX_CHARACTERS:
        return True
    operators = 0
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.NEWLINE:
                operators = 0
            elif token.string in ("if", "not", "and", "or") or (token.type == tokenize.OP and token.string not in ",:"):
                operators += 1
            if operators > _MAX_OPERATORS:
                return True
    return False


def _padded(older: str, newer: str) -> str:
    """Pad `older` to the same lines and the same length in bytes as `newer`. `ast` counts columns in bytes."""
    spaces = re.sub(rb"[^\n]", b" ", newer.encode(errors="replace")).decode()
    blank = re.sub(r" ?\n", lambda found: "\\\n"[-len(found[0]) :], spaces)
    return older + blank[len(older.encode(errors="replace")) :]
