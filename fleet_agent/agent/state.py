"""Where a conversation stands, and one request from there."""

from dataclasses import dataclass, field
from typing import Literal

from fleet_agent.agent.context.excerpts import Shown
from fleet_agent.agent.edits.draft import Texts
from fleet_agent.agent.edits.protected import LeftOut
from fleet_agent.core.candidate import Fork
from fleet_agent.models.chat import Message, Request, Token
from fleet_agent.search.puct import Tally


@dataclass(frozen=True)
class State:
    """Messages and file texts. There is no lasting shell, so any state can be continued any number of times."""

    messages: tuple[Message, ...]
    shown: Shown = field(default_factory=dict)
    texts: Texts = field(default_factory=dict)  # the edits so far
    left_out: tuple[LeftOut, ...] = ()
    explanation: str = ""  # the words that came with the latest edit
    replies: int = 0
    wasted: int = 0  # replies in a row that brought nothing new
    stalled: int = 0  # tested edits since the best one
    best_gain: float = 0.0


@dataclass(eq=False)
class Turn:
    """One request and its reply. Turns form a tree."""

    state: State
    move: Literal["restart", "fork"] = "restart"  # how its branch of the tree began
    start: tuple[Token, ...] = ()  # written for the model. Of a fork, the reply up to and including its new token
    fork: Fork | None = None
    until: str = ""  # the line that closes the block which the start is in, if that block is the last
    thinking: str = ""  # the thoughts before the answer
    parent: "Turn | None" = None
    tally: Tally = field(default_factory=Tally)  # the rewards of all attempts that followed from its state
    request: Request | None = None
    # The rest is known once the reply has come, and then once its edit has been tested.
    answer: str = ""  # with its calls as text
    tokens: tuple[Token, ...] = ()  # of the answer, where the model's probabilities can be read
    code_lines: frozenset[str] = frozenset()  # that its edits write
    reward: float = 0.0
    has_failed: bool = False

    def forked(self, start: tuple[Token, ...] = (), fork: Fork | None = None, until: str = "") -> "Turn":
        """Return another turn from the same state. One that continues this reply keeps its thoughts."""
        return Turn(self.state, "fork", start, fork, until, self.thinking if start else "", self.parent, self.tally)
