"""A run's conversations as a tree, rebuilt from its stored requests: a request's parent is its longest prefix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fleet_agent.models.asker import is_probe
from fleet_agent.models.chat import Message, Reply, Request
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run


@dataclass
class TreeTurn:
    """One reply, and the messages sent to the model since the reply before it."""

    number: int
    request: Request
    reply: Reply
    attempt: Attempt | None
    new_messages: Sequence[Message] = ()  # empty if an earlier turn had the same prompt
    children: list["TreeTurn"] = field(default_factory=list)

    @property
    def text(self) -> str:
        return (self.request.start + self.reply.text).strip()


@dataclass(frozen=True)
class Row:
    turn: TreeTurn
    depth: int  # the number of branchings above it
    starts_branch: bool


def conversation_rows(run: Run) -> list[Row]:
    """Return every turn, depth first."""
    attempts = {attempt.exchange: attempt for attempt in run.attempts}
    turns: list[TreeTurn] = []
    roots: list[TreeTurn] = []
    for key, request in run.requests.items():
        if key not in run.replies or is_probe(request):
            continue
        turn = TreeTurn(len(turns) + 1, request, run.replies[key], attempts.get(key))
        parent = _parent(request, turns)
        siblings = parent.children if parent else roots
        if all(other.request.messages != request.messages for other in siblings):
            turn.new_messages = request.messages[len(parent.request.messages) + 1 :] if parent else request.messages
        siblings.append(turn)
        turns.append(turn)
    return list(_rows(roots, 0))


def _parent(request: Request, earlier: Sequence[TreeTurn]) -> TreeTurn | None:
    """Return the turn that the request continues. Once old output has been dropped, there may be none."""
    messages = request.messages

    def closeness(turn: TreeTurn) -> tuple[int, bool, int]:
        length = len(turn.request.messages)
        is_quoted = (messages[length].content.strip(), messages[length].calls) == (turn.text, turn.reply.calls)
        return length, is_quoted, turn.number

    shorter = [turn for turn in earlier if len(turn.request.messages) < len(messages)]
    starts = [turn for turn in shorter if messages[: len(turn.request.messages)] == turn.request.messages]
    return max(starts, key=closeness, default=None)


def _rows(turns: Sequence[TreeTurn], depth: int) -> Iterator[Row]:
    branches = len(turns) > 1
    for turn in turns:
        yield Row(turn, depth + branches, branches)
        yield from _rows(turn.children, depth + branches)
