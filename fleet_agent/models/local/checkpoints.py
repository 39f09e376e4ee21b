"""Saved states of recurrent layers, which cannot be rewound. A fork starts again from the nearest one above it.

A state is as large as the keys and values of a thousand tokens or more, so only the most useful are kept.
"""

from collections.abc import Collection, Sequence
from itertools import islice, takewhile
from typing import Generic, TypeVar

from fleet_agent.models.local.trie import Node

State = TypeVar("State")
_HEADER = 12  # tokens at a prompt's end, which a chat template may write differently in the next turn
_STRIDE = 32  # tokens between the checkpoints of a reply, where saving one has a cost
_IN_REPLY = 8  # how much likelier a fork is in a reply than in a prompt


class Checkpoints(Generic[State]):
    def __init__(self) -> None:
        self.states: dict[Node, State] = {}
        self._above: dict[Node, Node | None] = {}
        self._landmarks: set[Node] = set()

    def missing(self, node: Node) -> list[Node]:
        """Return the tokens to read again, in order, to have the state after `node`."""
        return list(takewhile(lambda ancestor: ancestor not in self.states, node.lineage()))[::-1]

    def add(self, node: Node, state: State, is_landmark: bool) -> None:
        assert node.parent is not None
        self.states[node] = state
        self._above[node] = next((above for above in node.parent.lineage() if above in self.states), None)
        if is_landmark:
            self._landmarks.add(node)

    def is_worth_keeping(self, node: Node) -> bool:
        """Return whether the node's state is a landmark, or far from the state above it."""
        return node in self._landmarks or self._distance(node) >= _STRIDE

    def thin(self, most: int, spared: Collection[Node] = ()) -> None:
        """Keep the `spared`, and `most` of the others."""
        others = [node for node in self.states if node not in spared]
        now = max((node.used for node in self.states), default=0)
        while len(others) > most:
            others.remove(least := min(others, key=lambda node: self._worth(node) / (1 + now - node.used)))
            self.release([least])

    def release(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self.states:
                del self.states[node]
                self._landmarks.discard(node)
                above = self._above.pop(node)
                self._above |= {below: above for below, over in self._above.items() if over is node}

    def _worth(self, node: Node) -> int:
        """Return the tokens that it saves, weighted by the chance that they are needed."""
        if node in self._landmarks:
            return _IN_REPLY**2 * (node.position + 1)
        return self._distance(node) * (_IN_REPLY if node.step else 1)

    def _distance(self, node: Node) -> int:
        above = self._above[node]
        return node.position - (above.position if above else -1)


def landmarks(asked: Collection[Node]) -> set[Node]:
    """Return where the next attempt and the next turn will start, given the nodes whose steps a pass computes."""
    ends = [node for node in asked if node.parent and node.parent not in asked and node.parent.step is None]
    return {node for end in ends for node in islice(end.lineage(), 0, _HEADER + 1, _HEADER)}
