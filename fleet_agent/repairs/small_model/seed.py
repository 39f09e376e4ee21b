"""A reply that later attempts may fork from."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.memory import Memory
from fleet_agent.search.step import Step

_GAIN = 3.0  # nats that a seed would earn by fixing every test
_TASK_PRIOR = 3.0
_ALTERNATIVES, _UNLIKELY = 8, -7.0  # the likeliest tokens at a step are forks, and so is any other above this


class Seed:
    def __init__(
        self, frame: SitePrompt, memory: Memory, tokens: Sequence[int], steps: Sequence[Step], gain: float = 0.0
    ) -> None:
        self.frame, self.gain = frame, gain
        self.bonus = _GAIN * gain  # added to the score of every fork from it
        self.tokens, self.steps = list(tokens), steps
        self.prefixes = [hash(tuple(frame.prompt))]  # a hash of all that comes before each token
        for token in self.tokens[:-1]:
            self.prefixes.append(hash((self.prefixes[-1], token)))
        self.states = list(map(memory.state_of, self.prefixes, steps))
        self.pieces = frame.model.vocabulary.pieces(self.tokens)
        self.logprobs = [step.logprob(token) for step, token in zip(self.steps, self.tokens, strict=True)]
        first = frame.line([], 0)
        self.lines = [first + breaks for breaks in accumulate(piece.count("\n") for piece in self.pieces)]

    def positions(self) -> Iterator[tuple[int, str]]:
        """Where a fork could change what the code does, so not inside a comment, and the line up to there."""
        line = self.frame.text([]).rpartition("\n")[2]
        for position, piece in enumerate(self.pieces):
            if not self.frame.in_comment(line):
                yield position, line
            line = (line + piece).rpartition("\n")[2]

    def learned(self, position: int) -> dict[int, float]:
        """What earlier tasks add to the score of a fork to each token: in step with its task prior's log-odds."""
        priors = self.frame.priors.at(self.steps[position].hidden)
        return {token: _TASK_PRIOR * math.log(prior / (1 - prior)) for token, prior in priors.items()}

    def alternatives(self, position: int) -> Iterator[tuple[int, float]]:
        """Other tokens that the model would take there, with their log-probabilities."""
        for rank, (token, logprob) in enumerate(self.steps[position].choices.items()):
            if rank >= _ALTERNATIVES and logprob < _UNLIKELY:
                return
            if token != self.tokens[position] and self.frame.is_code(token):
                yield token, logprob
