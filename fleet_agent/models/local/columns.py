"""Which column of the cache holds which token.

For a pass, the columns read: the trunk, the branches, the pass's own rows, and then all that it does not attend to.
The trunk is the ancestors that every row shares, in order, so it needs no mask. Tokens swap places to keep that true.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile

from fleet_agent.models.local.kv_cache import KvCache
from fleet_agent.models.local.trie import Node

BLOCK = 512  # the cache's size is a multiple of this
_AHEAD = 64  # columns cleared beyond a pass's rows, so that the next passes move nothing


class Columns:
    def __init__(self, cache: KvCache) -> None:
        self.trunk: list[Node] = []
        self.of: dict[Node, int] = {}
        self.doubles = False  # whether the cache has only a few sizes, since each needs compiling
        self._cache = cache
        self._nodes: dict[int, Node] = {}
        self._taken = bytearray()

    def gather(self, parents: Collection[Node], rows: int) -> tuple[dict[Node, list[int]], int]:
        """Bring the parents and their ancestors to the front, and clear `rows` columns behind them.

        Return the columns of each parent's branch, from the trunk on, and the first clear column.
        """
        kept, stem, branches = self._split(parents)
        tail = dict.fromkeys(node for branch in branches.values() for node in branch)
        first = kept + len(stem)
        start = first + len(tail)
        self._reserve(len(self.of) + rows + _AHEAD)
        places = {node: node.position for node in stem if self.of[node] != node.position}
        strays = [node for node in tail if not first <= self.of[node] < start]
        if strays:
            holes = (column for column in range(first, start) if self._nodes.get(column) not in tail)
            places |= zip(strays, holes, strict=True)
        places |= self._displaced(places, start, start + rows)
        self._cache.move([self.of[node] for node in places], list(places.values()))
        self._place(places)
        self.trunk[kept:] = stem
        return {parent: [self.of[node] for node in branch] for parent, branch in branches.items()}, start

    def store(self, nodes: Sequence[Node], start: int) -> None:
        self._place({node: column for column, node in enumerate(nodes, start)})

    def release(self, nodes: Collection[Node]) -> None:
        del self.trunk[min((node.position for node in nodes if self._on_trunk(node)), default=len(self.trunk)) :]
        self._vacate(nodes)

    def _split(self, parents: Collection[Node]) -> tuple[int, list[Node], dict[Node, list[Node]]]:
        """Return how much of the trunk the parents share, what they share beyond that, and the rest of each's path."""
        off = {p: list(takewhile(lambda node: not self._on_trunk(node), p.lineage()))[::-1] for p in parents}
        depths = {parent: parent.position + 1 - len(path) for parent, path in off.items()}
        kept = min(depths.values())
        paths = {parent: self.trunk[kept : depths[parent]] + path for parent, path in off.items()}
        levels = zip(*paths.values(), strict=False)
        stem = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        return kept, stem, {parent: path[len(stem) :] for parent, path in paths.items()}

    def _on_trunk(self, node: Node) -> bool:
        return node.position < len(self.trunk) and self.trunk[node.position] is node

    def _displaced(self, places: dict[Node, int], start: int, end: int) -> dict[Node, int]:
        """Return new columns, at the far end, for the nodes that are in the way."""

        def occupants(columns: Sequence[int]) -> list[Node]:
            return [node for node in map(self._nodes.get, columns) if node and node not in places]

        displaced = occupants([*places.values(), *range(start, end)])
        if not displaced:
            return {}
        displaced += occupants(range(end, end + _AHEAD))
        free, column = [self.of[node] for node in places if self.of[node] >= end + _AHEAD], len(self._taken)
        while len(free) < len(displaced):
            free.append(column := self._taken.rindex(0, end + _AHEAD, column))
        return dict(zip(displaced, free, strict=False))

    def _reserve(self, count: int) -> None:
        if count > len(self._taken):
            blocks = -(-(count + count // 8) // BLOCK)
            self._cache.reserve(BLOCK * (1 << (blocks - 1).bit_length() if self.doubles else blocks))
            self._taken += bytes(self._cache.size - len(self._taken))

    def _place(self, places: dict[Node, int]) -> None:
        self._vacate(places)
        for node, column in places.items():
            self.of[node], self._nodes[column], self._taken[column] = column, node, 1

    def _vacate(self, nodes: Collection[Node]) -> None:
        for column in [self.of.pop(node) for node in nodes if node in self.of]:
            del self._nodes[column]
            self._taken[column] = 0
