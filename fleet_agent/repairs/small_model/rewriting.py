"""Whole new replies: greedy first, then the likeliest others and some samples, then forks from earlier replies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean

from fleet_agent.models.backend import Reply
from fleet_agent.repairs.small_model.beams import likeliest
from fleet_agent.repairs.small_model.proposal import MAX_DUDS, ForkPoint, Proposal, first_fork
from fleet_agent.repairs.small_model.sampling import samples
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.experience import Experience
from fleet_agent.search.step import Step
from fleet_agent.search.trigger import Trigger, target_share

_TAKEN, _DEPTH, _BRANCHING = -0.5, -0.6, 0.5  # a fork's score, beside its own log-probability
_FEEDBACK, _OVERLONG = 1.5, -1.0
_FEEDBACK_IN_ORDER = 0.03  # against a mean log-probability
_LEAST_ROOM, _BEAM_ROOM, _FROM_BEAMS = 64, 96, 4
_SURE = math.log(0.9)  # a step with a token this likely is not worth the lens


@dataclass(frozen=True)
class _Fork:
    seed: Seed
    position: int
    token: int
    score: float
    room: int  # tokens after which its reply waits for the next batch, so that one long reply holds up no others


@dataclass(frozen=True, eq=False)
class _Draft:
    """A finished reply that waits for its attempt."""

    reply: Reply
    fork: _Fork | None = None
    states: Sequence[int] = ()  # of a beam's reply or a sample, which waits long enough for feedback to matter


class Rewriter:
    def __init__(self, frame: SitePrompt, experience: Experience, batch: int, lens: bool) -> None:
        self._experience, self._batch, self._lens = experience, batch, lens
        self._trigger = Trigger(frame.model.calibration.thresholds)
        self._attempts, self._seeds = 0, count()
        self.restart(frame)

    def restart(self, frame: SitePrompt) -> None:
        self._frame = frame
        self._forks: list[_Fork] = []
        self._ready: list[_Draft] = []
        self._unopened: list[tuple[Seed, int]] = []
        self._last = _Draft(frame.reply())
        self._started = False
        self._sources: list[Callable[[], list[Reply]]] = []
        if not frame.old and not frame.site.span.is_prose:
            self._sources = [self._likeliest, lambda: samples(frame, self._seeds)]
        self._room = _BEAM_ROOM

    def take(self) -> Proposal | None:
        frame = self._frame
        for _ in range(MAX_DUDS):
            while not self._ready:
                if not self._decode():
                    return None
            with frame.meter.timing("search"):
                self._last = draft = min(self._ready, key=self._doubt)
            self._ready.remove(draft)
            reply, fork = draft.reply, draft.fork
            if edit := frame.admit(frame.edit(reply.tokens)):
                left = first_fork(reply.tokens, reply.steps)
                if fork:
                    left = ForkPoint(fork.position, [fork.seed.tokens[fork.position]], [fork.token])
                how = "rewrite" if left or reply.prompt is not frame.prompt else "greedy"
                return Proposal(frame, edit, how, reply.tokens, reply.steps, left)
            if fork is None:  # it is no use itself, but forks from it may be
                self.offer_last(0.0)
        return None

    def offer_last(self, gain: float) -> Seed:
        """Offer the reply last taken for forking, past the point where it forked itself."""
        reply, fork = self._last.reply, self._last.fork
        with self._frame.meter.timing("search"):
            seed = Seed(self._frame, self._experience.trajectory(reply.prompt, reply.tokens, reply.steps), gain)
        if fork:
            seed.bonus += fork.seed.steps[fork.position].logprob(fork.token)
        self._unopened.append((seed, fork.position + 1 if fork else 0))
        return seed

    def branching_points(self, seed: Seed) -> list[int]:
        unsure = [n for n, step in enumerate(seed.steps) if step.choices[step.greedy] < _SURE]
        if not self._lens:
            return unsure
        self._frame.model.engine.measure([seed.steps[n] for n in unsure])
        return [n for n in unsure if self._trigger.fires(seed.steps[n].seen)]

    def _decode(self) -> bool:
        """The greedy reply; with no old code, the beams and then samples; then the best forks, a batch at a time."""
        frame = self._frame
        if self._started and self._sources:
            for reply in self._sources.pop(0)():
                states = self._experience.trajectory(reply.prompt, reply.tokens, reply.steps).states
                self._ready.append(_Draft(reply, states=states))
            return True
        forks: list[_Fork | None] = [*self._best_forks()] if self._started else [None]
        self._started = True
        rows = [(self._reply(fork), fork) for fork in forks]
        frame.model.engine.generate([reply for reply, _ in rows])
        for reply, fork in rows:
            if fork is None and frame.body(reply.tokens) is not None:
                self._room = max(self._room, len(reply.tokens) * 5 // 4)
            if fork and not frame.finished(reply.tokens):
                self._forks.append(replace(fork, score=fork.score + _OVERLONG, room=2 * fork.room))
            else:
                self._ready.append(_Draft(reply, fork))
        return bool(rows)

    def _likeliest(self) -> list[Reply]:
        """Past the first few, a beam's programs are variations on one idea, and samples do better."""
        return sorted(likeliest(self._frame, self._room), key=lambda reply: self._doubt(_Draft(reply)))[:_FROM_BEAMS]

    def _reply(self, fork: _Fork | None) -> Reply:
        frame = self._frame
        if fork is None:
            return frame.reply()
        start = [*fork.seed.tokens[: fork.position], fork.token]
        return Reply(frame.prompt, lambda tokens: len(tokens) >= fork.room or frame.finished(tokens), start)

    def _best_forks(self) -> list[_Fork]:
        for seed, start in self._unopened:
            self._open(seed, start)
        self._unopened = []
        with self._frame.meter.timing("search"):
            self._forks.sort(key=self._worth, reverse=True)
            best: dict[tuple[int, int], _Fork] = {}  # the same token from the same state is one fork
            while self._forks and len(best) < self._batch:
                fork = self._forks.pop(0)
                best.setdefault((fork.seed.states[fork.position], fork.token), fork)
        return list(best.values())

    def _open(self, seed: Seed, start: int) -> None:
        self._attempts += 1
        branching = set(self.branching_points(seed))
        with self._frame.meter.timing("search"):
            self._trigger.observe(step.seen for step in seed.steps if step.uncertainty)
            self._trigger.relax(target_share(self._attempts))
            for position in (n for n, _ in seed.positions() if n >= start):
                base = seed.bonus + _TAKEN * seed.logprobs[position] + _DEPTH * math.log1p(position)
                room = max(position + _LEAST_ROOM, len(seed.tokens) * 5 // 4)
                base += _BRANCHING * (position in branching)
                learned = seed.learned(position)
                self._forks += [
                    _Fork(seed, position, token, base + p + learned.get(token, 0.0), room)
                    for token, p in seed.alternatives(position)
                ]

    def _worth(self, fork: _Fork) -> float:
        state = fork.seed.states[fork.position]
        advantage = self._experience.advantage
        return fork.score + _FEEDBACK * (advantage(state) / 2 + advantage(state, fork.token))

    def _doubt(self, draft: _Draft) -> float:
        """Replies that the model finds natural go first, unless they make the choices of ones that failed alike."""
        reply = draft.reply
        feedback = sum(map(self._experience.advantage, draft.states, reply.tokens))
        return -fmean(map(Step.logprob, reply.steps, reply.tokens)) - _FEEDBACK_IN_ORDER * feedback
