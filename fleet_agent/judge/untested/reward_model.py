"""Asking a reward model about edits."""

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.meter import Meter
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.repo.change import diff_of

if TYPE_CHECKING:
    from fleet_agent.models.local.judges import Scorer

_AROUND = 600  # characters


@dataclass(frozen=True)
class RewardScorer:
    scorer: "Scorer"
    prompt: str
    meter: Meter
    mask: Callable[[str], str]

    def __call__(self, candidates: Sequence[Candidate]) -> list[float]:
        """Return raw scores, which can only be compared with each other."""
        request = self.prompt.strip() or "Write correct code."
        answers = [f"```\n{textwrap.dedent(_code(candidate))}\n```" for candidate in candidates]
        with self.meter.timing("judge"):
            return self.scorer.scores(self.mask(request), list(map(self.mask, answers)))


def _code(candidate: Candidate) -> str:
    """Return the edited span as the candidate has it, or the diff of a whole edit."""
    if candidate.origin.generator == "conversation":
        return diff_of(candidate)
    edit = max(candidate.edits, key=lambda edit: edit.start)
    text = candidate.text(edit.path)
    spans = spans_of(source_of(edit.path, candidate.changes[edit.path]))
    span = next((span for span in spans if span.label == candidate.origin.site), None)
    return span.head + span.old if span else text[max(0, edit.start - _AROUND) : edit.start + len(edit.text) + _AROUND]


def rank(score: float, among: Sequence[float]) -> float:
    """Return the score's rank in [0, 1] among the task's scores, which include it. A single score gets 0.5."""
    return (sum(other < score for other in among) + sum(other == score for other in among) / 2) / len(among)
