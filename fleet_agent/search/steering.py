"""FLEET as published: decode greedily, and at every branching point let pUCT penalise tried tokens."""

from collections.abc import Sequence

from fleet_agent.search import puct
from fleet_agent.search.calibration import Calibration
from fleet_agent.search.memory import Memory
from fleet_agent.search.priors import Priors
from fleet_agent.search.step import Step
from fleet_agent.search.trigger import Trigger, target_share


class Steering:
    """Call `choose` for each token of an attempt, then `learn` with its reward."""

    def __init__(self, calibration: Calibration, priors: Priors | None = None) -> None:
        self._priors = priors or Priors(calibration.similarity)
        self.memory = Memory(calibration.similarity)
        self.trigger = Trigger(calibration.thresholds)
        self._temperature = calibration.temperature
        self._attempts = 0

    def choose(self, step: Step) -> int:
        state = self.memory.recall(step.hidden) if self.trigger.fires(step.seen) else None
        if state is None:
            return step.greedy
        winner = puct.select(state.tried, step.priors(self._temperature), self._priors.at(step.hidden))
        scores = puct.penalised(step, state.tried, winner)
        return max(scores, key=scores.__getitem__)

    def learn(self, steps: Sequence[Step], tokens: Sequence[int], reward: float) -> list[tuple[int, int]]:
        """Back `reward` up along the branching points and the final state. Returns their (position, state)."""
        self._attempts += 1
        self.trigger.observe(step.seen for step in steps)
        self.trigger.relax(target_share(self._attempts + 1))
        trajectory = [
            (position, self.memory.dsu.add(step.hidden))
            for position, step in enumerate(steps)
            if self.trigger.fires(step.seen) or position == len(steps) - 1
        ]
        self.memory.back_up([(state, tokens[position]) for position, state in trajectory], reward)
        return trajectory
