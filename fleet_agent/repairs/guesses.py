"""The search stage without a capable model: templates and a small model's edits, likeliest first."""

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
from fleet_agent.suite.ledger import Ledger

# Effort is in nominal seconds, which are constants, so that the clock decides nothing.
_FOR_ALTERNATIVES, _AFTER_DOUBT = 9.0, 70.0  # spent on finding a better patch than one that passes
_HOPELESS = 3.5  # a guess that costs this much more than one that passes could not be chosen
_REPLY_EFFORT, _SPARES = 3.0, 64
_ONLY_NEARER = "Part of the patch was kept only because it brought the tests nearer to passing."


class Guesses:
    def __init__(
        self,
        sources: Sequence[EditQueue | ModelQueue],
        baseline: Baseline,
        ledger: Ledger,
        chooser: PatchSelector,
        say: Callable[[str], None],
        max_effort: float = math.inf,
    ) -> None:
        self._sources, self._baseline, self._ledger = list(sources), baseline, ledger
        self._chooser, self._screener, self._say = chooser, Screener(chooser.suite), say
        self._accepts_doubts = chooser.suite.jobs.task.min_confidence == "low"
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
            doubtful, self._max_effort = step, min(self._max_effort, self._effort + _AFTER_DOUBT)
        if doubtful:
            return None if doubtful.candidate in self._objections else doubtful
        partial, self._partial = self._partial, None
        return replace(partial, doubts=(_ONLY_NEARER,)) if partial else None

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        if is_refused:
            self._passing = [other for other in self._passing if other.key != step.key]
        elif step.doubts:  # it was the best there is
            self._passing, self._sources, self._partial = [], [], None
        else:
            self._objections[step.candidate] = list(reasons)
        self._unranked = list(self._passing)

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def _find_passing(self) -> bool:
        """Search until a candidate passes, and a little further for alternatives. Return whether one has."""
        if self._unranked:
            return True
        with self._ledger.searching():
            while not self._unranked and self._try_likeliest(self._sources, self._max_effort):
                pass
            # A model's alternatives are slow to come, and what an error spells out has none.
            if not any(step.candidate.trace or step.candidate.origin.certain for step in self._unranked):
                until = self._effort + _FOR_ALTERNATIVES
                while self._unranked and self._try_likeliest(self._alternative_sources(), until):
                    pass
        return bool(self._unranked)

    def _choose(self) -> Step:
        leader = min(self._unranked, key=lambda step: step.candidate.origin.cost)
        self._unranked = []
        return self._chooser.choose(self._passing, leader, self._objections)

    @property
    def _ceiling(self) -> float:
        """The cost above which a candidate could no longer be chosen."""
        return min((step.candidate.origin.cost for step in self._unranked), default=math.inf) + _HOPELESS

    def _alternative_sources(self) -> list[EditQueue]:
        return [each for each in self._sources if isinstance(each, EditQueue) and each.edit_cost < self._ceiling]

    def _try_likeliest(self, sources: Sequence[EditQueue | ModelQueue], max_effort: float) -> bool:
        """Test the next candidates of the cheapest source. Return False if there is no source or no budget."""
        usable = [source for source in sources if isinstance(source, ModelQueue) or self._ledger.may_screen]
        if not usable or not self._ledger.may_attempt or self._effort >= max_effort:
            return False
        source = min(usable, key=lambda source: source.cost)
        candidates = source.ask(self._baseline)
        if not candidates:
            self._sources.remove(source)
        elif isinstance(source, EditQueue):
            before = self._effort
            evaluations = self._screen(candidates, source.generator)
            source.record(evaluations, self._effort - before)
        else:
            self._effort += _REPLY_EFFORT
            source.record(self._attempt(candidates[0], source.generator))
            if source.spares and self._ledger.may_screen:
                self._screen(source.spares.ask(self._baseline, _SPARES), source.spares)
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
            return cost < self._ceiling and (len(costs) < FINALISTS or cost < costs[FINALISTS // 2])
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
                step = replace(step, candidate=shrunk(candidate, evaluation.fixed, self._chooser.suite))
            self._passing.append(step)
            self._unranked.append(step)
        elif self._is_useful_in_part(step) and (self._partial is None or step.merit > self._partial.merit):
            self._partial = step
        return evaluation

    def _is_useful_in_part(self, step: Step) -> bool:
        """Return whether the step fixes some tests or, if doubts are accepted, only gets one further."""
        is_nearer = step.evaluation.on_track and not step.evaluation.broken
        return step.is_progress or (is_nearer and self._accepts_doubts)
