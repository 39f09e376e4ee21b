"""The search by trial and error: templates and a small model's edits, likeliest first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Generator
from fleet_agent.core.step import Step
from fleet_agent.repairs.queues import EditQueue, ModelQueue
from fleet_agent.repairs.screener import Screener
from fleet_agent.repairs.selection import FINALISTS, PatchSelector
from fleet_agent.repairs.shrink import shrunk
from fleet_agent.repairs.small_model.generator import ModelGenerator
from fleet_agent.suite.ledger import Ledger

# Effort is in nominal seconds. They are constants rather than measurements, so results do not depend on timing.
_EFFORT_FOR_ALTERNATIVES = 9.0  # after a patch passes
_EFFORT_AFTER_DOUBT = 70.0  # after a doubtful patch passes
_REPLY_EFFORT = 3.0
_MAX_EXTRA_COST = 3.5  # a guess that costs this much more than one that passes would never be chosen
_MAX_SPARES = 64
_ONLY_PROGRESS = "Part of the patch was kept only because it brought the tests nearer to passing."


class Guesses:
    def __init__(
        self,
        queues: Sequence[EditQueue | ModelQueue],
        baseline: Baseline,
        ledger: Ledger,
        selector: PatchSelector,
        say: Callable[[str], None],
        max_effort: float = math.inf,
    ) -> None:
        self._queues, self._baseline, self._ledger = list(queues), baseline, ledger
        self._selector, self._screener, self._say = selector, Screener(selector.suite), say
        self._accepts_doubts = selector.suite.jobs.task.min_confidence == "low"
        self._effort, self._max_effort = 0.0, max_effort
        self._passing: list[Step] = []
        self._unranked: list[Step] = []  # those that have passed since the last choice
        self._objections: dict[Candidate, list[str]] = {}
        self._partial: Step | None = None

    def propose(self) -> Step | None:
        """Return the next patch without a doubt or, at the end, the best of the rest."""
        doubtful = None
        while self._find_passing():
            step = self._choose()
            if not step.doubts or self._accepts_doubts:
                return step
            self._say(f"a patch passes, but is doubtful, so the search continues. {step.doubts[0]}")
            doubtful, self._max_effort = step, min(self._max_effort, self._effort + _EFFORT_AFTER_DOUBT)
        if doubtful:
            return None if doubtful.candidate in self._objections else doubtful
        partial, self._partial = self._partial, None
        return replace(partial, doubts=(_ONLY_PROGRESS,)) if partial else None

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        if is_refused:
            self._passing = [other for other in self._passing if other.key != step.key]
        elif step.doubts:  # it was the best there is, so the search ends
            self.close()
            self._passing, self._queues, self._partial = [], [], None
        else:
            self._objections[step.candidate] = list(reasons)
        self._unranked = list(self._passing)

    def close(self) -> None:
        for queue in self._queues:
            queue.close()

    def _find_passing(self) -> bool:
        """Search until a candidate passes, and a little further for alternatives. Return whether one has."""
        if self._unranked:
            return True
        with self._ledger.searching():
            while not self._unranked and self._try_likeliest(self._queues, self._max_effort):
                pass
            # A model is too slow to ask for alternatives, and a certain repair needs none.
            if not any(step.candidate.trace or step.candidate.origin.certain for step in self._unranked):
                until = self._effort + _EFFORT_FOR_ALTERNATIVES
                while self._unranked and self._try_likeliest(self._alternative_queues(), until):
                    pass
        return bool(self._unranked)

    def _choose(self) -> Step:
        leader = min(self._unranked, key=lambda step: step.candidate.origin.cost)
        self._unranked = []
        return self._selector.choose(self._passing, leader, self._objections)

    @property
    def _max_cost(self) -> float:
        """The cost above which a candidate could no longer be chosen."""
        return min((step.candidate.origin.cost for step in self._unranked), default=math.inf) + _MAX_EXTRA_COST

    def _alternative_queues(self) -> list[EditQueue]:
        return [each for each in self._queues if isinstance(each, EditQueue) and each.edit_cost < self._max_cost]

    def _try_likeliest(self, queues: Sequence[EditQueue | ModelQueue], max_effort: float) -> bool:
        """Test the next candidates of the cheapest queue. Return False if there is no queue or no budget."""
        usable = [queue for queue in queues if isinstance(queue, ModelQueue) or self._ledger.may_screen]
        if not usable or not self._ledger.may_attempt or self._effort >= max_effort:
            return False
        queue = min(usable, key=lambda queue: queue.cost)
        candidates = queue.ask(self._baseline)
        if not candidates:
            self._queues.remove(queue)
        elif isinstance(queue, EditQueue):
            before = self._effort
            evaluations = self._screen(candidates, queue.generator)
            queue.record(evaluations, self._effort - before)
        else:
            self._effort += _REPLY_EFFORT
            queue.record(self._attempt(candidates[0], queue.generator))
            if isinstance(queue.generator, ModelGenerator) and self._ledger.may_screen:
                self._screen(queue.generator.spares(self._baseline, _MAX_SPARES), queue.generator)
        return True

    def _screen(self, candidates: list[Candidate], generator: Generator) -> list[Evaluation]:
        """Check the candidates quickly, and test the promising ones in full."""
        screenings = self._ledger.screen(candidates, self._screener.screen)
        self._effort += self._screener.effort(list(screenings))
        for candidate, screening in screenings.items():
            if self._ledger.may_attempt and self._is_promising(candidate, screening):
                self._attempt(candidate, generator)
            else:
                generator.tell(candidate, screening)
        return list(screenings.values())

    def _is_promising(self, candidate: Candidate, screening: Evaluation) -> bool:
        if screening.clears:
            cost, costs = candidate.origin.cost, sorted(step.candidate.origin.cost for step in self._passing)
            return cost < self._max_cost and (len(costs) < FINALISTS or cost < costs[FINALISTS // 2])
        if self._passing or not screening.on_track:
            return False
        return screening.gain > max((step.evaluation.gain for step in self._steps_from_here()), default=0.0) + 1e-9

    def _steps_from_here(self) -> list[Step]:
        steps = (step for step in self._ledger.steps if step.candidate.baseline is self._baseline)
        return [step for step in steps if not step.evaluation.broken and not step.evaluation.clears]

    def _attempt(self, candidate: Candidate, generator: Generator) -> Evaluation | None:
        step = self._ledger.attempt(candidate, generator)
        if step is None:
            return None
        evaluation = step.evaluation
        if evaluation.clears:
            if candidate.origin.generator == "model":  # the editor rewrites more than it needs to
                step = replace(step, candidate=shrunk(candidate, evaluation.fixed, self._selector.suite))
            self._passing.append(step)
            self._unranked.append(step)
        elif self._is_useful_in_part(step) and (self._partial is None or step.merit > self._partial.merit):
            self._partial = step
        return evaluation

    def _is_useful_in_part(self, step: Step) -> bool:
        """Return whether the step fixes some tests or, if doubts are accepted, only gets one further."""
        is_nearer = step.evaluation.on_track and not step.evaluation.broken
        return step.is_progress or (is_nearer and self._accepts_doubts)
