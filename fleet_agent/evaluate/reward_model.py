"""Asking a reward model about edits."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_agent.generators.llm.editor import SpanEdit
from fleet_agent.meter import Meter

if TYPE_CHECKING:
    from fleet_agent.inference.judges import Scorer


@dataclass(frozen=True)
class RewardScorer:
    scorer: "Scorer"
    prompt: str
    meter: Meter

    def __call__(self, edits: Sequence[SpanEdit]) -> list[float]:
        """Raw scores, which mean something only beside one another."""
        request = self.prompt.strip() or "Write correct code."
        answers = [f"```\n{textwrap.dedent(edit.span.head + edit.body)}\n```" for edit in edits]
        with self.meter.timing("judge"):
            return self.scorer.scores(request, answers)


def rank(score: float, among: Sequence[float]) -> float:
    """The score's place in [0, 1] among the task's own, itself included. An only score is 0.5."""
    return (sum(other < score for other in among) + sum(other == score for other in among) / 2) / len(among)
