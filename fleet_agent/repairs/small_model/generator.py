"""The small model as a candidate generator: one decoding strategy at one site."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Fork, Origin, Trace
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.diagnosis.site import Site
from fleet_agent.errors import EnvironmentFault

if TYPE_CHECKING:
    from fleet_agent.models.local.loading import Model
    from fleet_agent.repairs.small_model.proposal import Proposal, Proposer, Strategy
    from fleet_agent.search.priors import Lesson, Priors

_FIRST_COST, _COST_GROWTH = 5.0, 1.2  # the cost of a site's first reply, and its growth with log(replies)


class SharedModel:
    """The model and the priors that all of a run's generators share. Both are loaded on first use."""

    def __init__(
        self,
        load: Callable[[], "Model"],
        strategy: Callable[[], "Strategy"],
        priors: Callable[["Model"], "Priors | None"],
        say: Callable[[str], None],
    ) -> None:
        self._load, self.strategy, self._priors, self.say = load, strategy, priors, say
        self._choices: list[tuple[str, Proposal]] = []

    @cached_property
    def model(self) -> "Model":
        return self._load()

    @cached_property
    def priors(self) -> "Priors | None":
        return self._priors(self.model)

    def remember(self, candidate: Candidate, proposal: "Proposal") -> None:
        if self.priors:
            self._choices.append((candidate.key, proposal))

    def lessons(self, kept: Collection[str]) -> list["Lesson"]:
        """Return training examples for the priors. Only attempts in the verified patch, `kept`, count as wins."""
        if not self._choices:
            return []
        from fleet_agent.search.priors import Lesson

        return [Lesson(step.hidden, token, key in kept) for key, made in self._choices for step, token in made.choices]


class ModelGenerator:
    def __init__(self, shared: SharedModel, site: Site, tested: set[str], is_only: bool) -> None:
        """`tested` is shared by all sites of a baseline. With `is_only`, a prompt that is too long is an error."""
        self._shared, self._site, self._tested, self._is_only = shared, site, tested, is_only
        self._proposer: Proposer | None = None  # created on first use, because that costs a pass over the prompt
        self._pending: dict[Candidate, Proposal] = {}
        self._count = 0

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        self._proposer = self._proposer or self._start()
        proposal = self._proposer.propose() if self._proposer else None
        return [self._candidate(baseline, proposal)] if proposal else []

    def spares(self, baseline: Baseline, count: int) -> list[Candidate]:
        """Return other programs that were found while decoding, to be screened against the site's failing tests."""
        from fleet_agent.repairs.small_model.proposal import HasSpares

        if not self._site.group or not isinstance(self._proposer, HasSpares):
            return []
        return [self._candidate(baseline, proposal) for proposal in self._proposer.spares(count)]

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        assert self._proposer is not None
        proposal = self._pending.pop(candidate)
        trajectory = self._proposer.learn(proposal, evaluation)
        if not evaluation.screened:
            self._shared.remember(candidate, proposal)
        return trajectory

    def _candidate(self, baseline: Baseline, proposal: "Proposal") -> Candidate:
        self._count += 1
        site = self._site
        # The more edits of old code are tried, the likelier a chance pass. That does not apply to a new function.
        is_new = site.span.blank and proposal.how != "splice"
        cost = _FIRST_COST + (0.0 if is_new else _COST_GROWTH * math.log(self._count)) - math.log(site.prior)
        origin = Origin("model", site.span.label, proposal.how, site.group, cost)
        candidate = Candidate(baseline, proposal.edit.edits, origin, _trace(proposal))
        self._pending[candidate] = proposal
        return candidate

    def _start(self) -> "Proposer | None":
        shared = self._shared
        model = shared.model
        from fleet_agent.repairs.small_model.site_prompt import SitePrompt, TooLong

        try:
            return shared.strategy()(SitePrompt(model, self._site, self._tested, shared.priors))
        except TooLong as error:
            if self._is_only:
                raise EnvironmentFault(f"{error}.\nChoose a model with a longer context, or a smaller span.") from error
            shared.say(f"skipping a location: {error}")
            return None


def _trace(proposal: "Proposal") -> Trace:
    site_prompt, tokens = proposal.site_prompt, proposal.tokens
    vocabulary, fork = site_prompt.model.vocabulary, None
    if point := proposal.fork_point:
        fork = Fork(
            position=point.position,
            length=len(point.new),
            line=site_prompt.line(tokens, point.position),
            old=vocabulary.text(point.old),
            new=vocabulary.text(point.new),
        )
    uncertainty = [round(step.doubt, 3) for step in proposal.steps]
    head = site_prompt.head + site_prompt.text([])
    return Trace(site_prompt.request, head, proposal.edit.body, vocabulary.pieces(tokens), uncertainty, fork)
