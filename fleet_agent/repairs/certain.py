"""The first search stage: repairs that follow directly from an error, a linter or a half-finished change."""

from collections.abc import Iterable, Sequence

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.generator import Generator
from fleet_agent.core.step import Step
from fleet_agent.repairs.confidence import AS_CERTAIN
from fleet_agent.repairs.selection import PatchSelector
from fleet_agent.suite.ledger import Ledger

# Limits for one error. Its other repairs are left to the later search.
_MAX_CONSIDERED, _MAX_TESTED = 64, 4


class CertainRepairs:
    def __init__(
        self, generators: Iterable[Generator], baseline: Baseline, ledger: Ledger, selector: PatchSelector
    ) -> None:
        self._ledger, self._selector = ledger, selector
        self._fixes_by_error = (_certain_fixes(generator, baseline) for generator in generators)
        self._untested: list[tuple[Candidate, Generator]] = []
        self._likeliest: Candidate | None = None  # of the current error's possible fixes
        self._useful: list[Step] = []

    def propose(self) -> Step | None:
        """Return the best repair of the first error that has one."""
        with self._ledger.searching():
            self._test_fixes()
            while not self._useful and self._ledger.may_attempt:
                fixes = next(self._fixes_by_error, None)
                if fixes is None:
                    break
                self._untested = fixes
                self._likeliest = fixes[0][0] if fixes else None
                self._test_fixes()
        passing = [step for step in self._useful if step.evaluation.clears]
        if len(passing) > 1:
            return self._selector.choose(passing, leader=passing[0])
        return passing[0] if passing else max(self._useful, key=lambda step: step.merit, default=None)

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        """Drop a refused repair. If it is only doubtful, drop its alternatives too: they are no more certain."""
        if is_refused:
            self._useful = [other for other in self._useful if other.key != step.key]
        else:
            self._useful, self._untested = [], []

    def close(self) -> None:
        pass

    def _test_fixes(self) -> None:
        """Test each possible fix of the error, until one passes and the rest are far less likely."""
        while self._untested and self._ledger.may_attempt:
            candidate, generator = self._untested[0]
            passing_costs = [step.candidate.origin.cost for step in self._useful if step.evaluation.clears]
            if passing_costs and candidate.origin.cost >= min(passing_costs) + AS_CERTAIN:
                return
            del self._untested[0]
            if candidate.key not in self._ledger.tried:
                step = self._ledger.attempt(candidate, generator)
                if step and _is_useful(step, is_likeliest=candidate is self._likeliest):
                    self._useful.append(step)


def _certain_fixes(generator: Generator, baseline: Baseline) -> list[tuple[Candidate, Generator]]:
    certain = [candidate for candidate in generator.ask(baseline, _MAX_CONSIDERED) if candidate.origin.certain]
    return [(candidate, generator) for candidate in certain[:_MAX_TESTED]]


def _is_useful(step: Step, is_likeliest: bool) -> bool:
    """Return whether the step is worth keeping. Getting past the error is enough only for the likeliest fix."""
    evaluation = step.evaluation
    if evaluation.broken or evaluation.gain < 0:
        return False
    return bool(evaluation.fixed) or (is_likeliest and evaluation.past_error)
