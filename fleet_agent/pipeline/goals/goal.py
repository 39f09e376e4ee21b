"""What a search aims at, tests that pass or the best score, and what judges its candidates."""

from collections.abc import Callable, Sequence
from typing import Protocol

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Author
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.diagnosis.site import Site


class Evaluator(Protocol):
    def start(
        self, candidates: Sequence[Candidate], suite: SuiteResult, screened: bool
    ) -> Callable[[], list[Evaluation]]:
        """Begin to screen or to score, and return a way to wait for the results. A fault of ours raises there."""

    def effort(self, candidate: Candidate, suite: SuiteResult, screened: bool) -> float:
        """Return the nominal seconds that evaluating the candidate takes."""


class Goal(Protocol):
    baseline: Baseline
    author: Author | None  # the model that is writing for this baseline

    @property
    def reached(self) -> bool: ...

    @property
    def in_hand(self) -> bool:
        """Whether a candidate good enough to end on is waiting, so that only cheap rivals are worth looking for."""

    @property
    def ceiling(self) -> float:
        """The cost above which a candidate could no longer be chosen."""

    def sites(self) -> Sequence[Site]:
        """Return where to search in the baseline."""

    def wants(self, candidate: Candidate, screening: Evaluation) -> bool:
        """Return whether a screened candidate is worth an attempt."""

    def consider(self, candidate: Candidate, evaluation: Evaluation, effort: float) -> None:
        """Take note of an attempt, made after this much effort on the baseline."""

    def advance(self, effort: float, exhausted: bool) -> bool:
        """Accept a candidate if it is time to. Return whether there is a new baseline."""

    def conclude(self, *, in_haste: bool = False) -> Conclusion:
        """Return the best that there is. In haste, no more code is run."""
