"""The search stage of a capable model."""

import math
from collections.abc import Sequence

from fleet_agent.agent.loop import AgentLoop
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.step import Step
from fleet_agent.suite.ledger import Ledger

# How many more attempts the model gets for a better patch, after a partial one and after a doubtful one.
_AFTER_PARTIAL, _AFTER_DOUBT = 6, 6


class AgentSearch:
    def __init__(self, loop: AgentLoop, baseline: Baseline, ledger: Ledger) -> None:
        self._loop, self._baseline, self._ledger = loop, baseline, ledger
        self._attempts_left = math.inf
        self._partial: Step | None = None

    def propose(self) -> Step | None:
        """Return the next edit that passes or, at the end, the one that fixes most."""
        with self._ledger.searching():
            while self._attempts_left > 0 and self._ledger.may_attempt:
                candidates = self._loop.ask(self._baseline, 1)
                if not candidates:
                    break
                self._attempts_left -= 1
                step = self._ledger.attempt(candidates[0], self._loop)
                if step and step.evaluation.clears:
                    return step
                if step and step.is_progress and (self._partial is None or step.merit > self._partial.merit):
                    self._partial, self._attempts_left = step, _AFTER_PARTIAL
        partial, self._partial = self._partial, None
        return partial

    def reject(self, step: Step, reasons: Sequence[str], is_refused: bool) -> None:
        if reasons:
            self._loop.object_to(step.candidate, list(reasons))
        if not step.evaluation.clears:
            self._attempts_left = math.inf
        elif not is_refused:
            self._attempts_left = min(self._attempts_left, _AFTER_DOUBT)

    def close(self) -> None:
        self._loop.close()
