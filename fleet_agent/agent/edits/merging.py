"""Putting a block of whole definitions into a file, each in the place of its namesake. Nothing else is lost."""

import re

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits import parts, superseded
from fleet_agent.agent.edits.blocks import Code, EditError
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.agent.edits.importing import offer_import
from fleet_agent.agent.edits.intent import CLEARLY, NoPlace, is_whole_file, loose_lines
from fleet_agent.agent.edits.limits import check_block, syntax_fault
from fleet_agent.agent.edits.parts import text_of
from fleet_agent.core.source import Source
from fleet_agent.languages.language import Definition
from fleet_agent.languages.python.spans import main_guard
from fleet_agent.languages.registry import language_of, outline

_MARKS = ("@", "#[")  # how a decorator or an attribute starts


def merge(code: Code, path: str, draft: Draft) -> None:
    """Put in the block's definitions. Its imports and new variables wait for `supply`, unless it has nothing else."""
    source, block = draft.source(path), parts.parsed(code, path)
    check_block(code.text, source)
    if code.is_named:
        superseded.take_out_moved(block, path, draft)
        superseded.take_out_members(block, path, draft)
        source = draft.source(path)
    if not source.text.strip() or is_whole_file(block, source, draft):
        draft.texts[path] = code.text if not outline(block) else block.text
        return
    if error := syntax_fault(block):
        raise EditError(f"The block for {path} does not parse by itself ({error}). Give whole definitions.")
    has_main = code.is_named and superseded.replace_main(block, path, draft)
    main = main_guard(block)
    definitions = [found for found in parts.outermost(block) if found.lines.start not in main]
    are_meant = code.is_named and not parts.margin(code.text) and all(d.kind == "variable" for d in definitions)
    wanted = [d for d in definitions if d.kind != "variable" or are_meant or parts.namesakes(block, d, source)]
    imports = [found for found in outline(block) if found.kind == "import"] if are_meant and not wanted else []
    if not (wanted or imports or has_main) or (not outline(source) and language_of(path).syntax_error(source)):
        raise NoPlace(
            f"The block for {path} is no whole function or class, nor all of a file that you have read. "
            "Use SEARCH and REPLACE for it."
        )
    for found in wanted:
        _put(block, found, path, draft, [other.short_name for other in wanted])
    for found in imports:
        offer_import(text_of(block, found), path, draft, is_meant=True)
    if new := [line for line in loose_lines(block) if line not in draft.source(path).text]:
        draft.notes.append(f"`{new[0][:80]}` was left out, as it is in no definition. Add it with SEARCH and REPLACE.")


def supply(code: Code, path: str, draft: Draft) -> None:
    """Put in those of the block's new variables and imports that the file has come to use."""
    block = parts.parsed(code, path)
    if code.is_named:  # a later block may have given a definition its new home
        superseded.take_out_moved(block, path, draft)
    for found in reversed(parts.outermost(block)):  # a variable may use those before it
        source = draft.source(path)
        is_new = found.kind == "variable" and not parts.namesakes(block, found, source)
        if is_new and found.short_name in words_in([source.text]):
            _insert(block, found, path, draft, [])
    for found in outline(block):
        if found.kind == "import":
            offer_import(text_of(block, found), path, draft)


