"""The loop: propose, run, score, remember."""

from collections.abc import Callable

from fleet_agent.evaluate.goal import Goal
from fleet_agent.generators.llm.planner import Planner
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run
from fleet_agent.runs.transcript import transcribe


def search(planner: Planner, goal: Goal, run: Run, budget: int, show: Callable[[Attempt], None]) -> None:
    """Make attempts until the goal is reached, the budget is spent or nothing is left to try.

    The search is deterministic, so a resumed run simply starts over: an attempt that is already stored
    gets its stored verdict, and is not run again.
    """
    planner.aim(goal.sites())
    for _ in range(budget):
        proposal = planner.propose()
        if proposal is None:
            return
        stored = run.recall(proposal.edit.key)
        verdict = stored or goal.score(proposal.frame.site, proposal.edit)
        trajectory = planner.remember(proposal, verdict)
        if not stored:
            show(run.add(transcribe(proposal, verdict, trajectory)))
        moved = goal.advance(proposal.edit, verdict)
        planner.note(proposal, won=moved and verdict.clears)
        if goal.reached:
            return
        if moved:
            planner.aim(goal.sites())
