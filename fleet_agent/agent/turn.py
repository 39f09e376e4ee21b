"""One request to the model, and what came of it. Turns form a tree."""

from dataclasses import dataclass, field
from typing import Literal

from fleet_agent.agent.context.excerpts import Shown
from fleet_agent.agent.edits.draft import Texts
from fleet_agent.core.candidate import Fork
from fleet_agent.models.chat import Message, Token

Move = Literal["restart", "refine", "fork"]


@dataclass(frozen=True)
class Position:
    """A conversation that is ready for the model's next reply."""

    messages: tuple[Message, ...]
    shown: Shown
    texts: Texts = field(default_factory=dict)  # the edits that the model has been told are kept
    undone: Texts | None = None  # those that it has been told are undone, and may yet build on
    depth: int = 0  # how many failures it has been shown
    detours: int = 0  # replies since the last edit: requests to read, and edits that could not be used


@dataclass(eq=False)
class Turn:
    position: Position
    move: Move
    start: tuple[Token, ...] = ()  # what is written for the model: of a fork, the reply up to and with its new token
    fork: Fork | None = None
    until: str = ""  # the line that closes the block which the start is in, if that is the last
    # The rest is known once the reply has come, and then once its edit has been tested.
    answer: str = ""
    tokens: tuple[Token, ...] = ()  # of the answer, where the model's probabilities can be read
    reward: float = 0.0
    following: Position | None = None  # the conversation, with the failure as our next message
    refinements: int = 0
