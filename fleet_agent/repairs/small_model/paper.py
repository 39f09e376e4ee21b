"""FLEET as published, on our engine."""

from collections.abc import Sequence

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.repairs.small_model.proposal import MAX_USELESS_REPLIES, Proposal, proposal_of
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.steering import Steering
from fleet_agent.search.step import Step

_STUCK = 4


class Paper:
    def __init__(self, frame: SitePrompt) -> None:
        self._steering = Steering(frame.model.calibration, frame.priors)
        self._engine = frame.model.engine
        self._frame = frame
        if frame.old:
            self._learn(self._engine.score(frame.prompt, [frame.old])[0], frame.old, frame.site.reward)

    def propose(self) -> Proposal | None:
        frame = self._frame
        for useless in range(MAX_USELESS_REPLIES):
            reply = frame.reply(choose=self._choose)
            self._engine.generate([reply])
            if proposal := proposal_of(frame, reply, "steered"):
                return proposal
            # pUCT would repeat a half-right reply for ever, so a repeat earns 0. If they go on, more steps branch.
            if useless >= _STUCK:
                self._steering.trigger.relax(useless / MAX_USELESS_REPLIES)
            self._learn(reply.steps, reply.tokens, 0.0)
        return None

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        return self._learn(proposal.steps, proposal.tokens, verdict.reward)

    def _choose(self, step: Step) -> int:
        """Steering needs a known state, and the look-up is far cheaper than the lens, so it comes first."""
        with self._engine.meter.timing("search"):
            if self._steering.memory.recall(step.hidden) is None:
                return step.greedy
        self._engine.measure([step])
        with self._engine.meter.timing("search"):
            return self._steering.choose(step)

    def _learn(self, steps: Sequence[Step], tokens: Sequence[int], reward: float) -> Sequence[tuple[int, int]]:
        self._engine.measure(steps)
        with self._engine.meter.timing("search"):
            return self._steering.learn(steps, tokens, reward)
