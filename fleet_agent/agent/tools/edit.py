"""Changing files. The edits of one reply are applied together, by `edits/`."""

from collections.abc import Sequence

from fleet_agent.agent.actions import EditAction
from fleet_agent.agent.edits.apply import apply_edits
from fleet_agent.agent.edits.protected import LeftOut
from fleet_agent.agent.tools.session import Session, declare

EDIT = declare(
    "edit",
    "Replace `old` with `new`. Copy `old` exactly, with enough lines to appear only once in the file.",
    path="string",
    old="string",
    new="string",
)
WRITE = declare("write", "Create a file, or replace all of its text.", path="string", text="string")
DELETE = declare("delete", "Delete a file.", path="string")


def edit(actions: Sequence[EditAction], session: Session) -> str:
    brief, before = session.brief, session.texts
    edited = apply_edits(actions, before, brief.visible, brief.scope, session.shown)
    changed = [path for path, text in edited.texts.items() if path not in before or before[path] != text]
    missing = list(edited.left_out)
    if edited.refusal:
        reason = edited.refusal.partition("\n")[0]
        forbidden = {each.path for each in missing}
        missing += [LeftOut(action.path, reason) for action in actions if action.path not in forbidden]
    replaced = {"", *changed} if changed else set()  # an edit that was refused has now been sent again
    earlier = [each for each in session.left_out if each.path not in replaced]
    session.texts, session.left_out = edited.texts, tuple(dict.fromkeys([*earlier, *missing]))
    if edited.refusal:
        return f"{edited.refusal}\nNo edit in that reply was applied."
    session.applied = actions
    lines = [f"Changed {', '.join(changed)}." if changed else "That changed nothing."]
    lines += [f"The edit of {each.path} was left out: {each.reason}" for each in edited.left_out]
    return "\n".join([*lines, *edited.notes])
