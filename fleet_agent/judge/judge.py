"""From the candidates that pass to an order, with every reason to doubt each."""

from collections.abc import Callable, Sequence

from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.judge import select
from fleet_agent.judge.doubts import with_doubts
from fleet_agent.judge.evidence import Evidence, gather
from fleet_agent.judge.select import Ranked
from fleet_agent.judge.signs import signs_against
from fleet_agent.judge.smells import changes_by_file
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

_REVIEWS_AT_ONCE = 3
Reviewer = Callable[[Sequence[Ranked]], list[str]]  # from a patch and its rivals to a model's doubts of the patch


class Judge:
    def __init__(self, suite: Suite, change: Change, rejected: Sequence[Changes] = ()) -> None:
        """`rejected` are the patches that the user has ruled out."""
        self._suite, self._change, self._rejected = suite, change, rejected
        self.reader: select.Reader | None = None
        self.reviewer: Reviewer | None = None
        # Whether a capable model's patch differs from a rejected one, on inputs that are far from the tests'.
        self.tells_apart: Callable[[Candidate, Candidate], bool] = lambda candidate, rejected: False
        # Whether a capable model's patch, which is doubted for using a test's values, holds for other inputs too.
        self.is_general: Callable[[Candidate, str], bool] = lambda candidate, doubt: False
        self._general: dict[Candidate, bool] = {}
        self._reviews: dict[Candidate, list[str]] = {}

    def rank(self, passing: Sequence[tuple[Candidate, Evaluation]]) -> list[Ranked]:
        """Return the candidates, best first, less those that are like a rejected patch. They share a baseline."""
        like, evaluation = passing[0]
        origin = Origin("patch", "", "", like.origin.targets)
        rejected = [(Candidate.of_changes(like.baseline, changes, origin), evaluation) for changes in self._rejected]
        found = gather([*passing, *(pair for pair in rejected if pair[0].edits)], self._suite, self._change)
        own, others = found[: len(passing)], found[len(passing) :]
        own = [each for each in own if not any(self._is_like(each, other) for other in others)]
        return self._with_doubts(select.rank(own, self.reader)) if own else []

    def is_rejected(self, changes: Changes) -> bool:
        return changes in self._rejected

    def reviewed(self, ranked: list[Ranked]) -> list[Ranked]:
        """Have the model review the first, if nothing else speaks against it. One that it faults gives up its place."""
        for entry in (entry for entry in ranked if entry.candidate.origin.reasoned and len(entry.doubts) == 1):
            if entry.candidate not in self._general and "special_case" in signs_against(entry.evidence, self._change):
                self._general[entry.candidate] = self.is_general(entry.candidate, entry.doubts[0])
                ranked = self._with_doubts(ranked) if self._general[entry.candidate] else ranked
        for _ in range(_REVIEWS_AT_ONCE):
            best = ranked[0]
            if best.doubts or best.candidate.origin.certain or not self.reviewer or best.candidate in self._reviews:
                return ranked
            self._reviews[best.candidate] = self.reviewer(select.distinct(ranked))
            ranked = self._with_doubts(ranked) if self._reviews[best.candidate] else ranked
        is_unreviewed = not ranked[0].doubts and ranked[0].candidate not in self._reviews
        return sorted(ranked, key=lambda entry: entry.candidate not in self._reviews) if is_unreviewed else ranked

    def _with_doubts(self, ranked: Sequence[Ranked]) -> list[Ranked]:
        general = [candidate for candidate, is_general in self._general.items() if is_general]
        return with_doubts(ranked, self._change, self._suite.has_holdout, self._reviews, general)

    def _is_like(self, one: Evidence, rejected: Evidence) -> bool:
        """Behaviour is seen only near the tests' calls, so the edit of a model that has heard the reason may differ."""
        new, old = one.candidate, rejected.candidate
        if new.key == old.key:
            return True
        if not (one.behaviour and rejected.behaviour and one.behaviour.results == rejected.behaviour.results):
            return False
        return not (new.origin.reasoned and (_places(new) > _places(old) or self.tells_apart(new, old)))


def _places(candidate: Candidate) -> set[str]:
    return {*candidate.paths, *(function.name for _, before, _ in changes_by_file(candidate) for function in before)}
