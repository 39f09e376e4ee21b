"""Applying a reply's edits to the file texts."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.agent.actions import Define, Delete, Edit, EditAction
from fleet_agent.agent.context.excerpts import Shown
from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.edits.applying import apply
from fleet_agent.agent.edits.blocks import Block, Code, EditError, Removal, Swap
from fleet_agent.agent.edits.draft import Draft, Texts
from fleet_agent.agent.edits.limits import check_text, source_refusal
from fleet_agent.diagnosis.site import Scope


@dataclass(frozen=True)
class LeftOut:
    """An edit that the model made and the patch may not contain."""

    path: str
    reason: str


@dataclass(frozen=True)
class Edited:
    """What came of a reply's edits. They are applied together or not at all."""

    texts: Texts  # the same as before if the edits were refused, or if they changed nothing
    refusal: str = ""  # why nothing was applied and what to send instead, in words for the model
    left_out: tuple[LeftOut, ...] = ()  # for the model and for the result. The other edits are applied without these
    notes: tuple[str, ...] = ()  # anything else that the model should know


def apply_edits(actions: Sequence[EditAction], texts: Texts, visible: Visible, scope: Scope, shown: Shown) -> Edited:
    """Apply one reply's edits on top of `texts`. `shown` has the lines that the model has seen of each file."""
    named = {path for path, _ in scope.entries}
    draft = Draft(visible, texts, shown, named.pop() if len(named) == 1 else "")
    try:
        apply([_block(action) for action in actions], draft, lambda path: source_refusal(path, visible, scope))
        for path in draft.texts:
            check_text(visible.baseline.source(path), draft.source(path), scope, visible.mask)
    except EditError as error:
        return Edited(texts, str(error))
    return Edited(draft.texts, notes=tuple(draft.notes))


def _block(action: EditAction) -> Block:
    if isinstance(action, Edit):
        return Swap(action.path, action.old, action.new, action.line, action.after)
    if isinstance(action, Define):
        return Code(action.path, action.text, action.tag, action.is_named)
    if isinstance(action, Delete):
        return Removal(action.path, action.new_path)
    return Code(action.path, action.text, "", is_named=True)
