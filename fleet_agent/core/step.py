"""The interface between a search stage and the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Finalist
from fleet_agent.core.evaluation import Evaluation


@dataclass(frozen=True, eq=False)
class Step:
    """A candidate that has been tested, and may become part of the patch."""

    candidate: Candidate
    evaluation: Evaluation
    key: str  # of its stored attempt. It stays the same if the candidate is shrunk
    doubts: tuple[str, ...] = ()  # raised by the search, before the judge has seen it
    alternatives: tuple[Finalist, ...] = ()  # other patches that pass the same tests and behave differently

    @property
    def is_complete(self) -> bool:
        """Whether it leaves no test failing."""
        failing = self.candidate.baseline.suite.failing
        return self.evaluation.clears and failing.keys() <= set(self.evaluation.fixed)

    @property
    def is_progress(self) -> bool:
        """Whether it breaks nothing and makes a test pass, perhaps one in a file that could not be imported."""
        suite, evaluation = self.candidate.baseline.suite, self.evaluation
        if evaluation.broken:
            return False
        was_unloadable = any(suite.failing[name].outcome == "broken" for name in self.candidate.origin.targets)
        collects_more = was_unloadable and evaluation.on_track and evaluation.passed > len(suite.passing)
        return bool(evaluation.fixed) or collects_more

    @property
    def merit(self) -> tuple[int, float]:
        """A sort key for steps from one baseline: net tests fixed, then progress on the remaining tests."""
        return len(self.evaluation.fixed) - len(self.evaluation.broken), self.evaluation.gain


class Search(Protocol):
    """One stage's search from one baseline."""

    def propose(self) -> Step | None:
        """Return the next step that is worth judging, or None when there are no more."""

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        """Receive the reasons why the step was not accepted. It was either refused or only doubtful."""

    def close(self) -> None:
        """Cancel any requests that are in progress."""
