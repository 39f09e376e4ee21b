"""The loop: ask, evaluate, tell, stop."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing

from fleet_agent.core.generator import Arm
from fleet_agent.pipeline.bandit import Bandit
from fleet_agent.pipeline.goals.goal import Goal
from fleet_agent.suite.ledger import Batch, Ledger


def search(goal: Goal, arms: Callable[[], Sequence[Arm]], ledger: Ledger) -> None:
    """Search until the goal is reached, the budget is spent or nothing is left to try."""
    has_moved = True
    while has_moved and not goal.reached:
        with closing(Bandit(arms())) as bandit:
            has_moved = _search_baseline(goal, bandit, ledger)


def _search_baseline(goal: Goal, bandit: Bandit, ledger: Ledger) -> bool:
    """Return whether the goal has moved to a new baseline.

    One batch is evaluated while the next is generated. Results are told in the order of asking, so the size of the
    pool decides nothing.
    """
    flying: deque[Batch] = deque()
    while not goal.reached and ledger.may_attempt:
        arm = bandit.choose(screened=ledger.may_screen, unscreened=not goal.in_hand)
        if flying and (len(flying) > 1 or arm is None or _must_wait(arm, flying[0].arm, bandit)):
            _tell(flying.popleft(), goal, bandit, ledger)
            if goal.advance(bandit.effort, exhausted=False):
                return True
        elif arm:
            flying += _ask(arm, goal, bandit, ledger)
            if arm.follower and ledger.may_screen:
                flying += _ask(arm.follower, goal, bandit, ledger)
        else:
            was_waiting = goal.in_hand
            moved = goal.advance(bandit.effort, exhausted=True)
            if moved or not (bandit.wait_for_reply() or was_waiting):
                return moved
    return False


def _ask(arm: Arm, goal: Goal, bandit: Bandit, ledger: Ledger) -> list[Batch]:
    """Return the arm's next batch, or none if it has no candidates."""
    candidates = arm.generator.ask(goal.baseline, bandit.batch(arm))
    if arm.screened:
        candidates = [candidate for candidate in candidates if candidate.origin.cost < goal.ceiling]
    batch = ledger.begin(arm, candidates, goal.baseline.suite)
    bandit.charge(arm, candidates, batch.effort)
    return [batch] if candidates else []


def _must_wait(arm: Arm, flying: Arm, bandit: Bandit) -> bool:
    """A new arm waits too, since starting it may load the model for nothing. So does the model's next request."""
    needs_result = flying.sequential and (arm is flying or bandit.is_promising(flying))
    return needs_result or not bandit.has_started(arm) or bool(arm.author or flying.author)


def _tell(batch: Batch, goal: Goal, bandit: Bandit, ledger: Ledger) -> None:
    for candidate, evaluation in batch.results():
        if evaluation.screened and ledger.may_attempt and goal.wants(candidate, evaluation):
            evaluation = ledger.score(candidate, goal.baseline.suite)
        trajectory = batch.arm.generator.tell(candidate, evaluation)
        bandit.reward(batch.arm, evaluation)
        if not evaluation.screened and ledger.record(candidate, evaluation, trajectory):
            goal.consider(candidate, evaluation, bandit.effort)
