"""Choosing among the repairs that pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Finalist
from fleet_agent.core.step import Step
from fleet_agent.judge.evidence import gather, source_and_places
from fleet_agent.repairs.doubts import AS_CERTAIN, with_doubts
from fleet_agent.repairs.ranking import distinct, rank
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

FINALISTS, _ALTERNATIVES = 12, 2
HOPELESS = 3.5  # a guess that costs this much more than one that passes could not be chosen


@dataclass(frozen=True)
class Chooser:
    suite: Suite
    change: Change

    def choose(self, passing: Sequence[Step], objections: Mapping[Candidate, list[str]] | None = None) -> Step:
        """Return the best, with its doubts and its alternatives. `objections` are the judge's, to earlier choices."""
        steps = {step.candidate: step for step in sorted(passing, key=lambda step: step.candidate.origin.cost)}
        finalists = [(candidate, step.evaluation) for candidate, step in steps.items()][:FINALISTS]
        ranked = rank(gather(finalists, self.suite, self.change))
        best, *others = distinct(with_doubts(ranked, self.change, bool(self.suite.holdout), objections or {}))
        alternatives = tuple(
            Finalist(
                steps[other.candidate].key,
                other.candidate.changes,
                (source_and_places(other.candidate), *other.evidence.effects),
            )
            for other in others[:_ALTERNATIVES]
        )
        return replace(steps[best.candidate], doubts=tuple(best.doubts), alternatives=alternatives)

    def outclasses(self, step: Step, candidate: Candidate) -> bool:
        """Return whether a certain repair passes, and is so much likelier than the candidate that it needs no test."""
        return step.evaluation.clears and candidate.origin.cost >= step.candidate.origin.cost + AS_CERTAIN
