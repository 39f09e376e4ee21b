"""Reading a whole reply. Nothing here looks at the repository."""

from collections.abc import Sequence
from typing import Protocol

from fleet_agent.agent.actions import Action, Define, Delete, Edit, Malformed, Read, Search
from fleet_agent.agent.context.lookups import requests_in
from fleet_agent.agent.edits.blocks import Code, EditError, Swap, blocks_in


class Call(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def arguments(self) -> str: ...


def actions_in(text: str, calls: Sequence[Call] = ()) -> list[Action]:
    """Return the actions in a reply's text, which has no thoughts in it, and then those of its native calls.

    Every native call gives at least one action with its id. The tools to declare are list(path), read(path,
    start_line, end_line), search(text, path), edit(path, old, new), write(path, text), delete(path), run(command)
    and stop(reason).
    """
    actions: list[Action] = [Read(what) if verb == "READ" else Search(what) for verb, what in requests_in(text)]
    try:
        for block in blocks_in(text):
            if isinstance(block, Swap):
                actions.append(Edit(block.path, block.old, block.new, block.line, block.after))
            elif isinstance(block, Code):
                actions.append(Define(block.path, block.text, block.tag, block.is_named))
            else:
                actions.append(Delete(block.path, block.new_path))
    except EditError as error:
        actions.append(Malformed(str(error)))
    return [*actions, *(Malformed(f"There is no tool `{call.name}`.", call_id=call.id) for call in calls)]