def _put(block: Source, found: Definition, path: str, draft: Draft, beside: list[str]) -> None:
    source = draft.source(path)
    namesakes, members = parts.namesakes(block, found, source), parts.members(block, found)
    given = {parts.identity(block, member) for member in members}

    def held_by(old: Definition) -> set[tuple[str, str]]:
        return {parts.identity(source, member) for member in parts.members(source, old)}

    # Rust has a struct and any number of `impl` blocks under one name.
    namesakes = [old for old in namesakes if given & held_by(old)] or namesakes
    if not namesakes:
        return _insert(block, found, path, draft, beside)
    scores = {old: parts.likeness(block, found, source, old) + draft.was_shown(path, old.lines) for old in namesakes}
    old, *rivals = sorted(namesakes, key=scores.__getitem__, reverse=True)
    if rivals and scores[old] - scores[rivals[0]] < CLEARLY:
        raise EditError(f"{path} has several `{found.short_name}`. Give it with its class, or use SEARCH and REPLACE.")
    header = text_of(block, found, found.header)
    says, said = (set(words_in([text])) for text in (header, text_of(source, old, old.header)))
    if held_by(old) - given or (members and says < said):  # part of a class: its bases and other members stay
        if says - said:
            draft.replace(path, old.header, _decorated(_indented(header, source, old), source, old))
        if kept := ", ".join(sorted(name for name, _ in held_by(old) - given)[:8]):
            draft.notes.append(f"`{old.name}` still has {kept}. To delete a member, use SEARCH and REPLACE.")
        for member in members:
            _put(block, member, path, draft, beside)
    else:
        lines = _indented(text_of(block, found), source, old).splitlines(keepends=True)
        if old.notes and not found.notes and len(found.header) < len(found.lines):
            lines.insert(len(found.header), text_of(source, old, old.notes))
        draft.replace(path, old.lines, _decorated("".join(lines), source, old))


def _decorated(text: str, source: Source, old: Definition) -> str:
    """Return the new definition, with the old one's decorators if it has none."""
    head = [source.lines[n - 1] for n in old.header]
    if not head[0].lstrip().startswith(_MARKS) or text.lstrip().startswith(_MARKS):
        return text
    own = [n for n, line in enumerate(head) if old.short_name in line and not line.lstrip().startswith(_MARKS)]
    return "".join(head[: own[-1] if own else 0]) + text


def _insert(block: Source, found: Definition, path: str, draft: Draft, beside: list[str]) -> None:
    """A method goes at the end of its class. Anything else goes before its first user, or else last."""
    source, text = draft.source(path), text_of(block, found)
    everything = [old for old in outline(source) if old.kind != "import"]
    inner = re.findall(rf"(?m)^[ \t]+(?:async )?(?:def|fn|function) {re.escape(found.short_name)}\b", source.text)
    if not found.owner and len(inner) > sum(old.short_name == found.short_name for old in everything):
        raise EditError(f"`{found.short_name}` stands inside another definition. Give that one whole.")
    classes = [old for old in everything if old.kind == "class"]
    is_at_home = not found.owner or found.owner in (parts.WRAPPER, *(c.name for c in classes))
    if parts.is_method(block, found) and is_at_home:
        named = [old for old in classes if old.name == found.owner]
        holding = [c for c in classes if any(m.owner == c.name and m.short_name in beside for m in everything)]
        owners = named or holding or [old for old in classes if draft.was_shown(path, old.header)]
        members = [old for old in everything if owners and old.owner == owners[0].name]
        if len({owner.name for owner in owners}) == 1 and members:
            variables = [member for member in members if member.kind == "variable"]
            getters = [member for member in members if member.short_name == found.short_name]
            last = (getters or (variables if found.kind == "variable" and variables else members))[-1]
            gap = "" if found.kind == last.kind == "variable" else "\n"
            return draft.replace(path, range(last.lines.stop, last.lines.stop), gap + _indented(text, source, last))
        if source.is_python or not named:
            raise EditError(f"I cannot tell which class gets `{found.short_name}`. Add it with SEARCH and REPLACE.")
    main = main_guard(source)
    outer = [old for old in everything if not old.owner and old.lines.start not in main]
    later = beside[beside.index(found.short_name) :] if found.short_name in beside else []
    users = [old for old in outer if old.name in later or found.short_name in words_in([text_of(source, old)])]
    gap = "\n\n" if source.is_python else "\n"
    if users:
        at = users[0].lines.start
        while at > 1 and source.lines[at - 2].startswith(("#", "//")):  # a comment stays with what it describes
            at -= 1
        draft.replace(path, range(at, at), text + ("" if found.kind == users[0].kind == "variable" else gap))
    else:
        at = outer[-1].lines.stop if outer else len(source.lines) + 1
        draft.replace(path, range(at, at), gap + text)


def _indented(text: str, source: Source, like: Definition) -> str:
    return parts.shifted(text, parts.margin(source.lines[like.lines.start - 1]), source.path)
