"""Passes for GGUF models with recurrent layers, whose sequences can be copied whole but not cut back."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

import torch

from fleet_agent.models.local.checkpoints import Checkpoints, landmarks
from fleet_agent.models.local.gguf.context import BATCH, CacheFull, Context, Row
from fleet_agent.models.local.trie import Node, Path
from fleet_agent.search.step import Step

_RESERVED = 4  # sequences for the prompt's checkpoints. Each branch needs two more: its own, and one before its draft


class CheckpointPasses:
    """Each sequence holds the state after one node. A branch advances the sequence at its tip, or a copy of it."""

    width = BATCH

    def __init__(self, context: Context, capacity: int) -> None:
        self._context, self.capacity = context, capacity
        self.batching = replace(context.batching, rewinds=False, max_branches=(context.sequences - _RESERVED) // 2)
        self._checkpoints: Checkpoints[int] = Checkpoints()

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        self._context.reserve(nodes[-1].position + 1)
        asked, unread = {nodes[index] for index in wanted}, set(nodes)
        marks, parents = landmarks(asked), {node.parent for node in nodes}
        steps: dict[Node, Step] = {}
        tips, size = [node for node in nodes if node not in parents], self.batching.max_branches
        for start in range(0, len(tips), size):
            paths = [list(takewhile(unread.__contains__, tip.lineage()))[::-1] for tip in tips[start : start + size]]
            starts = [_parent(path) for path in paths]
            self._read([self._checkpoints.missing(node) for node in starts], set(), marks, set(starts))
            before_drafts = {_parent(path) for path in paths if len(path) > 1}
            steps |= self._read(paths, asked, marks, before_drafts)
            unread.difference_update(*paths)
        return [steps[nodes[index]] for index in wanted]

    def release(self, nodes: Sequence[Node]) -> None:
        self._drop(nodes)
        if not self._checkpoints.states:
            self._context.clear()

    def _read(self, paths: Sequence[Path], asked: set[Node], marks: set[Node], kept: set[Node]) -> dict[Node, Step]:
        """Read paths that start at checkpoints. Leave a state at each one's end, at the `marks` and at the `kept`."""
        steps: dict[Node, Step] = {}
        kept = kept | {path[-1] for path in paths if path}
        while paths := [path for path in paths if path]:
            runs = _next_runs(paths, marks)
            steps |= self._advance(runs, asked, marks, kept)
            paths = [path[len(runs[0]) :] for path in paths]
        return steps

    def _advance(self, runs: Sequence[Path], asked: set[Node], marks: set[Node], kept: set[Node]) -> dict[Node, Step]:
        sources, sequences = [_parent(run) for run in runs], list[int]()
        for index, source in enumerate(sources):
            sequences.append(self._sequence_at(source, kept.union(sources[index + 1 :]), sequences))
        pairs = list(zip(runs, sequences, strict=True))
        rows = [Row(node.token, node.position, [sequence], node in asked) for run, sequence in pairs for node in run]
        try:
            logits, hidden = self._decode(rows, kept)
        except BaseException:
            for sequence in sequences:
                self._context.cut(sequence, 0)
            raise
        for run, sequence in pairs:
            if run[-1] in self._checkpoints.states:  # it was read again for its step
                self._context.cut(sequence, 0)
            else:
                self._checkpoints.add(run[-1], sequence, run[-1] in marks)
        answered = [node for run in runs for node in run if node in asked]
        return dict(zip(answered, Step.batch(logits, hidden, logits), strict=True))

    def _sequence_at(self, node: Node, kept: set[Node], busy: Collection[int]) -> int:
        """Return a sequence with the state after `node`, for a run to advance. The `kept` states stay."""
        states = self._checkpoints.states
        if node in states and node not in kept and not self._checkpoints.is_worth_keeping(node):
            sequence = states[node]
            self._checkpoints.release([node])
            return sequence
        spared = {node, *kept}.intersection(states)
        self._checkpoints.thin(self._context.sequences - len(busy) - len(spared) - 1, spared)
        sequence = min(set(range(self._context.sequences)).difference(states.values(), busy))
        self._context.cut(sequence, 0)
        if node in states:
            self._context.share(states[node], sequence, node.position + 1)
        return sequence

    def _decode(self, rows: Sequence[Row], kept: set[Node]) -> tuple[torch.Tensor, torch.Tensor]:
        """If the cache is full, drop the checkpoints of other branches, and then let it grow."""
        while True:
            try:
                return self._context.decode(rows)
            except CacheFull as error:
                needed = {ancestor for node in kept for ancestor in node.lineage()}
                others = [node for node in self._checkpoints.states if node not in needed]
                self._drop(others)
                if not others and not self._context.reserve(self._context.cells):
                    raise torch.OutOfMemoryError from error

    def _drop(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node in self._checkpoints.states:
                self._context.cut(self._checkpoints.states[node], 0)
        self._checkpoints.release(nodes)


def _parent(path: Path) -> Node:
    assert path[0].parent is not None
    return path[0].parent


def _next_runs(paths: Sequence[Path], marks: set[Node]) -> list[Path]:
    """Return the distinct starts of the paths, up to the first fork or mark. llama.cpp needs them of one length."""
    count = len({path[0] for path in paths})
    length = 0
    for level in zip(*paths, strict=False):
        if len(set(level)) > count or (length + 1) * count > BATCH:
            break
        length += 1
        if not marks.isdisjoint(level):
            break
    return list({path[0]: path[:length] for path in paths}.values())
