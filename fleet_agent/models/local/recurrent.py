"""Tree passes for models in which some layers keep a running state, such as Qwen3.5's linear attention."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from transformers.cache_utils import Cache, LinearAttentionLayer

from fleet_agent.models.local import hardware
from fleet_agent.models.local.checkpoints import Checkpoints, landmarks
from fleet_agent.models.local.tree import TreeNetwork, TreePasses, step_rows
from fleet_agent.models.local.trie import Node
from fleet_agent.search.step import Step

LayerState = tuple[torch.Tensor, torch.Tensor]  # the convolution's last inputs, and the running state
State = dict[int, LayerState]  # by layer
_MAX_BRANCHES = 16  # in one pass, since each holds a state


class RecurrentPasses(TreePasses):
    def __init__(self, network: TreeNetwork) -> None:
        super().__init__(network)
        self.pads, self.batching = False, replace(self.batching, rewinds=False)
        self.max_states = 0
        self._checkpoints: Checkpoints[State] = Checkpoints()
        self._slots: dict[int, _Slots] = {}  # by their number of rows

    def run(self, nodes: Sequence[Node], wanted: Sequence[int], layer: int) -> list[Step]:
        asked = {nodes[index] for index in wanted}
        steps: dict[Node, Step] = {}
        marks = landmarks(asked)
        for group in _groups(nodes):
            fresh = set(group)
            parents = [node.parent for node in group if node.parent and node.parent not in fresh]
            # What lies between a saved state and a parent is read again, as after a draft that was partly wrong.
            again = [node for parent in parents for node in self._checkpoints.missing(parent)]
            rows = sorted(dict.fromkeys([*again, *group]), key=lambda node: node.position)
            tips = fresh - {node.parent for node in group}
            before_drafts = [node.parent for node in group if node.parent in parents and node not in tips]
            needed = {*tips, *parents[:1], *filter(None, before_drafts)}
            for start in range(0, len(rows), self.width):
                later = {node.parent for node in rows[start + self.width :] if node.parent}
                steps |= self._advance(rows[start : start + self.width], asked, layer, needed | later, marks)
        return [steps[nodes[index]] for index in wanted]

    def release(self, nodes: Sequence[Node]) -> None:
        super().release(nodes)
        self._checkpoints.release(nodes)

    def _advance(
        self, nodes: Sequence[Node], asked: set[Node], layer: int, needed: set[Node], marks: set[Node]
    ) -> dict[Node, Step]:
        """Make one pass, which leaves the states after the `needed` nodes and the `marks`."""
        wanted = [index for index, node in enumerate(nodes) if node in asked]
        known, fresh = self._checkpoints.states, set(nodes)
        before = [known[node.parent] for node in nodes if node.parent in known and node.parent not in fresh]
        if self._is_step(nodes) and len(before) == len(nodes):  # one token for each branch
            rows = step_rows(len(nodes))
            slots = self._slots[rows] = self._slots.get(rows) or _Slots(before[0], rows)
            slots.load(before)
            steps = self._forward(nodes, wanted, layer, slots.recur, is_step=True)
            states = {node: slots.state(row) for row, node in enumerate(nodes)}
        else:
            runs = _Runs(nodes, needed | marks, known, self._network.device)
            steps, states = self._forward(nodes, wanted, layer, runs.recur), runs.states
        for node, state in states.items():
            self._checkpoints.add(node, state, node in marks)
        if not self.max_states:
            size = sum(part.nbytes for parts in states[nodes[-1]].values() for part in parts)
            self.max_states = hardware.cache_states(self._network.device, size)
        self._checkpoints.thin(self.max_states, needed)
        return {nodes[index]: step for index, step in zip(wanted, steps, strict=True)}


class _Slots:
    """The states of a compiled pass's rows. They are changed in place, as a CUDA graph requires."""

    def __init__(self, example: State, rows: int) -> None:
        self._layers = {index: _cache_layer([parts] * rows) for index, parts in example.items()}
        self._caches = {index: Cache(layers=[layer] * (index + 1)) for index, layer in self._layers.items()}

    def load(self, states: Sequence[State]) -> None:
        for index, layer in self._layers.items():
            recent, running = zip(*(state[index] for state in states), strict=True)
            torch.cat(recent, out=layer.conv_states[0][: len(states)])
            torch.cat(running, out=layer.recurrent_states[0][: len(states)])

    def recur(self, mixer: Any, hidden: torch.Tensor) -> torch.Tensor:
        return mixer(hidden_states=hidden.transpose(0, 1), cache=self._caches[mixer.layer_idx]).transpose(0, 1)

    def state(self, row: int) -> State:
        return {index: _copy_of_row(layer, row) for index, layer in self._layers.items()}


class _Runs:
    """A pass's rows, cut into runs with no fork in them. Runs of one length go through a layer as one batch."""

    def __init__(
        self, nodes: Sequence[Node], cuts: Collection[Node], known: Mapping[Node, State], device: torch.device
    ) -> None:
        children = Counter(node.parent for node in nodes)
        runs: dict[Node | None, tuple[int, list[int]]] = {}  # by last node: how many runs lie above it, and its rows
        for row, node in enumerate(nodes):
            if node.parent in runs and children[node.parent] == 1 and node.parent not in cuts:
                runs[node] = runs.pop(node.parent)
            else:
                runs[node] = runs[node.parent][0] + 1 if node.parent in runs else int(node.position > 0), []
            runs[node][1].append(row)
        batches = defaultdict(list)
        for depth, rows in runs.values():
            batches[depth, len(rows)].append(rows)
        self._batches = [
            (torch.tensor(batch, device=device), [(nodes[rows[0]].parent, nodes[rows[-1]]) for rows in batch])
            for _, batch in sorted(batches.items())
        ]
        self.states: dict[Node, State] = {node: {} for node in nodes if node in runs}
        self._known: Mapping[Any, State] = ChainMap(self.states, dict(known))

    def recur(self, mixer: Any, hidden: torch.Tensor) -> torch.Tensor:
        output, index = torch.zeros_like(hidden), mixer.layer_idx
        for rows, ends in self._batches:
            layer = _cache_layer([self._known[parent][index] for parent, _ in ends if parent in self._known])
            output[0, rows] = mixer(hidden_states=hidden[0, rows], cache=Cache(layers=[layer] * (index + 1)))
            for row, (_, last) in enumerate(ends):
                self.states[last][index] = _copy_of_row(layer, row)
        return output


def _cache_layer(states: Sequence[LayerState]) -> Any:
    """Return transformers' cache for one layer, with a row for each state. A text's first token has none."""
    layer = LinearAttentionLayer()
    if states:
        recent, running = zip(*states, strict=True)
        layer.update_conv_state(torch.cat(recent))
        layer.update_recurrent_state(torch.cat(running))
    return layer


def _copy_of_row(layer: Any, row: int) -> LayerState:
    """Copy a row's state, since a view would keep the whole batch alive."""
    return layer.conv_states[0][row : row + 1].clone(), layer.recurrent_states[0][row : row + 1].clone()


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    """Split the nodes into passes of few branches. A node's parent is in its own pass or an earlier one."""
    parents = {node.parent for node in nodes}
    tips = [node for node in nodes if node not in parents]
    number: dict[Node | None, int] = {tip: index // _MAX_BRANCHES for index, tip in enumerate(tips)}
    for node in reversed(nodes):
        number[node.parent] = min(number.get(node.parent, len(tips)), number[node])
    return [[node for node in nodes if number[node] == n] for n in range(number[tips[-1]] + 1)]
