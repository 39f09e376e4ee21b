"""The trie's branches as llama.cpp's sequences."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import torch

from fleet_agent.models.local import hardware
from fleet_agent.models.local.drafts import MAX_DRAFT
from fleet_agent.models.local.gguf.context import BATCH, CacheFull, Context, Row
from fleet_agent.models.local.trie import Node, Path
from fleet_agent.search.step import Step

_MAX_IDLE = 1024  # rows. By then, attending to a finished reply has cost a CPU about as much as reading it again


class SequencePasses:
    """Each sequence holds one path of the trie. There are few, so a branch that has lost its own is computed again."""

    width = BATCH

    def __init__(self, context: Context, capacity: int = hardware.MAX_TOKENS) -> None:
        self._context, self.capacity, self.batching = context, capacity, context.batching
        self._held: dict[int, Path] = {}  # by sequence, the least recently used first
        self._rows = 0  # computed so far
        self._used_at: dict[int, int] = {}  # that count at each sequence's last pass

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        paths = _paths(nodes, list(reversed(self._held.values())))
        self._context.reserve(max(map(len, paths)))
        steps: dict[Node, Step] = {}
        asked, size = {nodes[index] for index in wanted}, self._context.sequences // 2
        for start in range(0, len(paths), size):
            steps |= self._decode(paths[start : start + size], asked - steps.keys())
        if self._context.on_cpu:
            self._drop_idle_replies()
        return [steps[nodes[index]] for index in wanted]

    def release(self, nodes: Sequence[Node]) -> None:
        gone = set(nodes)
        for sequence, path in list(self._held.items()):
            if path[-1] in gone:
                self._shorten(sequence, next(node.position for node in path if node in gone))
        if not self._held:  # cells are then handed out as in a new cache, so that no task depends on an earlier one
            self._context.clear()

    def _decode(self, paths: Sequence[Path], asked: set[Node]) -> dict[Node, Step]:
        while True:
            starts = self._assign(paths, asked)
            sequences: defaultdict[Node, list[int]] = defaultdict(list)
            for (sequence, start), path in zip(starts.items(), paths, strict=True):
                for node in path[start:]:
                    sequences[node].append(sequence)
            order = sorted(sequences, key=lambda node: node.position)
            try:
                logits, hidden = self._context.decode(
                    [Row(n.token, n.position, sequences[n], n in asked) for n in order]
                )
            except (CacheFull, torch.OutOfMemoryError) as error:
                for sequence, start in starts.items():
                    self._shorten(sequence, start)
                idle = [sequence for sequence in self._held if sequence not in starts]
                if not isinstance(error, CacheFull) or not (idle or self._context.reserve(self._context.cells)):
                    raise torch.OutOfMemoryError from error  # which makes the engine ask for less
                for sequence in idle[: (len(idle) + 1) // 2]:
                    self._shorten(sequence, 0)
            else:
                self._held |= zip(starts, paths, strict=True)
                self._rows += len(order)
                self._used_at |= dict.fromkeys(starts, self._rows)
                return dict(zip((n for n in order if n in asked), Step.batch(logits, hidden, logits), strict=True))

    def _assign(self, paths: Sequence[Path], asked: set[Node]) -> dict[int, int]:
        """Give each path a sequence that holds as much of it as is known. Return the length that each holds."""
        starts: dict[int, int] = {}
        for path in paths:
            most = min((node.position for node in asked if _has(path, node)), default=len(path) - 1)
            source, length = -1, 0
            for sequence, held in reversed(self._held.items()):
                shared = _shared(held, path, length, most)
                if shared > length and self._context.reaches(sequence, shared):
                    source, length = sequence, shared
            if length and source not in starts and self._can_continue(source, length):
                target = source
                if len(self._held[source]) > length:
                    self._shorten(source, length)
            else:
                target = self._spare({source, *starts})
                if length:
                    self._context.share(source, target, length)
            self._held.pop(target, None)
            if length:
                self._held[target] = path[:length]
            starts[target] = length
        return starts

    def _can_continue(self, sequence: int, length: int) -> bool:
        """Return whether the sequence holds nothing after `length`, or only a wrong draft of the last pass."""
        in_last_pass = self._used_at.get(sequence) == self._rows
        return len(self._held[sequence]) - length <= (MAX_DRAFT if in_last_pass else 0)

    def _drop_idle_replies(self) -> None:
        """Cut unused sequences back to their prompts. Without flash attention, each row pays for every cell in use."""
        for sequence, path in list(self._held.items()):
            if path[-1].step and self._rows - self._used_at.get(sequence, self._rows) > _MAX_IDLE:
                self._shorten(sequence, next((node.position + 1 for node in reversed(path) if not node.step), 0))

    def _spare(self, busy: set[int]) -> int:
        unused = (sequence for sequence in range(self._context.sequences) if sequence not in self._held)
        sequence = next(sequence for sequence in (*unused, *self._held) if sequence not in busy)
        self._shorten(sequence, 0)
        return sequence

    def _shorten(self, sequence: int, length: int) -> None:
        self._context.cut(sequence, length)
        if length:
            self._held[sequence] = self._held[sequence][:length]
        else:
            self._held.pop(sequence, None)


def _shared(one: Path, other: Path, least: int, most: int) -> int:
    """Return how many nodes two paths share, up to `most`, or `least` if they share no more than that."""
    most = min(most, len(one))
    if least >= most or one[least] is not other[least]:
        return least
    return bisect_left(range(most), True, least, key=lambda index: one[index] is not other[index])


def _paths(nodes: Sequence[Node], known: Sequence[Path]) -> list[Path]:
    """Return the paths from the root that cover these nodes, longest first. `known` ones save a walk to the root."""
    paths: list[Path] = []
    parents = {node.parent for node in nodes}
    for tip in reversed([node for node in nodes if node not in parents]):
        if not any(_has(path, tip) for path in paths):
            paths.append(_path_to(tip, known))
    return paths


def _path_to(tip: Node, known: Sequence[Path]) -> Path:
    last = next((node for node in tip.lineage() if node.computed), tip)
    start = next((path[: last.position + 1] for path in known if _has(path, last)), [])
    return start + list(takewhile(lambda node: node.position >= len(start), tip.lineage()))[::-1]


def _has(path: Path, node: Node) -> bool:
    return node.position < len(path) and path[node.position] is node
