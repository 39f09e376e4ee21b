"""The strongest simple baseline: greedy first, then nucleus sampling. It learns nothing."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.backend import Reply, sampler
from fleet_agent.repairs.small_model.proposal import MAX_USELESS_REPLIES, Proposal, proposal_of
from fleet_agent.repairs.small_model.site_prompt import SitePrompt

TEMPERATURE = 0.6
_WARMING, _HOTTEST = 1.5, 2.0
_BATCH = 17  # a batch lasts as long as its longest reply, so one wide batch is cheaper than several narrow ones


class Sampling:
    def __init__(self, frame: SitePrompt, temperature: float = TEMPERATURE) -> None:
        self._frame, self._temperature = frame, temperature
        self._seeds = count()
        self._ready: deque[Reply] = deque()
        self._greedy_is_next = True

    def propose(self) -> Proposal | None:
        """When the samples are mostly programs already tested, it goes on at a higher temperature."""
        meter = self._frame.meter
        while True:
            repeats = meter.repeats
            if proposal := self._draw():
                return proposal
            if 2 * (meter.repeats - repeats) < MAX_USELESS_REPLIES or self._temperature >= _HOTTEST:
                return None
            self._temperature *= _WARMING
            self._ready.clear()

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        return ()

    def _draw(self) -> Proposal | None:
        frame = self._frame
        for _ in range(MAX_USELESS_REPLIES):
            if self._greedy_is_next:
                self._ready, self._greedy_is_next = deque([frame.reply()]), False
                frame.model.engine.generate(self._ready)
            elif not self._ready:
                self._ready.extend(samples(frame, self._seeds, self._temperature))
                frame.model.engine.generate(self._ready)
            if proposal := proposal_of(frame, self._ready.popleft(), "sample"):
                return proposal
        return None


def samples(frame: SitePrompt, seeds: Iterator[int], temperature: float = TEMPERATURE) -> list[Reply]:
    """Return a batch of replies to sample, not yet decoded."""
    return [frame.reply(choose=sampler(next(seeds), temperature)) for _ in range(_BATCH)]
