"""The search graph of one site, rebuilt from the attempts' trajectories."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from fleet_agent.runs.records import Attempt

_STATES, _BRANCHES = 24, 6  # the most that are drawn


@dataclass
class Branch:
    token: str
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def reward(self) -> float:
        return fmean(attempt.verdict.reward for attempt in self.attempts)

    @property
    def best(self) -> Attempt:
        return max(self.attempts, key=lambda attempt: attempt.verdict.reward)


@dataclass
class Node:
    state: int
    position: int
    context: str  # the text before it, at its first visit
    forks: int = 0
    taken: dict[str, Branch] = field(default_factory=dict)

    @property
    def visits(self) -> int:
        return sum(len(branch.attempts) for branch in self.taken.values())

    @property
    def branches(self) -> list[Branch]:
        return sorted(self.taken.values(), key=lambda b: (-b.best.verdict.reward, -len(b.attempts)))[:_BRANCHES]


@dataclass(frozen=True)
class Graph:
    site: str
    nodes: list[Node]
    edges: list[tuple[int, int]]  # indices into `nodes`
    states: int


def graphs(attempts: Sequence[Attempt]) -> list[Graph]:
    by_site: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_site[attempt.site].append(attempt)
    return [graph for site, group in by_site.items() if (graph := _graph(site, group)).nodes]


def _graph(site: str, attempts: Sequence[Attempt]) -> Graph:
    nodes: dict[int, Node] = {}
    for attempt in attempts:
        forked = attempt.fork.position if attempt.fork else -1
        # A state that an attempt passes twice counts once: at its fork, if that is one of the two.
        once = {state: position for position, state in sorted(attempt.trajectory, key=lambda step: step[0] == forked)}
        for state, position in once.items():
            before = " ".join("".join(attempt.pieces[:position]).split())
            node = nodes.setdefault(state, Node(state, position, before[-26:]))
            node.forks += position == forked
            token = attempt.pieces[position]
            node.taken.setdefault(token, Branch(token)).attempts.append(attempt)

    def weight(node: Node) -> tuple[float, int]:
        return max(branch.best.verdict.reward for branch in node.taken.values()), node.visits

    branching = [node for node in nodes.values() if node.forks or len(node.taken) > 1] or list(nodes.values())
    drawn = sorted(sorted(branching, key=weight, reverse=True)[:_STATES], key=lambda node: node.position)
    rows = {node.state: row for row, node in enumerate(drawn)}
    paths = ([rows[state] for _, state in attempt.trajectory if state in rows] for attempt in attempts)
    return Graph(site, drawn, sorted({pair for path in paths for pair in pairwise(path)}), len(nodes))
