"""Putting a block's definitions into a file, each in the place of the one with its name. The rest of the file stays."""

import re
from difflib import SequenceMatcher
from itertools import takewhile

from fleet_agent.agent.actions import Define
from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits import blocks, imports, losses
from fleet_agent.agent.edits.draft import Draft, EditError, margin, text_of
from fleet_agent.agent.edits.limits import check_block, syntax_fault
from fleet_agent.agent.edits.losses import identity, members
from fleet_agent.core.source import Source
from fleet_agent.languages.language import Definition
from fleet_agent.languages.python.spans import main_guard
from fleet_agent.languages.registry import is_test_file, outline

_DECORATOR = ("@", "#[")
_TEST_CALL = re.compile(r"(test|it|describe)\b.*\(")  # in JavaScript a test is a statement, and a new one goes last


def write_file(text: str, path: str, draft: Draft) -> None:
    """Give a file its whole text, unless that loses something."""
    source, new = draft.source(path), Source(path, text.encode(errors="replace"))
    check_block(text, source)
    if source.text.strip():
        if outline(source) and (fault := syntax_fault(new)):
            raise EditError(f"The new text of {path} does not parse: {fault}.")
        if lost := losses.lost_in_file(source, new, draft) or losses.unrelated_changes(source, new, draft):
            raise losses.refusal(source, new, lost, draft)
    draft.texts[path] = text


def put_definitions(code: Define, path: str, draft: Draft) -> None:
    """Put in the block's definitions. Its imports wait for `put_imports`."""
    source, block = draft.source(path), blocks.parsed(code, path)
    if not outline(source):
        return write_file(code.text, path, draft)
    check_block(code.text, source)
    if fault := syntax_fault(block):
        raise EditError(f"The block for {path} does not parse: {fault}. Give whole definitions, or quote the old text.")
    statements = [line for line in blocks.loose_code(block) if blocks.WRAPPER not in line]
    new_statements = [line for line in statements if line not in source.text]
    omitted = losses.lost_in_file(source, block, draft)
    is_whole = not margin(code.text) and not omitted
    has_only_imports = not blocks.outermost(block) and not blocks.outermost(source)
    if is_whole and not has_only_imports and (code.is_named or not new_statements):
        write_file(block.text, path, draft)
    elif is_test_file(path) and new_statements and _TEST_CALL.match(statements[0]) and statements[0] in new_statements:
        draft.texts[path] = f"{source.text}\n{''.join(imports.lines_outside_imports(block)).lstrip()}"
    else:
        if omitted and 2 * sum(line in block.lines for line in source.lines) > len(source.lines):
            draft.notes.append(f"What your copy of {path} lacks is still there. To {omitted[0]}, quote the old text.")
        _merge(code, block, new_statements, draft)


def _merge(code: Define, block: Source, new_statements: list[str], draft: Draft) -> None:
    """Apply a block that has statements outside any definition, which have no name to find their place by."""
    path, main = block.path, main_guard(block)
    definitions = [found for found in blocks.outermost(block) if found.lines.start not in main]
    is_inside_function = margin(code.text) and all(d.kind == "variable" and not d.owner for d in definitions)
    if code.is_named and (new_statements or is_inside_function):
        raise EditError(
            f"The block for {path} is not the whole file, and `{(new_statements or [code.text.strip()])[0][:80]}` is "
            "in no function or class, so I cannot tell where it goes. Quote the old text that it replaces or follows."
        )
    if new_statements:
        draft.notes.append(f"`{new_statements[0][:80]}` was taken for an example, and is not in {path}.")
    wanted = [found for found in definitions if found.kind != "variable" or not new_statements]
    for found in wanted:
        _put(block, found, wanted, path, draft)
    _check_all_placed(block, wanted, draft.source(path))


def _check_all_placed(block: Source, definitions: list[Definition], source: Source) -> None:
    """Raise if one definition has replaced another from the same block, as when a name is set twice."""
    present = {line.strip() for line in source.lines}
    for found in (found for found in definitions if found.kind != "class"):
        if any(block.lines[n - 1].strip() not in present for n in found.lines):
            raise EditError(f"The block for {source.path} defines `{found.name}` twice. Quote the old text to change.")


