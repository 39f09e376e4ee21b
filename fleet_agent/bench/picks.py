"""Scoring a search that never saw the tests: which attempts pass them, and whether it chose one of those."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from pydantic import BaseModel

from fleet_agent.config.task import Task
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.repairs.small_model.editor import SpanEdit
from fleet_agent.runs.records import Result
from fleet_agent.sandbox.protocol import Job, SandboxMaker

if TYPE_CHECKING:
    from fleet_agent.repairs.small_model.proposal import Proposal, Proposer

Attempts = list[tuple[SpanEdit, Evaluation]]


class Picks(BaseModel, frozen=True):
    """For each way of picking, the chance that the pick passes."""

    first_attempt: float = 0.0
    random_pick: float = 0.0
    reward_model_alone: float = 0.0
    our_pick: float = 0.0
    best_in_pool: float = 0.0


class RecordingProposer:
    """Wraps a strategy, and adds each of its attempts to a list."""

    def __init__(self, proposer: "Proposer", attempts: Attempts) -> None:
        self._proposer, self._attempts = proposer, attempts

    def propose(self) -> "Proposal | None":
        return self._proposer.propose()

    def learn(self, proposal: "Proposal", verdict: Evaluation) -> Sequence[tuple[int, int]]:
        self._attempts.append((proposal.edit, verdict))
        return self._proposer.learn(proposal, verdict)

    def spares(self, count: int) -> list["Proposal"]:
        """Ask for none, so that strategies are compared attempt for attempt."""
        from fleet_agent.repairs.small_model.proposal import HasSpares

        return self._proposer.spares(0) if isinstance(self._proposer, HasSpares) else []


def score_picks(task: Task, fresh: SandboxMaker, attempts: Attempts, result: Result) -> tuple[int | None, Picks]:
    """Return the number of the first attempt that passes the hidden tests, and how each way of picking did."""
    if not result.candidates:
        return None, Picks()
    passes = []
    with closing(fresh()) as sandbox:
        for edit, _ in attempts:
            edits = {edit.span.source.path: edit.content}
            # No test has the empty id, so the run ends early only at a timeout.
            report = sandbox.run(
                Job(tuple(task.tests or ()), edits=edits, stop_if_failed=("",), timeout=task.sandbox.timeout or 30.0)
            )
            passed = [name for name, outcome in report.outcomes.items() if outcome.passed]
            passes.append(0 < len(passed) == len(report.collected))
    scores = [verdict.score or 0.0 for _, verdict in attempts]
    return passes.index(True) + 1 if any(passes) else None, Picks(
        first_attempt=passes[0],
        random_pick=sum(passes) / len(passes),
        reward_model_alone=passes[scores.index(max(scores))],
        our_pick=passes[result.candidates[0].attempt - 1],
        best_in_pool=any(passes),
    )
