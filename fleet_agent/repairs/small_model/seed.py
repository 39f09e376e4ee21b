"""A seed: a reply, or the old code, that later attempts can fork from."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.memory import Memory
from fleet_agent.search.step import Step

_GAIN_WEIGHT = 3.0  # nats that a seed would earn by fixing every test
_TASK_PRIOR_WEIGHT = 3.0
_ALTERNATIVES, _MIN_LOGPROB = 8, -7.0  # forks use this many top tokens, and any other above this log-probability


class Seed:
    def __init__(
        self, site_prompt: SitePrompt, memory: Memory, tokens: Sequence[int], steps: Sequence[Step], gain: float = 0.0
    ) -> None:
        self.site_prompt, self.gain = site_prompt, gain
        self.bonus = _GAIN_WEIGHT * gain  # added to the score of every fork from it
        self.tokens, self.steps = list(tokens), steps
        self.prefixes = [hash(tuple(site_prompt.prompt))]  # a hash of all that comes before each token
        for token in self.tokens[:-1]:
            self.prefixes.append(hash((self.prefixes[-1], token)))
        self.states = list(map(memory.state_of, self.prefixes, steps))
        self.pieces = site_prompt.model.vocabulary.pieces(self.tokens)
        self.logprobs = [step.logprob(token) for step, token in zip(self.steps, self.tokens, strict=True)]
        first = site_prompt.line([], 0)
        self.lines = [first + breaks for breaks in accumulate(piece.count("\n") for piece in self.pieces)]

    def positions(self) -> Iterator[tuple[int, str]]:
        """Yield each position outside comments, with the text of its line up to there."""
        line = self.site_prompt.text([]).rpartition("\n")[2]
        for position, piece in enumerate(self.pieces):
            if not self.site_prompt.in_comment(line):
                yield position, line
            line = (line + piece).rpartition("\n")[2]

    def learned(self, position: int) -> dict[int, float]:
        """Return the bonus that earlier tasks give a fork to each token. It grows with the prior's log-odds."""
        priors = self.site_prompt.priors.at(self.steps[position].hidden)
        return {token: _TASK_PRIOR_WEIGHT * math.log(prior / (1 - prior)) for token, prior in priors.items()}

    def alternatives(self, position: int) -> Iterator[tuple[int, float]]:
        """Yield other likely tokens at the position, with their log-probabilities."""
        for rank, (token, logprob) in enumerate(self.steps[position].choices.items()):
            if rank >= _ALTERNATIVES and logprob < _MIN_LOGPROB:
                return
            if token != self.tokens[position] and self.site_prompt.is_code(token):
                yield token, logprob
