"""Passes for GGUF models with recurrent layers, whose sequences can be copied whole but not cut back."""

from collections.abc import Sequence
from itertools import takewhile

import torch

from fleet_agent.models.local.checkpoints import Checkpoints, landmarks
from fleet_agent.models.local.gguf.context import BATCH, PASS_COST, CacheFull, Context, Row
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step

_WORKING = 0  # the sequence that decodes. The others are checkpoints
_STRIDE = 32  # tokens of a reply between checkpoints


class CheckpointPasses:
    """One reply at a time: llama.cpp would split such a batch by sequence anyway."""

    branches = rewinds = False
    width, pass_cost = BATCH, PASS_COST

    def __init__(self, context: Context, capacity: int) -> None:
        self._context, self.capacity = context, capacity
        self._checkpoints: Checkpoints[int] = Checkpoints()
        self._tip: Node | None = None

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        self._context.reserve(nodes[-1].position + 1)
        while True:
            try:
                return self._read(nodes, {nodes[index] for index in wanted})
            except CacheFull as error:
                others = list(self._checkpoints.states.keys() - set(nodes[-1].lineage()))
                self.release(others)
                if not others and not self._context.reserve(self._context.cells):
                    raise torch.OutOfMemoryError from error

    def release(self, nodes: Sequence[Node]) -> None:
        self._checkpoints.release(nodes)
        if self._tip in nodes:
            self._tip = None
        held = {*self._checkpoints.states.values(), *([_WORKING] if self._tip else [])}
        for sequence in set(range(self._context.sequences)) - held:
            self._context.cut(sequence, 0)
        if not held:
            self._context.clear()

    def _read(self, nodes: Sequence[Node], asked: set[Node]) -> list[Step]:
        parent, marks, steps = nodes[0].parent, landmarks(asked), []
        assert parent is not None
        path = list(takewhile(lambda node: node is not parent, nodes[-1].lineage()))[::-1]
        tip, self._tip = self._tip, None  # until the working sequence is whole again
        if parent is not tip:
            path[:0] = self._checkpoints.missing(parent)
            self._context.cut(_WORKING, 0)
            if path[0].parent in self._checkpoints.states:
                self._context.share(self._checkpoints.states[path[0].parent], _WORKING, path[0].position)
        elif len(path) > 1 and parent not in self._checkpoints.states:  # to go back to, if the rest is a wrong draft
            self._save(parent, False)
        rows = []
        for node in path:
            rows.append(Row(node.token, node.position, [_WORKING], node in asked))
            is_fork = node in marks or node is parent
            if is_fork or node is path[-1]:
                logits, hidden = self._context.decode(rows)
                steps += Step.batch(logits, hidden, logits)
                rows = []
                if is_fork or len(self._checkpoints.missing(node)) >= _STRIDE:
                    self._save(node, node in marks)
        self._tip = path[-1]
        return steps

    def _save(self, node: Node, is_landmark: bool) -> None:
        self._checkpoints.thin(self._context.sequences - 2)
        sequence = min(set(range(1, self._context.sequences)) - set(self._checkpoints.states.values()))
        self._context.cut(sequence, 0)
        self._context.share(_WORKING, sequence, node.position + 1)
        self._checkpoints.add(node, sequence, is_landmark)
