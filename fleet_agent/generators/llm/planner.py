"""The choice of place, as part of the search: pUCT moves the budget to the sites where rewards improve."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.errors import EnvironmentFault
from fleet_agent.generators.llm.proposal import Proposal, Proposer, Strategy
from fleet_agent.generators.llm.site_prompt import SitePrompt, TooLong
from fleet_agent.inference.loading import Model
from fleet_agent.localize.locate import Site
from fleet_agent.search.priors import Lesson, Priors
from fleet_agent.search.puct import Tally, bound

_STALL = 24  # attempts at a site without a better reward, after which its prompt gets a fresh failure


@dataclass(eq=False)
class _Arm:
    site: Site
    share: float
    tally: Tally = field(default_factory=Tally)
    proposer: Proposer | None = None  # made on the first visit, since that costs a pass over the prompt
    best: float = 0.0
    stalled: int = 0
    nearest: Evaluation | None = None  # the best verdict since the prompt last changed
    felt: int = 0  # attempts that made some test come out differently

    @property
    def prior(self) -> float:
        """A site whose edits the tests never feel is less and less likely to be the one."""
        return self.share * math.sqrt((1 + self.felt) / (1 + self.tally.visits))


class Planner:
    def __init__(
        self, model: Model, strategy: Strategy, say: Callable[[str], None], priors: Priors | None = None
    ) -> None:
        self._model, self._strategy, self._say, self._priors = model, strategy, say, priors
        self.lessons: list[Lesson] = []  # for later tasks, if there are priors
        self._arms: list[_Arm] = []
        self._tested: set[str] = set()

    def aim(self, sites: Sequence[Site]) -> None:
        """Search these sites from now on. The code has changed, so a program tried before may now pass."""
        # A longer span has more ways to be wrong, and a short one soon runs out of likely edits.
        weights = [site.prior * math.sqrt(len(site.lines) or 1) for site in sites]
        self._arms = [_Arm(site, weight / sum(weights)) for site, weight in zip(sites, weights, strict=True)]
        self._tested = set()

    def propose(self) -> Proposal | None:
        while self._arms:
            visits = 1 + sum(arm.tally.visits for arm in self._arms)
            arm = max(self._arms, key=lambda arm: bound(arm.prior, arm.tally, visits))
            try:
                arm.proposer = arm.proposer or self._strategy(
                    SitePrompt(self._model, arm.site, self._tested, self._priors)
                )
            except TooLong as error:
                if len(self._arms) == 1 and not self._tested:
                    raise EnvironmentFault(
                        f"{error}.\nChoose a model with a longer context, or a smaller span."
                    ) from error
                self._say(f"passing over a site: {error}")
            if arm.proposer and (proposal := arm.proposer.propose()):
                return proposal
            self._arms.remove(arm)
        return None

    def remember(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        """Feed the verdict back. Returns the attempt's trajectory, as (position, state)."""
        arm = next(arm for arm in self._arms if arm.site.span is proposal.edit.span)
        assert arm.proposer is not None
        trajectory = arm.proposer.learn(proposal, verdict)
        # Only a step beyond the site's best counts, or one easy half-fix would hold the budget for ever.
        arm.tally.add(max(0.0, verdict.gain - arm.best))
        arm.felt += verdict.changed
        arm.stalled = 0 if verdict.gain > arm.best else arm.stalled + 1
        arm.best = max(arm.best, verdict.gain)
        shown = [proposal.frame.site.context.latest_failure, *(item.failure for item in arm.site.context.evidence[:1])]
        if verdict.failure and verdict.failure not in shown and (not arm.nearest or verdict.gain > arm.nearest.gain):
            arm.nearest = verdict
        if arm.stalled >= _STALL and arm.nearest:
            with suppress(TooLong):
                arm.proposer.reframe(proposal.frame.refreshed(arm.nearest.failure))
            arm.stalled, arm.nearest = 0, None
        return trajectory

    def note(self, proposal: Proposal, won: bool) -> None:
        """For the priors. An attempt has won only once it is verified: `holdout` may refuse one that passes."""
        if self._priors:
            self.lessons += [Lesson(step.hidden, token, won) for step, token in proposal.choices]
