"""The definitions in a reply's block of code, and which of a file's each stands for."""

import re
from difflib import SequenceMatcher

from fleet_agent.agent.edits.blocks import Code
from fleet_agent.core.source import Source, split_lines
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import language_of, outline

WRAPPER = "FleetAgentWrapper"
_PYTHON_STRINGS, _OTHER_STRINGS = re.compile(r"(?s)(\"{3}|'{3}).*?\1"), re.compile(r"`[^`]*`")
_ROLE = re.compile(r"@\w+\.(set|delet)t?er\b|^\s*(?:static\s+)?(set)\s+[\w#]+\(", re.M)


def parsed(code: Code, path: str) -> Source:
    """In some languages a method parses only inside a class, so it is given one if it needs that."""
    language, text = language_of(path), code.text
    if language.suffixes and code.tag not in ("", "text", *language.tags) and not code.is_named:
        return Source(path, b"")
    plain = Source(path, shifted(text, "", path).encode(errors="replace"))
    if not plain.is_python and language.syntax_error(plain):
        wrapped = Source(path, f"class {WRAPPER} {{\n{text}}}\n".encode(errors="replace"))
        return plain if language.syntax_error(wrapped) else wrapped
    return plain


def margin(text: str) -> str:
    return text[: len(text) - len(text.lstrip(" \t"))]


def shifted(text: str, wanted: str, path: str) -> str:
    """Return the text moved so that its first line has this margin. Strings other than docstrings are left alone."""
    strings = (_PYTHON_STRINGS if path.endswith(".py") else _OTHER_STRINGS).finditer(text)
    values = [found for found in strings if not re.search(r":\s*\n\s*r?\Z", text[: found.start()])]
    fixed = {n for v in values for n in range(text.count("\n", 0, v.start()) + 1, text.count("\n", 0, v.end()) + 1)}
    own, lines = margin(text), enumerate(split_lines(text))
    return "".join(s if n in fixed or not s.strip() else wanted + s.removeprefix(own) for n, s in lines)


def text_of(source: Source, found: Definition, lines: range | None = None) -> str:
    lines = lines or found.lines
    return source.between(lines.start, lines.stop - 1)


def outermost(block: Source) -> list[Definition]:
    classes = [found for found in outline(block) if found.kind == "class" and found.name != WRAPPER]
    inner = {member for found in classes for member in members(block, found)}
    return [d for d in outline(block) if d.kind != "import" and d not in inner and d.name != WRAPPER]


def members(source: Source, holder: Definition) -> list[Definition]:
    """In Go and Rust a type's methods stand outside it, and are no part of it."""
    return [found for found in outline(source) if found.owner == holder.name and found.lines.start in holder.lines]


def identity(source: Source, found: Definition) -> tuple[str, str]:
    """Return its name, and what tells a property's setter and deleter from its getter."""
    role = _ROLE.search(text_of(source, found, found.header))
    return found.short_name, role[1] or role[2] if role else ""


def is_method(block: Source, found: Definition) -> bool:
    return bool(found.owner) or _takes_self(block, found) or "@staticmethod" in text_of(block, found, found.header)


def namesakes(block: Source, found: Definition, source: Source) -> list[Definition]:
    alike = [old for old in outline(source) if old.short_name == found.short_name and old.kind != "import"]
    if identity(block, found)[1] or "@property" in text_of(block, found, found.header):
        alike = [old for old in alike if identity(source, old) == identity(block, found)]
    if found.owner not in ("", WRAPPER):
        return [old for old in alike if old.name == found.name]
    if is_method(block, found):
        return [old for old in alike if is_method(source, old)]
    return [old for old in alike if not old.owner] or [
        old for old in alike if not _takes_self(source, old) and found.kind == old.kind == "function"
    ]


def likeness(block: Source, found: Definition, source: Source, old: Definition) -> float:
    parts = ((found.lines, old.lines), (found.header, old.header))
    pairs = ((text_of(block, found, new).split(), text_of(source, old, was).split()) for new, was in parts)
    return sum(SequenceMatcher(None, one, other).ratio() for one, other in pairs) / 2


def _takes_self(source: Source, found: Definition) -> bool:
    return bool(re.search(r"\(\s*(&|mut |&mut )?(self|cls)\b", text_of(source, found, found.header)))
