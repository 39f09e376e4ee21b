"""A run's budget and its record of attempts. No program is tested twice, even after a kill."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Generator
from fleet_agent.core.meter import Meter, OutOfTime
from fleet_agent.core.step import Step
from fleet_agent.runs.observer import Observer
from fleet_agent.runs.records import Limit
from fleet_agent.runs.store import Run
from fleet_agent.runs.transcript import transcribe

SCREENED_FOR_AN_ATTEMPT = 50


class Ledger:
    """The search is deterministic, so a resumed run starts over and reuses the evaluations that it has stored."""

    def __init__(
        self,
        run: Run,
        evaluate: Callable[[Candidate], Evaluation],
        meter: Meter,
        observer: Observer,
        min_reward: float = 0.0,
    ) -> None:
        """An attempt with less than `min_reward` is stored, and never proposed."""
        self._run, self._evaluate, self._meter, self._observer = run, evaluate, meter, observer
        self._min_reward, self._budget = min_reward, run.header.task.attempts or 1
        self._attempts = self._screenings = 0
        self._is_out_of_time = False
        self.tried: set[str] = set()  # the keys of all that has been screened or attempted
        self.steps: list[Step] = []  # the attempts that gained something

    @property
    def may_attempt(self) -> bool:
        return self._attempts < self._budget and not self._is_out_of_time

    @property
    def may_screen(self) -> bool:
        return self._screenings < SCREENED_FOR_AN_ATTEMPT * self._budget

    @property
    def limit(self) -> Limit | None:
        """The limit that has been reached, if any."""
        if self._is_out_of_time:
            return "time"
        return None if self.may_attempt and self.may_screen else "attempts"

    @contextmanager
    def searching(self) -> Iterator[None]:
        """End the block early enough to leave time for the final check."""
        try:
            with self._meter.searching():
                yield
        except OutOfTime:
            self._is_out_of_time = True
            self._observer.say("the search has reached its time limit")

    def attempt(self, candidate: Candidate, generator: Generator) -> Step | None:
        """Test the candidate in full, tell its generator the result, and store it."""
        stored = self._run.recall(candidate)
        if stored is None and len(self._run.attempts) >= self._budget:
            self._attempts = self._budget
            return None
        evaluation = stored or self._evaluate(candidate)
        trajectory = generator.tell(candidate, evaluation)
        if stored is None:
            attempt = self._run.add(transcribe(candidate, evaluation, trajectory))
            self._observer.attempt(attempt, self._budget, len(candidate.baseline.suite.failing))
        self._attempts += 1
        self.tried.add(candidate.key)
        step = Step(candidate, evaluation, candidate.key)
        if evaluation.gain > 0:
            self.steps.append(step)
        return step if evaluation.reward >= self._min_reward else None

    def screen(
        self, candidates: list[Candidate], screen: Callable[[list[Candidate]], list[Evaluation]]
    ) -> dict[Candidate, Evaluation]:
        """Return a quick verdict for each candidate that has not been tried yet."""
        new = []
        for candidate in candidates:
            if candidate.key not in self.tried:
                self.tried.add(candidate.key)
                new.append(candidate)
        self._screenings += len(new)
        unknown = [candidate for candidate in new if candidate.key not in self._run.screenings]
        self._run.add_screenings(dict(zip(unknown, screen(unknown), strict=True)))
        return {candidate: self._run.screenings[candidate.key] for candidate in new}
