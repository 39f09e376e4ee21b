"""Every token computed so far, as a trie, so that a shared prefix is computed once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fleet_agent.search.step import Step


@dataclass(slots=True, eq=False)
class Node:
    token: int
    parent: "Node | None"
    position: int
    children: dict[int, "Node"] = field(default_factory=dict)
    computed: bool = False
    step: Step | None = None  # the prediction of the next token
    used: int = 0  # the trie's clock at its last use

    def lineage(self) -> Iterator["Node"]:
        """Yield this node and its ancestors, nearest first, without the root."""
        node = self
        while node.parent is not None:
            yield node
            node = node.parent


Path = list[Node]  # consecutive nodes, parents first


class Trie:
    def __init__(self) -> None:
        self.root = Node(-1, None, -1, computed=True)
        self.clock = self._size = 0
        self.depth = 0  # of the longest path since it was last empty

    def extend(self, node: Node, tokens: Iterable[int]) -> list[Node]:
        """Return the nodes along `tokens` below `node`. They are created if need be, and marked as used."""
        path = []
        for token in tokens:
            if token not in node.children:
                node.children[token] = Node(token, node, node.position + 1)
                self._size += 1
            node = node.children[token]
            node.used = self.clock
            path.append(node)
        self.depth = max(self.depth, node.position + 1)
        return path

    def nodes(self) -> list[Node]:
        found = list(self.root.children.values())
        for node in found:
            found.extend(node.children.values())
        return found

    def shrink(self, size: int) -> list[Node]:
        """Drop and return the least recently used nodes. Children go before their parents."""
        if self._size <= size:
            return []
        dropped = sorted(self.nodes(), key=lambda node: (-node.used, node.position))[size:]
        for node in dropped:
            assert node.parent is not None
            del node.parent.children[node.token]
            node.step = None
        self._size, self.depth = size, self.depth if size else 0
        return dropped
