"""The default strategy: one fork per attempt, best first. pUCT divides the attempts between splices and rewrites."""

from collections.abc import Sequence

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.repairs.small_model.proposal import ForkPoint, Proposal
from fleet_agent.repairs.small_model.rewriting import Rewriter
from fleet_agent.repairs.small_model.seed import Seed
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.repairs.small_model.splice import Splice
from fleet_agent.repairs.small_model.splicing import Splicer
from fleet_agent.search import puct
from fleet_agent.search.memory import NEUTRAL, Likeness, Memory

_REWRITES_IN_REPAIR, _REWRITES_IN_WRITING = 0.16, 0.9  # pUCT's prior; splices have the rest
_SHORT = 80  # tokens; past this, a rewrite costs more and is right less often, so its prior falls
_BATCH_IN_REPAIR, _BATCH_IN_WRITING, _MAX_IN_BATCH = 4, 8, 32
_LOGIT_SIMILARITY = 0.995  # the calibration is for hidden states


class Fleet:
    def __init__(self, site_prompt: SitePrompt, likeness: Likeness = "hidden", rewards: bool = True) -> None:
        """`likeness` and `rewards` exist for ablations of VectorDSU and of the feedback."""
        self._site_prompt, self._rewards = site_prompt, rewards
        similarity = _LOGIT_SIMILARITY if likeness == "logits" else site_prompt.model.calibration.similarity
        self._memory = Memory(similarity, likeness)
        breadth = site_prompt.model.engine.breadth
        self._splicer = Splicer(self._memory, breadth)
        batch = min(_MAX_IN_BATCH, breadth * (_BATCH_IN_REPAIR if site_prompt.old else _BATCH_IN_WRITING))
        self._rewriter = Rewriter(site_prompt, self._memory, batch)
        share = _REWRITES_IN_WRITING
        if site_prompt.old:
            share = _REWRITES_IN_REPAIR * min(1.0, _SHORT / len(site_prompt.old))
        self._arms = {self._splice: (1 - share, puct.Tally()), self._rewriter.take: (share, puct.Tally())}
        self._spliced: dict[Proposal, Splice] = {}
        self._spares: set[Proposal] = set()
        self._best_gain = 0.0
        self._leader: tuple[Sequence[int], float] | None = None  # the best attempt, until the splicer has it
        self._seen_failures: set[tuple[int, str]] = set()  # how earlier rewrites failed
        if site_prompt.old:  # the failing code is attempt zero
            self._splicer.add(self._seed(site_prompt.old, 0.0))

    def propose(self) -> Proposal | None:
        visits = 1 + sum(tally.visits for _, tally in self._arms.values())
        for arm in sorted(self._arms, key=lambda arm: -puct.bound(*self._arms[arm], visits)):
            if proposal := arm():
                return proposal
        return None

    def spares(self, count: int) -> list[Proposal]:
        """Return the next best splices. This is called while an attempt is tested, so it prepares the next one.

        The first attempt is often the fix, so nothing is prepared until its result is known.
        """
        if any(tally.visits for _, tally in self._arms.values()):
            self._splicer.prepare()
        with self._site_prompt.meter.timing("search"):
            found = list(filter(None, map(self._proposal, self._splicer.leaders(count))))
        self._spares.update(found)
        return found

    def learn(self, proposal: Proposal, evaluation: Evaluation) -> Sequence[tuple[int, int]]:
        if not self._rewards:
            evaluation = Evaluation(reward=0.0)
        splice, is_spare = self._spliced.pop(proposal, None), proposal in self._spares
        self._spares.discard(proposal)
        if splice:
            trajectory = self._splicer.learn(splice, evaluation if self._rewards else None)
        if splice and is_spare and evaluation.screened:
            return trajectory
        lead = evaluation.gain - self._best_gain
        self._best_gain = max(self._best_gain, evaluation.gain)
        self._arms[self._splice if splice else self._rewriter.take][1].add(max(lead, 0.0))
        if not splice:
            trajectory = self._learn_from_rewrite(proposal, evaluation)
        first_draft = proposal.how == "greedy" and not self._site_prompt.old
        if (lead > 0 or first_draft) and self._site_prompt.body(proposal.tokens) is not None:
            self._leader = (proposal.tokens, evaluation.gain)
        return trajectory

    def _seed(self, tokens: Sequence[int], gain: float) -> Seed:
        site_prompt = self._site_prompt
        steps = site_prompt.model.engine.score(site_prompt.prompt, [tokens])[0]
        with site_prompt.meter.timing("search"):
            return Seed(site_prompt, self._memory, tokens, steps, gain)

    def _splice(self) -> Proposal | None:
        if self._leader:
            self._splicer.add(self._seed(*self._leader))
            self._leader = None
        splice = self._splicer.take()
        return self._proposal(splice) if splice else None

    def _proposal(self, splice: Splice) -> Proposal | None:
        if not (edit := self._site_prompt.admit(splice.edit)):
            return None
        seed, start = splice.seed, splice.start
        # Past the edit, the seed's steps substitute for ones that were never computed.
        steps = [*seed.steps[:start], *splice.steps[:-1], *seed.steps[splice.end :]]
        fork_point = ForkPoint(start, seed.tokens[start : splice.end], splice.new, seed.steps[start])
        proposal = Proposal(self._site_prompt, edit, "splice", splice.tokens, steps, fork_point)
        self._spliced[proposal] = splice
        return proposal

    def _learn_from_rewrite(self, proposal: Proposal, evaluation: Evaluation) -> list[tuple[int, int]]:
        """Reward a rewrite's choices. One that fails in the same way as an earlier one is penalised."""
        outcome = (evaluation.passed, evaluation.failure)
        repeated = outcome in self._seen_failures and bool(evaluation.failure)
        self._seen_failures.add(outcome)
        reward = NEUTRAL + (evaluation.gain - self._best_gain / 2) / 2 - 0.25 * repeated
        return self._rewriter.learn(proposal.tokens, proposal.steps, min(1.0, max(0.0, reward)))
