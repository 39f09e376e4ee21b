"""A reply's blocks, made one after another."""

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits import intent, merging, parts, swapping
from fleet_agent.agent.edits.blocks import Block, Code, EditError, Removal, Swap
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.agent.edits.limits import Refusal
from fleet_agent.languages.registry import outline


class _Forbidden(EditError):
    pass


def apply(blocks: list[Block], draft: Draft, refusal: Refusal) -> None:
    """Change the draft. A block that is forbidden, or that has no place, is left out if there are others."""

    def permit(path: str) -> str:
        if reason := refusal(path):
            raise _Forbidden(f"The edit of {path} was not made: {reason}.")
        return path

    blocks = _without_quotations(
        [intent.without_false_path(b, draft) if isinstance(b, Code) else b for b in blocks], draft
    )
    has_swaps = any(isinstance(block, Swap) for block in blocks)
    left_out: list[tuple[Block, EditError]] = []
    merged: list[tuple[Code, str]] = []
    for block in sorted(blocks, key=lambda block: has_swaps and isinstance(block, Code) and not block.is_named):
        try:
            if isinstance(block, Swap):
                _swap(block, draft, permit)
            elif isinstance(block, Removal):
                _remove(block, draft, permit)
            elif block.is_named or not has_swaps or _adds_to_swaps(block, draft):
                merging.merge(block, path := permit(intent.target(block, draft)), draft)
                merged.append((block, path))
        except (_Forbidden, intent.NoPlace) as error:
            left_out.append((block, error))
    if left_out and len(left_out) == len(blocks):
        raise left_out[0][1]
    homeless = [block for block in blocks if isinstance(block, Code) and all(block is not own for own, _ in merged)]
    merged += [(code, path) for code in homeless for path in list(draft.texts) if _only_offers(code, path, draft)]
    for code, path in merged:
        if draft.exists(path):
            merging.supply(code, path, draft)
    for block, reason in left_out:
        draft.notes += [str(reason)] * (isinstance(reason, _Forbidden) or (isinstance(block, Code) and block.is_named))


def _without_quotations(blocks: list[Block], draft: Draft) -> list[Block]:
    """Leave out what the model repeats to explain the fault. A lone copy that stops short deletes the rest."""
    verdicts = [intent.quoted_in(block, draft) if isinstance(block, Code) else (False, False) for block in blocks]
    if edits := [block for block, (is_quoted, _) in zip(blocks, verdicts, strict=True) if not is_quoted]:
        if any(stops_short for _, stops_short in verdicts):
            draft.notes.append(
                "A block that repeats old lines changed nothing. To delete lines, use SEARCH and REPLACE."
            )
        return edits
    pairs = zip(blocks, verdicts, strict=True)
    return [code for code, (_, stops_short) in pairs if isinstance(code, Code) and (stops_short or code.is_named)]


def _adds_to_swaps(code: Code, draft: Draft) -> bool:
    """Return whether a block with no path defines something that is needed, and does not just show their result."""
    try:
        path = intent.target(code, draft)
    except EditError:
        return False
    block, source = parts.parsed(code, path), draft.source(path)
    defined = [found for found in parts.outermost(block) if found.kind != "variable"]
    defined = [member for found in defined for member in parts.members(block, found) or [found]]
    there = [old for found in defined for old in parts.namesakes(block, found, source)]
    if any(parts.text_of(source, old) not in draft.first(path).text for old in there):
        return False
    return bool(there) or not set(words_in([source.text])).isdisjoint(found.short_name for found in defined)


def _only_offers(code: Code, path: str, draft: Draft) -> bool:
    """Return whether the block is nothing but imports and constants, which that file may have come to need."""
    block = parts.parsed(code, path)
    is_plain = all(found.kind == "import" or found.name.isupper() for found in outline(block))
    return is_plain and not intent.loose_lines(block) and not (code.is_named and draft.resolve(code.path) != path)


def _swap(swap: Swap, draft: Draft, permit: Refusal) -> None:
    if swap.path and draft.exists(draft.resolve(swap.path)):
        permit(draft.resolve(swap.path))
    path, lines = swapping.locate(swap, draft)
    found = draft.source(permit(path)).between(lines.start, lines.stop - 1)
    draft.replace(path, lines, swapping.replacement(swap, found))
    if swap.old.strip() and not (draft.texts[path] or "").strip() and not path.endswith("__init__.py"):
        draft.texts[path] = None


def _remove(removal: Removal, draft: Draft, permit: Refusal) -> None:
    path = permit(draft.resolve(removal.path))
    if not draft.exists(path):
        raise EditError(f"There is no file {path} to delete or move.")
    if removal.new_path:
        draft.texts[permit(removal.new_path)] = draft.source(path).text
    draft.texts[path] = None
