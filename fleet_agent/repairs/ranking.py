"""Rank the candidates that pass."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.judge.behaviour import Behaviour
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.suspicions import newly_read, suspicions
from fleet_agent.repo.change import Change

_RANKED_SUSPICIONS = {"ignores", "drops_check", "hides_error"}  # the kinds of suspicion that count against a rank


@dataclass(frozen=True, eq=False)
class Ranked:
    evidence: Evidence
    features: Mapping[str, float]
    doubts: Sequence[str] = ()

    @property
    def candidate(self) -> Candidate:
        return self.evidence.candidate

    @property
    def evaluation(self) -> Evaluation:
        return self.evidence.evaluation

    @property
    def behaviour(self) -> Behaviour | None:
        return self.evidence.behaviour

    @property
    def cost(self) -> float:
        return sum(WEIGHTS["selection"][name] * value for name, value in self.features.items())

    @property
    def fingerprint(self) -> object:
        """A value that is equal for candidates with the same observed behaviour."""
        return self.behaviour.results if self.behaviour else self.candidate.key


def rank(passing: Sequence[Evidence]) -> list[Ranked]:
    """Return the candidates, best first."""
    fewest = min(len(evidence.evaluation.fixed) for evidence in passing)
    ranked = []
    for evidence in passing:
        candidate, behaviour = evidence.candidate, evidence.behaviour
        features = {
            "prior": candidate.origin.cost,
            "smells": len(suspicions(evidence, Change()).keys() & _RANKED_SUSPICIONS),
            "newly_read": bool(newly_read(evidence.code)),
            "more_fixed": math.log(max(1, len(evidence.evaluation.fixed)) / max(1, fewest)),
        }
        if behaviour:
            features["changed_near_passing"] = behaviour.changed(False)
            features["changed_near_failing"] = behaviour.changed(True)
            features["new_crashes"] = bool(behaviour.new_crashes)
            features["old_crashes"] = behaviour.old_crashes
            features["side_effects"] = bool(behaviour.side_effects)
            features["collapse"] = behaviour.collapse
        ranked.append(Ranked(evidence, features))
    return sorted(ranked, key=lambda entry: entry.cost)


def distinct(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Return the best of each group that behaves alike."""
    groups: dict[object, Ranked] = {}
    for entry in ranked:
        groups.setdefault(entry.fingerprint, entry)
    return list(groups.values())