def put_imports(code: Define, path: str, draft: Draft) -> None:
    """Add those of the block's imports that the file uses and lacks, or all if the block has nothing else."""
    block = blocks.parsed(code, path)
    wants_all = code.is_named and not blocks.outermost(block)
    for found in (found for found in outline(block) if found.kind == "import"):
        source = draft.source(path)
        present, code_text = imports.bindings_of(source), "".join(imports.lines_outside_imports(source))
        names = [name for name, origin in imports.bindings(found.name, path).items() if present.get(name) != origin]
        names = [name for name in names if wants_all or re.search(rf"(?<![\w.]){re.escape(name)}\b", code_text)]
        if names:
            _put_import(text_of(block, found.lines).lstrip(), names, source, draft)


def _put_import(statement: str, names: list[str], source: Source, draft: Draft) -> None:
    """Add an import.

    A definition that is now imported has moved if the reply gives it elsewhere. No name in use may be rebound.
    """
    path = source.path
    own = [old for old in blocks.outermost(source) if old.name in names]
    for old in reversed(own):
        blank = takewhile(str.isspace, source.lines[old.lines.stop - 1 :])
        draft.replace(path, range(old.lines.start, old.lines.stop + len(list(blank))), "")
    imports.add_names(statement, names, path, draft)
    unquoted = words_in(line for line in imports.lines_outside_imports(source) if line.strip() not in draft.written)
    rebound = imports.bindings_of(source).keys() & set(names) & set(unquoted)
    lost = [f"change what `{name}` means in code that you did not give" for name in sorted(rebound)]
    lost += [f"replace `{old.name}` with an import" for old in own if not losses.is_given(source, old, draft)]
    if lost:
        raise losses.refusal(source, draft.source(path), lost, draft)


def _put(block: Source, found: Definition, siblings: list[Definition], path: str, draft: Draft) -> None:
    source = draft.source(path)
    old = _old_version(block, found, source, draft)
    if not old:
        return _insert(block, found, siblings, path, draft)
    if not (members(source, old) and found.kind == "class"):
        return _replace(block, found, source, old, draft)
    inside = [other for other in outline(source) if other.lines.start in old.lines]
    if not any(losses.lost_definitions(source, inside, block)):
        return draft.replace(path, old.lines, _indented(text_of(block, found.lines), source, old))
    header = _with_decorators(_indented(text_of(block, found.header), source, old), source, old)
    if set(words_in([header])) - set(words_in([text_of(source, old.header)])):
        draft.replace(path, old.header, header)
        _refuse_losses(source, old, draft)
    given = members(block, found)
    if kept := [m.short_name for m in members(source, old) if m.short_name not in {g.short_name for g in given}]:
        draft.notes.append(f"`{old.name}` still has {', '.join(kept[:8])}. To delete a member, quote its text.")
    for member in given:
        _put(block, member, given, path, draft)


def _old_version(block: Source, found: Definition, source: Source, draft: Draft) -> Definition | None:
    """Among several of one name, take the only one with the same header, the same members, or that was shown."""
    olds = blocks.versions(block, found, source)
    header, given = text_of(block, found.header).split(), {m.short_name for m in members(block, found)}
    olds = [old for old in olds if given & {m.short_name for m in members(source, old)}] or olds
    olds = [old for old in olds if text_of(source, old.header).split() == header] or olds
    olds = [old for old in olds if draft.was_shown(source.path, old.lines[-1:])] or olds
    if olds[1:]:
        raise EditError(f"{source.path} has several `{found.short_name}`. Give it in its class, or quote the old text.")
    return olds[0] if olds else None


def _replace(block: Source, found: Definition, source: Source, old: Definition, draft: Draft) -> None:
    """Replace a definition. If the new one has no docstring, or no decorator at all, the old ones are kept."""
    lines = _indented(text_of(block, found.lines), source, old).splitlines(keepends=True)
    if old.notes and not found.notes and len(found.header) < len(found.lines):
        lines.insert(len(found.header), text_of(source, old.notes))
    draft.replace(source.path, old.lines, _with_decorators("".join(lines), source, old))
    _refuse_losses(source, old, draft)
    was, now = _comment_above(source, old), _comment_above(block, found)
    is_edited = SequenceMatcher(None, text_of(source, was).split(), text_of(block, now).split()).ratio() > 0.5
    if now and is_edited:  # any other comment may only be the model's remark on its edit
        draft.replace(source.path, was, _indented(text_of(block, now), source, old))


def _comment_above(source: Source, found: Definition) -> range:
    above = reversed(source.lines[: found.lines.start - 1])
    comment = list(takewhile(lambda line: line.lstrip().startswith(("#", "//", "/*", "*")), above))
    return range(found.lines.start - len(comment), found.lines.start)


