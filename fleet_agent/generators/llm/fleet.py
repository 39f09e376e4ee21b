"""The default strategy: one fork per attempt, best first, with pUCT sharing the budget between two kinds."""

import math
from collections.abc import Mapping, Sequence

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.generators.llm.proposal import ForkPoint, Proposal
from fleet_agent.generators.llm.rewriting import Rewriter
from fleet_agent.generators.llm.seed import Seed
from fleet_agent.generators.llm.site_prompt import SitePrompt
from fleet_agent.generators.llm.splicing import Splice, Splicer
from fleet_agent.search import puct
from fleet_agent.search.experience import NEUTRAL, Experience, Likeness

_REWRITES_IN_REPAIR, _REWRITES_IN_WRITING = 0.16, 0.9  # pUCT's prior; splices have the rest
_SHORT = 80  # tokens; past this, a rewrite costs more and is right less often, so its prior falls
_BATCH_IN_REPAIR, _BATCH_IN_WRITING = 4, 8
_SAME_OUTCOMES, _OTHER_OUTCOMES, _NEARER = 0.0, 0.45, 0.85  # a splice's reward, for the states of its line
_NEWS = 0.3  # nats


class Fleet:
    def __init__(self, frame: SitePrompt, likeness: Likeness = "hidden", rewards: bool = True) -> None:
        """`likeness` and `rewards` are there to measure what VectorDSU and the feedback add."""
        self._rewards = rewards
        self._experience = Experience(frame.model.calibration.similarity, likeness)
        self._splicer = Splicer(self._experience)
        batch = _BATCH_IN_REPAIR if frame.old else _BATCH_IN_WRITING
        self._rewriter = Rewriter(frame, self._experience, batch, lens=likeness != "logits")
        share = _REWRITES_IN_REPAIR * min(1.0, _SHORT / len(frame.old)) if frame.old else _REWRITES_IN_WRITING
        self._arms = {self._splice: (1 - share, puct.Tally()), self._rewriter.take: (share, puct.Tally())}
        self._spliced: Splice | None = None
        self._best_gain = 0.0
        self._leader: tuple[Sequence[int], float] | None = None  # the best attempt, until the splicer has it
        self._seen: set[tuple[int, str]] = set()  # how earlier rewrites failed
        self._old_code: Seed | None = None
        self._heard: dict[int, float] = {}
        self._start(frame)

    def propose(self) -> Proposal | None:
        visits = 1 + sum(tally.visits for _, tally in self._arms.values())
        for arm in sorted(self._arms, key=lambda arm: -puct.bound(*self._arms[arm], visits)):
            self._spliced = None
            if proposal := arm():
                return proposal
        return None

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        if not self._rewards:
            verdict = Evaluation(reward=0.0)
        lead = verdict.gain - self._best_gain
        self._best_gain = max(self._best_gain, verdict.gain)
        self._arms[self._splice if self._spliced else self._rewriter.take][1].add(max(lead, 0.0))
        if self._spliced:
            trajectory = self._blame_lines(self._spliced, verdict)
        else:
            trajectory = self._blame_branching_points(proposal, verdict)
        first_draft = proposal.how == "greedy" and not self._frame.old
        if (lead > 0 or first_draft) and self._frame.body(proposal.tokens) is not None:
            self._leader = (proposal.tokens, verdict.gain)
        return trajectory

    def hear(self, costs: Mapping[int, float]) -> None:
        """Back up what screened edits have shown of each line to the old code's states there, whenever it is news."""
        seed = self._old_code
        for line, cost in costs.items() if seed and self._rewards else ():
            news = cost - self._heard.get(line, 0.0)
            if seed and abs(news) >= _NEWS:
                self._heard[line] = cost
                pairs = [(seed.states[n], seed.tokens[n]) for n, number in enumerate(seed.lines) if number == line]
                self._experience.memory.back_up(pairs, 1 / (1 + math.exp(news)))

    def reframe(self, frame: SitePrompt) -> None:
        self._splicer.forget()
        self._rewriter.restart(frame)
        self._start(frame)

    def _start(self, frame: SitePrompt) -> None:
        self._frame = frame
        self._leader = None
        if frame.old:  # the failing code is attempt zero
            self._old_code = self._seed(frame.old, 0.0)
            self._splicer.add(self._old_code)

    def _seed(self, tokens: Sequence[int], gain: float) -> Seed:
        frame = self._frame
        steps = frame.model.engine.score(frame.prompt, [tokens])[0]
        with frame.meter.timing("search"):
            return Seed(frame, self._experience.trajectory(frame.prompt, tokens, steps), gain)

    def _splice(self) -> Proposal | None:
        if self._leader:
            self._splicer.add(self._seed(*self._leader))
            self._leader = None
        self._spliced = splice = self._splicer.take()
        if splice is None or not (edit := self._frame.admit(splice.edit)):
            return None
        seed, start = splice.seed, splice.start
        # Past the edit, the seed's steps stand in for ones that were never computed.
        steps = [*seed.steps[:start], *splice.steps[:-1], *seed.steps[splice.end :]]
        fork_point = ForkPoint(start, seed.tokens[start : splice.end], splice.new, seed.steps[start])
        return Proposal(self._frame, edit, "splice", splice.tokens, steps, fork_point)

    def _blame_lines(self, splice: Splice, verdict: Evaluation) -> list[tuple[int, int]]:
        """An edit that changes no outcome clears its line of suspicion. One that helps points at it."""
        seed, start = splice.seed, splice.start
        reward = _SAME_OUTCOMES if not verdict.changed else _NEARER if verdict.gain > seed.gain else _OTHER_OUTCOMES
        line = [n for n, number in enumerate(seed.lines) if number == seed.lines[start]]
        taken = {start: splice.tokens[start]}
        pairs = [(seed.states[n], taken.get(n, seed.tokens[n])) for n in line]
        self._experience.memory.back_up(pairs, reward if self._rewards else NEUTRAL)
        return [(n, seed.states[n]) for n in line if n <= start]

    def _blame_branching_points(self, proposal: Proposal, verdict: Evaluation) -> list[tuple[int, int]]:
        """A rewrite that fails just as an earlier one did has taught nothing, and counts against its choices."""
        seed = self._rewriter.offer_last(verdict.gain)
        outcome = (verdict.passed, verdict.failure)
        repeated = outcome in self._seen and bool(verdict.failure)
        self._seen.add(outcome)
        reward = NEUTRAL + (verdict.gain - self._best_gain / 2) / 2 - 0.25 * repeated
        forked = proposal.fork_point.position if proposal.fork_point else 0
        points = sorted({forked, *self._rewriter.branching_points(seed)})
        pairs = [(seed.states[n], seed.tokens[n]) for n in points if n >= forked]
        self._experience.memory.back_up(pairs, min(1.0, max(0.0, reward)))
        return [(n, seed.states[n]) for n in points]
