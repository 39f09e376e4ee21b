"""What the tools work on, and how one is declared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleet_agent.agent.actions import EditAction
from fleet_agent.agent.context.excerpts import Shown, choose, excerpts, joined
from fleet_agent.agent.context.files import Files
from fleet_agent.agent.context.relevance import Brief, Piece
from fleet_agent.agent.edits.draft import Texts
from fleet_agent.agent.edits.protected import LeftOut
from fleet_agent.agent.render import render
from fleet_agent.core.baseline import Changes
from fleet_agent.models.chat import Tool
from fleet_agent.runs.records import CommandResult

Shell = Callable[[str, Changes], CommandResult]  # runs a command on a clean copy with these changes


@dataclass
class Session:
    """Lasts for the actions of one reply, which change it."""

    brief: Brief
    shell: Shell
    texts: Texts
    shown: Shown
    left_out: tuple[LeftOut, ...]
    tokens: int  # the most that one result may take
    applied: Sequence[EditAction] = ()  # the reply's edits, unless they were refused

    @property
    def files(self) -> Files:
        return Files(self.brief.visible, self.texts)

    def show(self, pieces: Sequence[Piece], without: Shown, is_first_look: bool = True) -> tuple[str, Shown]:
        """Return as many of the pieces as fit, as text and as lines.

        With `is_first_look`, a file that is new to the model comes with its imports and the names of its definitions.
        """
        source = self.files.source
        new_files = {path for path, _ in pieces if path not in self.shown} if is_first_look else set()
        chosen = choose(pieces, source, self.tokens, without, with_imports=new_files)
        self.shown = joined(self.shown, chosen)
        return render("code", code=excerpts(chosen, source, outlined=new_files)), chosen


def declare(name: str, description: str, optional: Sequence[str] = (), **parameters: str) -> Tool:
    """Return a tool's declaration. Each parameter is given with its JSON type."""
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    required = [key for key in parameters if key not in optional]
    schema = {"type": "object", "properties": properties, "required": required}
    return Tool(name=name, description=description, parameters=schema)
