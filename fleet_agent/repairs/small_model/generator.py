"""The model as a generator: one decoding strategy at one site."""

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

_FIRST_COST, _COST_OF_WAITING = 5.0, 1.2  # nats for a site's first reply, and for each e-fold of later ones


class SharedModel:
    """What a run's model generators share. The model is loaded, and torch imported, on first use."""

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
        """For the priors. An attempt has won only once it is verified: `holdout` may refuse one that passes."""
        if not self._choices:
            return []
        from fleet_agent.search.priors import Lesson

        return [Lesson(step.hidden, token, key in kept) for key, made in self._choices for step, token in made.choices]


class ModelGenerator:
    def __init__(self, writer: SharedModel, site: Site, tested: set[str], is_only: bool) -> None:
        """`tested` is shared by the sites of a baseline. If this `is_only` generator cannot start, the run stops."""
        self._writer, self._site, self._tested, self._is_only = writer, site, tested, is_only
        self._proposer: Proposer | None = None  # made on the first visit, since that costs a pass over the prompt
        self._flying: dict[Candidate, Proposal] = {}
        self._made = 0

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        self._proposer = self._proposer or self._start()
        proposal = self._proposer.propose() if self._proposer else None
        return [self._candidate(baseline, proposal)] if proposal else []

    def spares(self, baseline: Baseline, count: int) -> list[Candidate]:
        from fleet_agent.repairs.small_model.proposal import HasSpares

        if not isinstance(self._proposer, HasSpares):
            return []
        return [self._candidate(baseline, proposal) for proposal in self._proposer.spares(count)]

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        assert self._proposer is not None
        proposal = self._flying.pop(candidate)
        trajectory = self._proposer.learn(proposal, evaluation)
        if not evaluation.screened:
            self._writer.remember(candidate, proposal)
        return trajectory

    def _candidate(self, baseline: Baseline, proposal: "Proposal") -> Candidate:
        self._made += 1
        site = self._site
        # Among many edits of old code, some pass by chance. A function written from nothing is as good late as early.
        is_new = site.span.blank and proposal.how != "splice"
        cost = _FIRST_COST + (0.0 if is_new else _COST_OF_WAITING * math.log(self._made)) - math.log(site.prior)
        origin = Origin("model", site.span.label, proposal.how, site.group, cost)
        candidate = Candidate(baseline, proposal.edit.edits, origin, _trace(proposal))
        self._flying[candidate] = proposal
        return candidate

    def _start(self) -> "Proposer | None":
        writer = self._writer
        model = writer.model
        from fleet_agent.repairs.small_model.site_prompt import SitePrompt, TooLong

        try:
            return writer.strategy()(SitePrompt(model, self._site, self._tested, writer.priors))
        except TooLong as error:
            if self._is_only:
                raise EnvironmentFault(f"{error}.\nChoose a model with a longer context, or a smaller span.") from error
            writer.say(f"passing over a site: {error}")
            return None


class Spares:
    """The programs that a model's generator has found beside its attempts."""

    def __init__(self, generator: ModelGenerator) -> None:
        self._generator = generator

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        return self._generator.spares(baseline, count)

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        return self._generator.tell(candidate, evaluation)


def _trace(proposal: "Proposal") -> Trace:
    frame, tokens = proposal.frame, proposal.tokens
    vocabulary, fork = frame.model.vocabulary, None
    if point := proposal.fork_point:
        fork = Fork(
            position=point.position,
            length=len(point.new),
            line=frame.line(tokens, point.position),
            old=vocabulary.text(point.old),
            new=vocabulary.text(point.new),
        )
    uncertainty = [round(step.doubt, 3) for step in proposal.steps]
    head = frame.head + frame.text([])
    return Trace(frame.request, head, proposal.edit.body, vocabulary.pieces(tokens), uncertainty, fork)
