"""Applying a reply's edits to the file texts. An edit does what it says, or is refused."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet_agent.agent.actions import Define, Delete, Edit, EditAction, Write
from fleet_agent.agent.context.excerpts import Shown
from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.edits import blocks, definitions, exact, limits
from fleet_agent.agent.edits.draft import Draft, EditError, Texts
from fleet_agent.agent.edits.protected import LeftOut, left_out_of, write_refusal
from fleet_agent.diagnosis.site import Scope
from fleet_agent.languages.registry import language_of


@dataclass(frozen=True)
class Edited:
    """The result of a reply's edits. They are applied together or not at all."""

    texts: Texts  # the same as before if the edits were refused, or if they changed nothing
    refusal: str = ""  # why nothing was applied and what to send instead, in words for the model
    left_out: tuple[LeftOut, ...] = ()  # for the model and for the result. The other edits are applied without these
    notes: tuple[str, ...] = ()  # anything else that the model should know


def apply_edits(actions: Sequence[EditAction], texts: Texts, visible: Visible, scope: Scope, shown: Shown) -> Edited:
    """Apply one reply's edits on top of `texts`. `shown` has the lines that the model has seen of each file."""
    named = {path for path, _ in scope.entries}
    draft = Draft(visible, texts, shown, named.pop() if len(named) == 1 else "")
    editor = _Editor(draft, scope)
    try:
        editor.apply([_without_false_path(action, draft) for action in actions])
    except EditError as error:
        return Edited(texts, str(error), tuple(editor.left_out))
    left_out = tuple(dict.fromkeys(editor.left_out))
    if left_out and draft.texts == texts:
        return Edited(texts, " ".join(f"The edit of {e.path} was not made: {e.reason}." for e in left_out), left_out)
    return Edited(draft.texts, "", left_out, tuple(dict.fromkeys(draft.notes)))


class _Editor:
    def __init__(self, draft: Draft, scope: Scope) -> None:
        self._draft, self._scope = draft, scope
        self._placed: dict[Define, str] = {}
        self.left_out: list[LeftOut] = []

    def apply(self, actions: Sequence[EditAction]) -> None:
        """Apply the edits. Blocks with no path go last, since they may only show the result of the others."""
        draft, before = self._draft, dict(self._draft.texts)
        code = [action for action in actions if isinstance(action, Define)]
        quotations = [block for block in code if blocks.is_quotation(block, draft)]
        unnamed = [block for block in code if not block.is_named and block not in quotations]
        written = (a.text for a in actions if isinstance(a, Define | Write) and a not in quotations)
        draft.written = {line.strip() for text in written for line in text.split("\n")}
        for action in actions:
            if action not in quotations and action not in unnamed:
                self._apply_named(action)
        for block in unnamed:
            if path := blocks.file_of(block, draft):
                self._define(block, path)
        self._put_imports([block for block in code if block not in quotations], _changed(before, draft.texts))
        changed = _changed(before, draft.texts)
        for path in changed:
            limits.check_text(draft.visible.baseline.source(path), draft.source(path), self._scope, draft.visible)
        for left_out in filter(None, [left_out_of(path, draft, self._scope) for path in changed]):
            self.left_out.append(left_out)
            del draft.texts[left_out.path]
        draft.texts = {**before, **draft.texts}
        if any(block.is_named for block in quotations) or (quotations and not changed):
            draft.notes.append("A block that only repeats old lines changes nothing. To delete lines, quote them.")
        if any(block not in self._placed for block in unnamed):
            draft.notes.append("A block that has no path was taken for an example. For an edit, put the path first.")

    def _apply_named(self, action: EditAction) -> None:
        draft = self._draft
        path = exact.file_of(action, draft) if isinstance(action, Edit) else draft.resolve(action.path)
        if isinstance(action, Define):
            self._define(action, path)
        elif not self._may_write(path):
            return
        elif isinstance(action, Edit):
            exact.replace_text(action, path, draft)
        elif isinstance(action, Write):
            definitions.write_file(action.text, path, draft)
        else:
            self._delete(action, path)

    def _define(self, block: Define, path: str) -> None:
        if self._may_write(path):
            definitions.put_definitions(block, path, self._draft)
            self._placed[block] = path

    def _delete(self, action: Delete, path: str) -> None:
        draft = self._draft
        if not draft.exists(path):
            raise EditError(f"There is no file {path} to delete or move.")
        if action.new_path:
            if draft.exists(action.new_path):
                raise EditError(f"{path} cannot move to {action.new_path}, which exists already.")
            if not self._may_write(action.new_path):
                return
            draft.texts[action.new_path] = draft.source(path).text
        draft.texts[path] = None

    def _put_imports(self, code: list[Define], changed: list[str]) -> None:
        """Add the blocks' imports. Those of a block with no path go to each changed file that now uses them."""
        for block in code:
            if block in self._placed:
                paths = [self._placed[block]]
            else:
                paths = [path for path in changed if not block.is_named and blocks.has_only_imports(block, path)]
            for path in filter(self._draft.exists, paths):
                definitions.put_imports(block, path, self._draft)

    def _may_write(self, path: str) -> bool:
        if reason := write_refusal(path, self._draft.visible, self._scope):
            self.left_out.append(LeftOut(path, reason))
            return False
        limits.check_not_generated(path, self._draft.visible)
        return True


def _changed(before: Texts, after: Texts) -> list[str]:
    return [path for path in after if path not in before or after[path] != before[path]]


def _without_false_path(action: EditAction, draft: Draft) -> EditAction:
    """Drop a path that is really the name of a definition, such as `Cart.total`."""
    path = action.path
    if "/" in path or draft.exists(draft.resolve(path)) or language_of(path).suffixes:
        return action
    call = f"{path.rpartition('.')[2]}("
    if isinstance(action, Define) and call in action.text:
        return replace(action, path="", is_named=False)
    if (
        isinstance(action, Edit)
        and action.old.strip()
        and any(call in draft.source(other).text for other in draft.in_view)
    ):
        return replace(action, path="")
    return action
