"""The decode loop. Replies share forward passes, reuse computed tokens, and check drafts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from fleet_agent.core.meter import Meter
from fleet_agent.models.backend import Reply
from fleet_agent.models.local import hardware
from fleet_agent.models.local.batching import Batching
from fleet_agent.models.local.drafts import LONGEST_MATCH, Drafts
from fleet_agent.models.local.trie import Node, Path, Trie
from fleet_agent.search.arrays import Array
from fleet_agent.search.step import Step, Uncertainty

_TOKENS_BETWEEN_CHECKS = 2048  # computed tokens between checks of the memory
Work = dict[Node, bool]  # the nodes to compute, each with whether its step is wanted


class Decoder(ABC):
    """Schedules the tokens to compute. A subclass computes them, in this process or in others."""

    def __init__(self, batching: Batching, device_type: str) -> None:
        self.meter = Meter()
        self.profile = hardware.device_profile(device_type)
        self.batching, self.drafting = batching, True
        self.branches = batching.max_branches > 1
        self.breadth = min(self.profile.breadth, batching.max_branches)
        self.trie, self._drafts = Trie(), Drafts()

    @abstractmethod
    def compute(self, work: Work) -> None: ...

    @abstractmethod
    def lens_uncertainty(self, hidden: Array) -> list[Uncertainty]: ...

    @abstractmethod
    def capacity(self) -> int:
        """Return for how many computed tokens the memory has room. That is known after the first pass."""

    @abstractmethod
    def release(self, nodes: Sequence[Node]) -> None:
        """Drop what is kept for nodes that have left the trie."""

    def make_room(self, needed: int = 0) -> None:
        """Evict old tokens. A few times the longest path is kept if there is room, and that path in any case."""
        self.trie.clock += 1
        useful = min(self.capacity(), max(self.profile.kept, 4 * self.trie.depth))
        self.release(self.trie.shrink(max(useful, needed, self.trie.depth * 5 // 4)))

    def forget(self) -> None:
        """Drop every computed token and every draft."""
        self.release(self.trie.shrink(0))
        self._drafts = Drafts()

    def expect(self, tokens: Sequence[int]) -> None:
        """Draft from these tokens too, as from every reply decoded."""
        self._drafts.learn(tokens)

    def score(self, prompt: Sequence[int], replies: Sequence[Sequence[int]]) -> list[list[Step]]:
        """Return, for each given reply, the step before each of its tokens."""
        rows = [Reply(prompt, lambda _: True, list(tokens)) for tokens in replies]
        self.generate(rows)
        return [row.steps for row in rows]

    def generate(self, replies: Sequence[Reply]) -> None:
        """Finish every reply."""
        self._make_room_for(replies)
        replies, size = list(replies), self.batching.max_branches  # a deque cannot be sliced
        for start in range(0, len(replies), size):
            self._decode(replies[start : start + size])

    def finish(self, reply: Reply, others: Sequence[Reply]) -> None:
        """Finish one reply. The others advance in the same passes, as many as the memory has room for."""
        while not reply.is_done:
            group, size = self._fitting(reply, others)
            self._make_room_for(group, size)
            self._decode(group, reply, self.meter.tokens_computed + _TOKENS_BETWEEN_CHECKS)

    def measure(self, steps: Sequence[Step]) -> None:
        """Fill in the steps' uncertainty, as the logit lens gives it."""
        pending = [step for step in steps if step.uncertainty is None]
        with self.meter.timing("lens"):
            for start in range(0, len(pending), 64):
                chunk = pending[start : start + 64]
                seen = self.lens_uncertainty(np.stack([step.hidden for step in chunk]))
                for step, uncertainty in zip(chunk, seen, strict=True):
                    step.uncertainty = uncertainty

    def _fitting(self, first: Reply, others: Sequence[Reply]) -> tuple[list[Reply], int]:
        """Return the first reply and the unfinished others that fit beside it, and how many nodes they have."""
        texts = {first: [*first.prompt, *first.tokens]}
        size = len(texts[first])
        for reply in others:
            if len(texts) == self.batching.max_branches:
                break
            text = [*reply.prompt, *reply.tokens]
            own = len(text) - max(_shared_length(text, known) for known in texts.values())
            if not reply.is_done and size + own <= self.capacity():
                texts[reply], size = text, size + own
        return list(texts), size

    def _make_room_for(self, replies: Sequence[Reply], needed: int = 0) -> None:
        self.trie.clock += 1
        for reply in replies:  # so that they count toward the room, and what they start with is dropped last
            self.trie.extend(self.trie.root, [*reply.prompt, *reply.tokens])
        self.make_room(needed)

    def _decode(self, replies: Sequence[Reply], awaited: Reply | None = None, limit: float = math.inf) -> None:
        """Decode until all are finished, or the `awaited` one is, or the meter has `limit` computed tokens."""
        paths = {reply: self.trie.extend(self.trie.root, [*reply.prompt, *reply.tokens]) for reply in replies}
        for reply in replies:  # the nodes of a paused reply may have been dropped
            reply.steps.clear()
        while True:
            paths = {reply: path for reply, path in paths.items() if not self._advance(reply, path)}
            if not paths or (awaited and awaited not in paths) or self.meter.tokens_computed >= limit:
                return
            self.compute(self._next_work(paths))

    def _next_work(self, paths: dict[Reply, Path]) -> Work:
        """Return the nodes that the replies wait for, and their drafts."""
        work: Work = {}
        drafted = self._draft(paths) if self.drafting else {}
        for reply, path in paths.items():
            first = len(reply.prompt) - 1
            rest = path[first + len(reply.steps) :] if reply.steps else path
            ahead = rest[:-1] if reply.finished(reply.tokens) else rest + drafted.get(path[-1], [])
            for node in ahead:
                wanted = node.position >= first and node.step is None
                if wanted or not node.computed:
                    self.meter.tokens_prompted += node.position <= first and node not in work
                    work[node] = wanted or work.get(node, False)
        return work

    def _advance(self, reply: Reply, path: Path) -> bool:
        """Extend the reply while its steps are known. Return whether it is finished."""
        first = len(reply.prompt) - 1
        while not reply.is_done:
            node = path[first + len(reply.steps)]
            if node.step is None:
                return False
            reply.steps.append(node.step)
            if len(reply.steps) > len(reply.tokens):
                reply.tokens.append(reply.choose(node.step))
                path += self.trie.extend(node, reply.tokens[-1:])
                recent = _recent_tokens(reply)
                self._drafts.learn(recent, len(recent) - 1)
                self.meter.tokens_emitted += 1
        return True

    def _draft(self, paths: dict[Reply, Path]) -> dict[Node, Path]:
        """Return the draft to check after each tip. Replies that are the same so far share one."""
        tips = {path[-1]: reply for reply, path in paths.items() if not reply.finished(reply.tokens)}
        if not tips:
            return {}
        drafts = [self._drafts.guess(_recent_tokens(reply)) for reply in tips.values()]
        lengths = self.batching.draft_lengths([draft.chances for draft in drafts])
        drafted = {}
        for (tip, reply), draft, length in zip(tips.items(), drafts, lengths, strict=True):
            size = next((n for n in range(length) if reply.finished(reply.tokens + draft.tokens[: n + 1])), length)
            drafted[tip] = self.trie.extend(tip, draft.tokens[:size])
        return drafted


def _recent_tokens(reply: Reply) -> list[int]:
    """Return the last token, and as many before it as a draft can match."""
    count = LONGEST_MATCH + 1
    return [*reply.prompt[-count:], *reply.tokens[-count:]][-count:]


def _shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    shortest = min(len(one), len(other))
    return next((index for index in range(shortest) if one[index] != other[index]), shortest)
