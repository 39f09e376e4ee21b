"""The default strategy: one fork per attempt, best first, with pUCT sharing the budget between two kinds."""

from collections.abc import Sequence

from fleet_agent.reward.verdict import Verdict
from fleet_agent.search import puct
from fleet_agent.search.experience import NEUTRAL, Experience, Likeness
from fleet_agent.strategies.frame import Frame
from fleet_agent.strategies.parents import Parent
from fleet_agent.strategies.proposal import Departure, Proposal
from fleet_agent.strategies.rewriting import Rewriter
from fleet_agent.strategies.splicing import Splice, Splicer

_REWRITES_IN_REPAIR, _REWRITES_IN_WRITING = 0.16, 0.9  # pUCT's prior; splices have the rest
_SHORT = 80  # tokens; past this, a rewrite costs more and is right less often, so its prior falls
_BATCH_IN_REPAIR, _BATCH_IN_WRITING = 4, 8
_SAME_OUTCOMES, _OTHER_OUTCOMES, _NEARER = 0.0, 0.45, 0.85  # a splice's reward, for the states of its line


class Fleet:
    def __init__(self, frame: Frame, likeness: Likeness = "hidden", rewards: bool = True) -> None:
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
        self._start(frame)

    def propose(self) -> Proposal | None:
        visits = 1 + sum(tally.visits for _, tally in self._arms.values())
        for arm in sorted(self._arms, key=lambda arm: -puct.bound(*self._arms[arm], visits)):
            self._spliced = None
            if proposal := arm():
                return proposal
        return None

    def learn(self, proposal: Proposal, verdict: Verdict) -> Sequence[tuple[int, int]]:
        if not self._rewards:
            verdict = Verdict(reward=0.0)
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

    def reframe(self, frame: Frame) -> None:
        self._splicer.forget()
        self._rewriter.restart(frame)
        self._start(frame)

    def _start(self, frame: Frame) -> None:
        self._frame = frame
        self._leader = None
        if frame.old:  # the failing code is attempt zero
            self._splicer.add(self._parent(frame.old, 0.0))

    def _parent(self, tokens: Sequence[int], gain: float) -> Parent:
        frame = self._frame
        steps = frame.model.engine.read(frame.prompt, [tokens])[0]
        with frame.meter.timing("search"):
            return Parent(frame, self._experience.trajectory(frame.prompt, tokens, steps), gain)

    def _splice(self) -> Proposal | None:
        if self._leader:
            self._splicer.add(self._parent(*self._leader))
            self._leader = None
        self._spliced = splice = self._splicer.take()
        if splice is None or not (edit := self._frame.admit(splice.edit)):
            return None
        parent, start = splice.parent, splice.start
        # Past the edit, the parent's steps stand in for ones that were never computed.
        steps = [*parent.steps[:start], *splice.steps[:-1], *parent.steps[splice.end :]]
        departure = Departure(start, parent.tokens[start : splice.end], splice.new, parent.steps[start])
        return Proposal(self._frame, edit, "splice", splice.tokens, steps, departure)

    def _blame_lines(self, splice: Splice, verdict: Verdict) -> list[tuple[int, int]]:
        """An edit that changes no outcome clears its line of suspicion. One that helps points at it."""
        parent, start = splice.parent, splice.start
        reward = _SAME_OUTCOMES if not verdict.changed else _NEARER if verdict.gain > parent.gain else _OTHER_OUTCOMES
        line = [n for n, number in enumerate(parent.lines) if number == parent.lines[start]]
        taken = {start: splice.tokens[start]}
        pairs = [(parent.states[n], taken.get(n, parent.tokens[n])) for n in line]
        self._experience.memory.back_up(pairs, reward if self._rewards else NEUTRAL)
        return [(n, parent.states[n]) for n in line if n <= start]

    def _blame_branching_points(self, proposal: Proposal, verdict: Verdict) -> list[tuple[int, int]]:
        """A rewrite that fails just as an earlier one did has taught nothing, and counts against its choices."""
        parent = self._rewriter.offer_last(verdict.gain)
        outcome = (verdict.passed, verdict.failure)
        repeated = outcome in self._seen and bool(verdict.failure)
        self._seen.add(outcome)
        reward = NEUTRAL + (verdict.gain - self._best_gain / 2) / 2 - 0.25 * repeated
        forked = proposal.departure.position if proposal.departure else 0
        points = sorted({forked, *self._rewriter.branching_points(parent)})
        pairs = [(parent.states[n], parent.tokens[n]) for n in points if n >= forked]
        self._experience.memory.back_up(pairs, min(1.0, max(0.0, reward)))
        return [(n, parent.states[n]) for n in points]
