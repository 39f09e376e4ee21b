"""Rewrites of a whole span: the greedy reply, then samples if there is no old code, then forks of earlier replies."""

from collections import deque
from collections.abc import Sequence
from itertools import count
from statistics import fmean

from fleet_agent.models.backend import Reply
from fleet_agent.repairs.small_model.proposal import MAX_USELESS_REPLIES, ForkPoint, Proposal, proposal_of
from fleet_agent.repairs.small_model.sampling import samples
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.frontier import PRIOR_TEMPERATURE, BranchingPoint, Frontier
from fleet_agent.search.memory import NEUTRAL, Memory
from fleet_agent.search.puct import NO_TASK_PRIOR
from fleet_agent.search.step import Step

_UNSURE = 0.1  # the least uncertainty of a token at which a rewrite is forked
_USELESS_REWARD = NEUTRAL / 2  # for a repeated or invalid reply; forks from it may still be useful
_Rewrite = tuple[Reply, ForkPoint | None]  # with the fork that it starts from


class Rewriter:
    def __init__(self, site_prompt: SitePrompt, memory: Memory, batch: int) -> None:
        """`batch` forks are decoded together."""
        self._site_prompt, self._memory, self._batch = site_prompt, memory, batch
        self._frontier: Frontier[Seed] = Frontier(memory)
        self._random_seeds = count()
        self._ready: deque[_Rewrite] = deque()
        self._is_greedy_due = True
        self._are_samples_due = not site_prompt.old and not site_prompt.site.span.is_prose

    def take(self) -> Proposal | None:
        site_prompt = self._site_prompt
        for _ in range(MAX_USELESS_REPLIES):
            if not self._ready:
                self._ready.extend(sorted(self._decode_batch(), key=_surprise))
            if not self._ready:
                return None
            reply, fork = self._ready.popleft()
            if proposal := proposal_of(site_prompt, reply, "rewrite", fork):
                return proposal
            self.learn(reply.tokens, reply.steps, _USELESS_REWARD)
        return None

    def learn(self, tokens: Sequence[int], steps: Sequence[Step], reward: float) -> list[tuple[int, int]]:
        """Credit the reward to a reply's branching points, and return them as (position, state)."""
        with self._site_prompt.meter.timing("search"):
            seed = Seed(self._site_prompt, self._memory, tokens, steps)
            unsure = [position for position, _ in seed.positions() if steps[position].doubt >= _UNSURE]
            return self._frontier.learn([_branching_point(seed, position) for position in unsure], reward)

    def _decode_batch(self) -> list[_Rewrite]:
        site_prompt = self._site_prompt
        rewrites: list[_Rewrite] = []
        if self._is_greedy_due:
            self._is_greedy_due = False
            rewrites.append((site_prompt.reply(), None))
        elif self._are_samples_due:
            self._are_samples_due = False
            rewrites += [(reply, None) for reply in samples(site_prompt, self._random_seeds)]
        else:
            with site_prompt.meter.timing("search"):
                while self._frontier.has_fork and len(rewrites) < self._batch:
                    rewrites.append(self._next_fork())
        site_prompt.model.engine.generate([reply for reply, _ in rewrites])
        return rewrites

    def _next_fork(self) -> _Rewrite:
        point, token = self._frontier.take()
        start = [*point.reply.tokens[: point.position], token]
        return self._site_prompt.reply(start), ForkPoint(point.position, [point.token], [token])


def _branching_point(seed: Seed, position: int) -> BranchingPoint[Seed]:
    step = seed.steps[position]
    priors, task_priors = step.priors(PRIOR_TEMPERATURE), seed.site_prompt.priors.at(step.hidden)
    allowed = {
        token: priors[token] * task_priors.get(token, NO_TASK_PRIOR) / NO_TASK_PRIOR
        for token, _ in seed.alternatives(position)
    }
    prefix, state, token = seed.prefixes[position], seed.states[position], seed.tokens[position]
    return BranchingPoint(seed, position, prefix, state, token, allowed, seed.lines[position])


def _surprise(rewrite: _Rewrite) -> float:
    reply, _ = rewrite
    return -fmean(map(Step.logprob, reply.steps, reply.tokens))
