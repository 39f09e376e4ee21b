"""Asking a reward model about edits."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_agent.meter import Meter
from fleet_agent.repair.edits import Edit

if TYPE_CHECKING:
    from fleet_agent.model.judges import Scorer


@dataclass(frozen=True)
class Opinion:
    scorer: "Scorer"
    prompt: str
    meter: Meter

    def __call__(self, edits: Sequence[Edit]) -> list[float]:
        """Raw scores, which mean something only beside one another."""
        request = self.prompt.strip() or "Write correct code."
        answers = [f"```\n{textwrap.dedent(edit.span.head + edit.body)}\n```" for edit in edits]
        with self.meter.timing("judge"):
            return self.scorer.scores(request, answers)


def rank(score: float, among: Sequence[float]) -> float:
    """The score's place in [0, 1] among the task's own, itself included. An only score is 0.5."""
    return (sum(other < score for other in among) + sum(other == score for other in among) / 2) / len(among)
