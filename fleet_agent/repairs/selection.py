"""Choose the best of the repairs that pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Finalist
from fleet_agent.core.step import Step
from fleet_agent.judge.evidence import gather, source_and_places
from fleet_agent.repairs.confidence import with_doubts
from fleet_agent.repairs.ranking import distinct, rank
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

FINALISTS = 12  # the most candidates that are compared
_MAX_ALTERNATIVES = 2


@dataclass(frozen=True)
class PatchSelector:
    suite: Suite
    change: Change

    def choose(
        self, passing: Sequence[Step], leader: Step, objections: Mapping[Candidate, list[str]] | None = None
    ) -> Step:
        """Return the best step that fixes the same tests as `leader`, with its doubts and alternatives.

        Steps that fix other tests are found again from the next baseline. `objections` has the judge's doubts about
        earlier choices.
        """
        competing = [step for step in passing if set(leader.evaluation.fixed).intersection(step.evaluation.fixed)]
        steps = {step.candidate: step for step in sorted(competing, key=lambda step: step.candidate.origin.cost)}
        finalists = [(candidate, step.evaluation) for candidate, step in steps.items()][:FINALISTS]
        ranked = rank(gather(finalists, self.suite, self.change))
        best, *others = distinct(with_doubts(ranked, self.change, bool(self.suite.holdout), objections or {}))
        alternatives = tuple(
            Finalist(
                steps[other.candidate].key,
                other.candidate.changes,
                (source_and_places(other.candidate), *other.evidence.effects),
            )
            for other in others[:_MAX_ALTERNATIVES]
        )
        return replace(steps[best.candidate], doubts=tuple(best.doubts), alternatives=alternatives)
