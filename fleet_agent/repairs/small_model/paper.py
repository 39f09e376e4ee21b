"""FLEET as published, running on our decoding engine."""

from collections.abc import Sequence

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.repairs.small_model.proposal import MAX_USELESS_REPLIES, Proposal, proposal_of
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.steering import Steering
from fleet_agent.search.step import Step

_RELAX_AFTER = 4


class Paper:
    def __init__(self, site_prompt: SitePrompt) -> None:
        self._steering = Steering(site_prompt.model.calibration, site_prompt.priors)
        self._engine = site_prompt.model.engine
        self._site_prompt = site_prompt
        if site_prompt.old:
            steps = self._engine.score(site_prompt.prompt, [site_prompt.old])[0]
            self._learn(steps, site_prompt.old, site_prompt.site.reward)

    def propose(self) -> Proposal | None:
        site_prompt = self._site_prompt
        for useless in range(MAX_USELESS_REPLIES):
            reply = site_prompt.reply(choose=self._choose)
            self._engine.generate([reply])
            if proposal := proposal_of(site_prompt, reply, "steered"):
                return proposal
            # pUCT would repeat a half-right reply for ever, so a repeat earns 0. If they go on, more steps branch.
            if useless >= _RELAX_AFTER:
                self._steering.trigger.relax(useless / MAX_USELESS_REPLIES)
            self._learn(reply.steps, reply.tokens, 0.0)
        return None

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        return self._learn(proposal.steps, proposal.tokens, verdict.reward)

    def _choose(self, step: Step) -> int:
        """Choose a token. Steering needs a known state, so that cheap look-up comes before the costly lens."""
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
