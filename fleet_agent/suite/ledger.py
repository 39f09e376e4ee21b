"""The budget and the stored run, as the loop sees them: no program is paid for twice, even after a kill."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Arm, Trajectory
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.pipeline.goals.goal import Evaluator
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run
from fleet_agent.runs.transcript import transcribe

SCREENED_FOR_AN_ATTEMPT = 50


@dataclass(frozen=True)
class Batch:
    arm: Arm
    effort: float
    results: Callable[[], list[tuple[Candidate, Evaluation]]]  # waits for them


class Ledger:
    """The search is deterministic, so a resumed run starts over, and takes the evaluations that it has stored."""

    def __init__(self, run: Run, evaluator: Evaluator, attempts: int, show: Callable[[Attempt], None]) -> None:
        self._run, self._evaluator, self._budget, self._show = run, evaluator, attempts, show
        self._attempts = self._screenings = 0
        self._asked: set[str] = set()
        self._rejected: dict[str, Evaluation] = {}  # by a screen
        self._recalled: set[Candidate] = set()

    @property
    def may_attempt(self) -> bool:
        return self._attempts < self._budget

    @property
    def may_screen(self) -> bool:
        return self._screenings < SCREENED_FOR_AN_ATTEMPT * self._budget

    def begin(self, arm: Arm, candidates: Sequence[Candidate], suite: SuiteResult) -> Batch:
        """Start evaluating. Of candidates to screen, those that have been asked for before are dropped."""
        if arm.screened:
            candidates = list({c.key: c for c in reversed(candidates) if c.key not in self._asked}.values())[::-1]
            self._screenings += len(candidates)
        self._asked.update(candidate.key for candidate in candidates)
        known = [self._run.screenings.get(c.key) if arm.screened else self._known(c) for c in candidates]
        new = [candidate for candidate, evaluation in zip(candidates, known, strict=True) if evaluation is None]
        wait = self._evaluator.start(new, suite, arm.screened)

        def results() -> list[tuple[Candidate, Evaluation]]:
            fresh = dict(zip(new, wait(), strict=True))
            found = [(c, evaluation or fresh[c]) for c, evaluation in zip(candidates, known, strict=True)]
            if arm.screened:
                self._run.add_screenings(fresh)
                self._rejected |= {c.key: evaluation for c, evaluation in found if not evaluation.on_track}
            return found

        return Batch(arm, sum(self._evaluator.effort(c, suite, arm.screened) for c in candidates), results)

    def score(self, candidate: Candidate, suite: SuiteResult) -> Evaluation:
        return self._recall(candidate) or self._evaluator.start([candidate], suite, screened=False)()[0]

    def record(self, candidate: Candidate, evaluation: Evaluation, trajectory: Trajectory) -> bool:
        """Count an attempt, and store it if it is new. Return False if the budget has no room for it."""
        if candidate in self._recalled:
            self._recalled.remove(candidate)
        elif self.may_attempt and len(self._run.attempts) < self._budget:
            self._show(self._run.add(transcribe(candidate, evaluation, trajectory)))
        else:
            self._attempts = self._budget
            return False
        self._attempts += 1
        return True

    def _known(self, candidate: Candidate) -> Evaluation | None:
        return self._recall(candidate) or self._rejected.get(candidate.key)

    def _recall(self, candidate: Candidate) -> Evaluation | None:
        if stored := self._run.recall(candidate):
            self._recalled.add(candidate)
        return stored