def _refuse_losses(source: Source, old: Definition, draft: Draft) -> None:
    new = draft.source(source.path)
    touched = [other for other in outline(source) if other.lines.start in old.lines]
    if not syntax_fault(new) and (lost := list(losses.lost_definitions(source, touched, new))):
        raise losses.refusal(source, new, lost, draft)


def _with_decorators(text: str, source: Source, old: Definition) -> str:
    head = [source.lines[n - 1] for n in old.header]
    if not head[0].lstrip().startswith(_DECORATOR) or text.lstrip().startswith(_DECORATOR):
        return text
    own = [n for n, line in enumerate(head) if old.short_name in line and not line.lstrip().startswith(_DECORATOR)]
    return "".join(head[: own[-1] if own else 0]) + text


def _insert(block: Source, found: Definition, siblings: list[Definition], path: str, draft: Draft) -> None:
    """Add a new definition beside those that it came with."""
    source, name = draft.source(path), found.short_name
    is_member = blocks.is_method(block, found) and not path.endswith(".go")
    nested = re.findall(rf"(?m)^[ \t]+(?:async )?(?:def|fn|function) {re.escape(name)}\b", source.text)
    if not is_member and len(nested) > sum(old.short_name == name for old in outline(source)):
        raise EditError(f"`{name}` is inside another definition in {path}. Give it in that one, or quote the old text.")
    at = siblings.index(found)
    earlier, later = (
        [old for other in side for old in blocks.versions(block, other, source) if bool(old.owner) == is_member]
        for side in (siblings[:at], siblings[at + 1 :])
    )
    if is_member:
        neighbour, goes_before = _place_in_class(block, found, earlier, later, source, draft)
    else:
        neighbour, goes_before = _place_in_module(block, found, earlier, later, source)
    with_comment = range(_comment_above(block, found).start, found.lines.stop)
    text = _indented(text_of(block, with_comment), source, neighbour)
    gap = "\n\n" if source.is_python and not is_member else "\n"
    if found.kind == neighbour.kind == "variable":
        gap = ""
    line = _comment_above(source, neighbour).start if goes_before else neighbour.lines.stop
    draft.replace(path, range(line, line), text + gap if goes_before else gap + text)


def _place_in_module(
    block: Source, found: Definition, earlier: list[Definition], later: list[Definition], source: Source
) -> tuple[Definition, bool]:
    """Return the neighbour, and whether to go before it: ahead of the first use, but below what a value needs."""
    main = main_guard(source)
    top = [old for old in blocks.outermost(source) if old.lines.start not in main] or outline(source)
    users = [old for old in top if found.short_name in words_in([text_of(source, old.lines)])]
    first = min([*later, *users], key=lambda old: old.lines.start, default=None)
    needs = words_in([text_of(block, found.header if found.kind == "function" else found.lines)])
    needed = [old for old in top if old.name in needs]
    if found.kind == "variable":
        needed += [old for old in earlier if old.kind == "variable"]
    last = max(needed, key=lambda old: old.lines.start, default=None)
    if last and first and (last.lines.start > first.lines.start or last.kind == found.kind == "variable"):
        return last, False
    return (first, True) if first else (top[-1], False)


def _place_in_class(
    block: Source, found: Definition, earlier: list[Definition], later: list[Definition], source: Source, draft: Draft
) -> tuple[Definition, bool]:
    """Return the neighbour, and whether to go before it. The order of fields matters, so it is the block's."""
    getters = [old for old in outline(source) if old.short_name == found.short_name and old.owner]
    if identity(block, found)[1]:
        earlier = [old for old in getters if found.owner in (old.owner, "", blocks.WRAPPER)] or earlier
    if earlier or later:
        return (earlier[-1], False) if earlier else (later[0], True)
    classes = [old for old in outline(source) if old.kind == "class" and members(source, old)]
    owners = [old for old in classes if old.name == found.owner]
    if found.owner in ("", blocks.WRAPPER):
        owners = [old for old in classes if draft.was_shown(source.path, old.lines)] or classes
    if len({owner.name for owner in owners}) != 1:
        raise EditError(f"I cannot tell which class gets `{found.short_name}`. Give it inside its class.")
    existing = members(source, owners[-1])
    return ([old for old in existing if old.kind == found.kind] or existing)[-1], False


def _indented(text: str, source: Source, like: Definition) -> str:
    return blocks.shifted(text, margin(source.lines[like.lines.start - 1]), source.path)
