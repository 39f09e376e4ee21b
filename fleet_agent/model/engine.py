"""The decode loop. Replies advance together, through known tokens for free and through drafts in bulk."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from fleet_agent.errors import EnvironmentFault
from fleet_agent.meter import Meter
from fleet_agent.model.drafts import Drafts
from fleet_agent.model.lens import Lens
from fleet_agent.model.passes import Passes
from fleet_agent.model.trie import Node, Trie
from fleet_agent.search.step import Step, uncertainties

_KV_BYTES = 512 * 2**20
_MAX_NODES = 16_384
_MAX_DRAFT = 24


def greedy(step: Step) -> int:
    return step.greedy


@dataclass(eq=False)
class Reply:
    """One reply being decoded. `tokens` may start non-empty: those are fed, not chosen."""

    prompt: Sequence[int]
    finished: Callable[[list[int]], bool]
    tokens: list[int] = field(default_factory=list)
    choose: Callable[[Step], int] = greedy
    steps: list[Step] = field(default_factory=list)  # steps[i] is the view from which tokens[i] was taken


class Engine:
    def __init__(self, network: Any, passes: Passes, layer: int) -> None:
        self.lens = Lens(network)
        self.layer = layer
        self.meter = Meter()
        self.drafting = passes.branches
        self.width = 256 if passes.branches else 2**30  # the most tokens in one pass
        self.kv_bytes = _KV_BYTES
        self._passes = passes
        # A pass costs as much as this many extra tokens in it. A constant, so that timing decides nothing.
        self._pass_cost = 8 if network.device.type == "cpu" else 128
        self.trie, self._drafts = Trie(), Drafts()

    def forget(self) -> None:
        """Drop every computed token and every draft."""
        self.trie.shrink(0)
        self._drafts = Drafts()

    def expect(self, tokens: Sequence[int]) -> None:
        """Draft from these tokens too, as from every reply decoded."""
        self._drafts.learn(tokens)

    def read(self, prompt: Sequence[int], replies: Sequence[Sequence[int]]) -> list[list[Step]]:
        """For each given reply, the step before each of its tokens."""
        rows = [Reply(prompt, lambda _: True, list(tokens)) for tokens in replies]
        self.decode(rows)
        return [row.steps for row in rows]

    def decode(self, replies: Sequence[Reply]) -> None:
        """Finish every reply."""
        self._make_room()
        for group in [replies] if self._passes.branches else [[reply] for reply in replies]:
            self._decode(group)

    def measure(self, steps: Sequence[Step]) -> None:
        """Fill in the steps' uncertainty under the lens."""
        pending = [step for step in steps if step.uncertainty is None]
        with self.meter.timing("lens"):
            for start in range(0, len(pending), 64):
                chunk = pending[start : start + 64]
                seen = uncertainties(self.lens(torch.stack([step.hidden for step in chunk])))
                for step, uncertainty in zip(chunk, seen, strict=True):
                    step.uncertainty = uncertainty

    def _decode(self, replies: Sequence[Reply]) -> None:
        paths = {reply: self.trie.extend(self.trie.root, [*reply.prompt, *reply.tokens]) for reply in replies}
        while True:
            paths = {reply: path for reply, path in paths.items() if not self._advance(reply, path)}
            if not paths:
                return
            work: dict[Node, bool] = {}  # node -> whether its step is wanted
            for reply, path in paths.items():
                first = len(reply.prompt) - 1
                ahead = path[:-1] if reply.finished(reply.tokens) else path + self._draft(reply, path[-1], len(paths))
                for node in ahead:
                    wanted = node.position >= first and node.step is None
                    if wanted or not node.computed:
                        work[node] = wanted or work.get(node, False)
            self._compute(work)

    def _advance(self, reply: Reply, path: list[Node]) -> bool:
        """Walk on while the steps are known. True when the reply is finished."""
        first = len(reply.prompt) - 1
        while len(reply.steps) < len(reply.tokens) or not reply.finished(reply.tokens):
            node = path[first + len(reply.steps)]
            if node.step is None:
                return False
            reply.steps.append(node.step)
            if len(reply.steps) > len(reply.tokens):
                reply.tokens.append(reply.choose(node.step))
                path += self.trie.extend(node, reply.tokens[-1:])
                self._drafts.learn(reply.tokens, len(reply.tokens) - 1)
                self.meter.tokens_emitted += 1
        return True

    def _draft(self, reply: Reply, tip: Node, rows: int) -> list[Node]:
        if not self.drafting:
            return []
        worth = 1 / (1 + self._pass_cost / rows)
        guess = self._drafts.guess([*reply.prompt[-8:], *reply.tokens], worth, _MAX_DRAFT)
        size = next((n for n in range(len(guess)) if reply.finished(reply.tokens + guess[: n + 1])), len(guess))
        return self.trie.extend(tip, guess[:size])

    @torch.inference_mode()
    def _compute(self, work: dict[Node, bool]) -> None:
        nodes = sorted(work, key=lambda node: node.position)
        while nodes:
            self.meter.check_deadline()
            chunk = nodes[: self.width]
            wanted = [index for index, node in enumerate(chunk) if work[node]]
            began = time.perf_counter()
            try:
                logits, hidden = self._passes.run(chunk, wanted, self.layer)
            except torch.OutOfMemoryError as error:
                if len(chunk) == 1 or not self._passes.branches:
                    raise EnvironmentFault(
                        "The device ran out of memory. Choose a smaller --model, or --device cpu."
                    ) from error
                self.width = len(chunk) // 2
                self.kv_bytes //= 2
                continue
            if logits.isnan().any():
                raise EnvironmentFault("The model's logits are NaN. Try --precision float32, or another model.")
            for index, step in zip(wanted, Step.batch(logits, hidden), strict=True):
                chunk[index].step = step
            for node in chunk:
                node.computed = True
            self.meter.seconds["model"] += time.perf_counter() - began
            self.meter.passes += 1
            self.meter.tokens_computed += len(chunk)
            nodes = nodes[len(chunk) :]

    def _make_room(self) -> None:
        self.trie.clock += 1
        kv = next((node.kv for node in self.trie.root.children.values() if node.kv is not None), None)
        # Never so few that one long prompt would be dropped between attempts.
        self.trie.shrink(min(_MAX_NODES, max(2048, self.kv_bytes // (1 if kv is None else kv.nbytes))))
