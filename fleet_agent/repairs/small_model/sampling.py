"""The baseline strategy: the greedy reply first, then nucleus sampling. It ignores feedback."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.backend import Reply, sampler
from fleet_agent.repairs.small_model.proposal import MAX_USELESS_REPLIES, Proposal, proposal_of
from fleet_agent.repairs.small_model.site_prompt import SitePrompt

TEMPERATURE = 0.6
_TEMPERATURE_FACTOR, _MAX_TEMPERATURE = 1.5, 2.0
_BATCH = 17  # a batch lasts as long as its longest reply, so one wide batch is cheaper than several narrow ones


class Sampling:
    def __init__(self, site_prompt: SitePrompt, temperature: float = TEMPERATURE) -> None:
        self._site_prompt, self._temperature = site_prompt, temperature
        self._seeds = count()
        self._ready: deque[Reply] = deque()
        self._greedy_is_next = True

    def propose(self) -> Proposal | None:
        """Return the next new sample. Raise the temperature if most samples repeat programs already tested."""
        meter = self._site_prompt.meter
        while True:
            repeats = meter.repeats
            if proposal := self._draw():
                return proposal
            if 2 * (meter.repeats - repeats) < MAX_USELESS_REPLIES or self._temperature >= _MAX_TEMPERATURE:
                return None
            self._temperature *= _TEMPERATURE_FACTOR
            self._ready.clear()

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        return ()

    def _draw(self) -> Proposal | None:
        site_prompt = self._site_prompt
        for _ in range(MAX_USELESS_REPLIES):
            if self._greedy_is_next:
                self._ready, self._greedy_is_next = deque([site_prompt.reply()]), False
                site_prompt.model.engine.generate(self._ready)
            elif not self._ready:
                self._ready.extend(samples(site_prompt, self._seeds, self._temperature))
                site_prompt.model.engine.generate(self._ready)
            if proposal := proposal_of(site_prompt, self._ready.popleft(), "sample"):
                return proposal
        return None


def samples(site_prompt: SitePrompt, seeds: Iterator[int], temperature: float = TEMPERATURE) -> list[Reply]:
    """Return a batch of replies to sample, not yet decoded."""
    return [site_prompt.reply(choose=sampler(next(seeds), temperature)) for _ in range(_BATCH)]
