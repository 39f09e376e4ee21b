"""The decode loop, with each pass split among model workers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from fleet_agent.cluster.actors import Call, Pool
from fleet_agent.cluster.workers import CacheKey, Tree
from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.decoding import Decoder, Work
from fleet_agent.models.local.trie import Node
from fleet_agent.search.arrays import Array
from fleet_agent.search.step import Step, Uncertainty

_SEARCHES = count()


class RemoteDecoder(Decoder):
    """Schedules tokens exactly as in one process, and has the workers compute them."""

    def __init__(self, pool: Pool, workers: Sequence[int], key: CacheKey, batching: Batching, device_type: str) -> None:
        super().__init__(batching, device_type)
        self._pool, self._workers, self._key = pool, workers if self.branches else workers[:1], key
        self._holders: dict[Node, int] = {}  # the nodes that one worker alone has computed
        self._capacity = 0

    def forget(self) -> None:
        super().forget()
        self._key, self._holders = replace(self._key, search=next(_SEARCHES)), {}

    def capacity(self) -> int:
        return self._capacity

    def make_room(self, needed: int = 0) -> None:
        super().make_room(needed)
        self._key = replace(self._key, clock=self.trie.clock)

    def release(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self._holders.pop(node, None)

    def lens_uncertainty(self, hidden: Array) -> list[Uncertainty]:
        return list(self._pool.ask(self._workers[0], "lens_uncertainty", self._key, hidden))

    def compute(self, work: Work) -> None:
        self.meter.check_deadline()
        with self.meter.timing("model"):
            shares = self._distribute(work)
            calls = [(nodes, self._send(worker, nodes, work)) for worker, nodes in shares.items()]
            if len(calls) == 1 and not self._holders.keys() & set(calls[0][0]):
                # Later forks start from an unbranched run, such as the prompt, so idle workers compute it too.
                for worker in self._workers[1:]:
                    self._send(worker, calls[0][0], {})
            for nodes, call in calls:
                steps, passes, tokens, self._capacity = self._pool.receive(call)
                for node, (choices, top, hidden) in zip(filter(work.get, nodes), steps, strict=True):
                    node.step = node.step or Step(choices, top, hidden.copy())
                self.meter.passes += passes
                self.meter.tokens_computed += tokens
        for node in work:
            node.computed = True

    def _distribute(self, work: Work) -> dict[int, list[Node]]:
        """Return each worker's nodes and their ancestors, parents first. A branch stays with its first worker."""
        parents = {node.parent for node in work}
        tips = [node for node in work if node not in parents]
        shares: dict[int, dict[Node, None]] = {worker: {} for worker in self._workers}
        load = dict.fromkeys(self._workers, 0)
        for tip in tips:
            path = list(tip.lineage())
            held = next((self._holders[node] for node in path if node in self._holders), None)
            worker = min(load, key=load.__getitem__) if held is None else held
            fresh = [node for node in path if node in work and node not in shares[worker]]
            load[worker] += len(fresh)
            shares[worker] |= dict.fromkeys(reversed(path))
            if len(self._workers) > 1 and (held is not None or len(tips) > 1):
                self._holders[tip] = worker
        return {worker: list(nodes) for worker, nodes in shares.items() if nodes}

    def _send(self, worker: int, nodes: Sequence[Node], work: Work) -> Call:
        index: dict[Node | None, int] = {node: n for n, node in enumerate(nodes)}
        tree: Tree = [(index.get(node.parent, -1), node.token, work.get(node, False)) for node in nodes]
        return self._pool.send(worker, "compute", self._key, tree)
