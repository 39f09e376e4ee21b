"""The stage of repairs that an error message, a linter or the user's half-done change spells out."""

from collections.abc import Iterable, Sequence

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.generator import Generator
from fleet_agent.core.step import Step
from fleet_agent.repairs.choosing import Chooser
from fleet_agent.suite.ledger import Ledger

_DRAFTS, _READINGS = 64, 6  # of one error: the drafts that are looked at, and the certain ones that are tested


class CertainRepairs:
    def __init__(self, generators: Iterable[Generator], baseline: Baseline, ledger: Ledger, chooser: Chooser) -> None:
        self._generators, self._baseline, self._ledger, self._chooser = iter(generators), baseline, ledger, chooser
        self._helpful: list[Step] = []

    def propose(self) -> Step | None:
        """Return the best repair from the first generator that has one."""
        with self._ledger.searching():
            while not self._helpful and (generator := next(self._generators, None)):
                self._try(generator)
        if passing := [step for step in self._helpful if step.evaluation.clears]:
            return self._chooser.choose(passing)
        return max(self._helpful, key=lambda step: step.merit, default=None)

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        """The other readings of a doubtful repair are no more certain than it is."""
        self._helpful = [other for other in self._helpful if is_refused and other.key != step.key]

    def close(self) -> None:
        pass

    def _try(self, generator: Generator) -> None:
        """Test each reading of the error, until one passes and the rest are far less likely."""
        certain = [candidate for candidate in generator.ask(self._baseline, _DRAFTS) if candidate.origin.certain]
        for candidate in certain[:_READINGS]:
            is_outclassed = any(self._chooser.outclasses(step, candidate) for step in self._helpful)
            if is_outclassed or not self._ledger.may_attempt:
                break
            if candidate.key in self._ledger.tried:
                continue
            step = self._ledger.attempt(candidate, generator)
            if step and _helps(step):
                self._helpful.append(step)


def _helps(step: Step) -> bool:
    """A repair helps once the error that it was made for is gone, even if another follows."""
    evaluation = step.evaluation
    return not evaluation.broken and evaluation.gain >= 0 and (evaluation.past_error or bool(evaluation.fixed))
