"""What a block of code in a reply has in it, and which file it is for."""

import re

from fleet_agent.agent.actions import Define
from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits.draft import Draft, EditError, margin, text_of
from fleet_agent.agent.edits.limits import syntax_fault
from fleet_agent.agent.edits.losses import identity, loose_lines, members
from fleet_agent.core.source import Source, split_lines
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import is_test_file, language_of, outline

WRAPPER = "FleetAgentWrapper"
_PYTHON_STRINGS, _OTHER_STRINGS = re.compile(r"(?s)(\"{3}|'{3}).*?\1"), re.compile(r"`[^`]*`")
_COMMENT = re.compile(r"(^|\s)(#|//) .*")
_STARTS_DEFINITION = re.compile(r"(?m)^\s*(export |pub |async )*(def|class|function|func|fn) ")


def parsed(code: Define, path: str) -> Source:
    """Parse a block. In some languages a method parses only inside a class, so it is wrapped in one."""
    language, text = language_of(path), code.text
    if language.suffixes and code.tag not in ("", "text", *language.tags) and not code.is_named:
        return Source(path, b"")
    plain = Source(path, shifted(text, "", path).encode(errors="replace"))
    if not plain.is_python and language.syntax_error(plain):
        wrapped = Source(path, f"class {WRAPPER} {{\n{text}}}\n".encode(errors="replace"))
        return plain if language.syntax_error(wrapped) else wrapped
    return plain


def shifted(text: str, wanted: str, path: str) -> str:
    """Return the text moved so that its first line has this margin. Strings other than docstrings are left alone."""
    strings = (_PYTHON_STRINGS if path.endswith(".py") else _OTHER_STRINGS).finditer(text)
    values = [found for found in strings if not re.search(r":\s*\n\s*r?\Z", text[: found.start()])]
    fixed = {n for v in values for n in range(text.count("\n", 0, v.start()) + 1, text.count("\n", 0, v.end()) + 1)}
    own, lines = margin(text), enumerate(split_lines(text))
    return "".join(s if n in fixed or not s.strip() else wanted + s.removeprefix(own) for n, s in lines)


def outermost(block: Source) -> list[Definition]:
    classes = [found for found in outline(block) if found.kind == "class" and found.name != WRAPPER]
    inner = {member for found in classes for member in members(block, found)}
    return [d for d in outline(block) if d.kind != "import" and d not in inner and d.name != WRAPPER]


def loose_code(block: Source) -> list[str]:
    return [line for line in loose_lines(block) if not line.startswith(("#", "//", "/*", "*"))]


def is_method(source: Source, found: Definition) -> bool:
    header = text_of(source, found.header)
    return bool(found.owner or re.search(r"\(\s*(&|mut |&mut )?(self|cls)\b|@staticmethod", header))


def versions(block: Source, found: Definition, source: Source) -> list[Definition]:
    """Return the file's definitions that one in the block may be a new version of."""
    alike = [old for old in outline(source) if old.kind != "import" and identity(source, old) == identity(block, found)]
    if found.owner not in ("", WRAPPER):
        return [old for old in alike if old.name == found.name]
    if is_method(block, found):
        return [old for old in alike if is_method(source, old)]
    return [old for old in alike if not old.owner]


def is_quotation(code: Define, draft: Draft) -> bool:
    """Return whether the block only repeats lines that were there. With no path, it may add comments to them."""

    def bare(text: str) -> str:
        lines = (line if code.is_named else _COMMENT.sub("", line) for line in text.split("\n"))
        return "".join(f"{line.rstrip()}\n" for line in lines if line.strip())

    wanted = bare(code.text)
    first_line = wanted.lstrip().partition("\n")[0]
    for path in [draft.resolve(code.path)] if code.is_named else draft.shown:
        text = bare(draft.first(path).text)
        margins = re.findall(rf"(?m)^([ \t]*){re.escape(first_line)}$", text)
        if wanted and any(f"\n{shifted(wanted, found, '')}" in f"\n{text}" for found in set(margins)):
            return True
    return False


def file_of(code: Define, draft: Draft) -> str:
    """Return the file that a block with no path of its own is for, or nothing if it is an example and no edit."""
    mentioned = draft.resolve(code.path)
    files = list(dict.fromkeys([*draft.in_view, *([mentioned] if draft.visible.is_source(mentioned) else [])]))
    replaced = {path: old for path in files if (old := _replaced(code, path, draft))}
    if replaced:
        most = max(map(len, replaced.values()))
        homes = [path for path, old in replaced.items() if len(old) == most]
        shown = [path for path in homes if any(draft.was_shown(path, old.lines) for old in replaced[path])]
        homes = [mentioned] if mentioned in homes else shown or homes
        if homes[1:]:
            raise EditError(f"A block could be for {homes[0]} or for {homes[1]}. Put its path on the line before it.")
        source, first = draft.source(homes[0]), draft.first(homes[0])
        shows_result = any(text_of(source, old.lines) not in first.text for old in replaced[homes[0]])
        return "" if shows_result else homes[0]
    if draft.blank and not draft.source(draft.blank).text.strip():
        return draft.blank
    stated = mentioned if draft.exists(mentioned) or language_of(mentioned).suffixes else draft.blank
    if is_test_file(stated) and (tests := outermost(block := parsed(code, stated))):
        return "" if any(versions(block, found, draft.source(stated)) for found in tests) else stated
    readable = [path for path in ([stated] if stated else files) if _adds_definitions(parsed(code, path))]
    users = [path for path in readable if _is_used(parsed(code, path), draft.source(path))]
    homes = users or readable
    if homes[1:]:
        raise EditError("A block has new definitions and no path. Put the file's path on the line before it.")
    if not homes and _STARTS_DEFINITION.search(code.text):
        blocks = (parsed(code, path) for path in files if language_of(path).suffixes)
        faults = [syntax_fault(block) for block in blocks if block.content]
        if faults and all(faults):
            raise EditError(f"A block of code does not parse: {faults[0]}.")
    return homes[0] if homes else ""


def _replaced(code: Define, path: str, draft: Draft) -> list[Definition]:
    """Return the definitions that a block replaces.

    Variables count only in a block that has nothing else but imports: with other statements it is an example.
    """
    block, source = parsed(code, path), draft.source(path)
    defined = [found for found in outermost(block) if found.kind != "variable"]
    if not defined and not loose_code(block) and path not in language_of(path).imported(block, [path]):
        defined = outermost(block)
    return [old for found in defined for old in versions(block, found, source)[:1]]


def _adds_definitions(block: Source) -> bool:
    return any(d.kind != "variable" and not d.short_name.lower().startswith("test") for d in outermost(block))


def _is_used(block: Source, source: Source) -> bool:
    return not set(words_in([source.text])).isdisjoint(found.short_name for found in outermost(block))


def has_only_imports(code: Define, path: str) -> bool:
    block = parsed(code, path)
    return not outermost(block) and not loose_code(block)
