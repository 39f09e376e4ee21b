"""The authors' `fleet-search` package on a plain transformers loop, as a strategy.

It gets our prompt, our calibration and our rule for ending a reply. It runs the model as transformers
loads it, and every reply that it makes counts as an attempt.
"""

import time
from collections.abc import Sequence
from typing import Any

import torch

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.models.local.lens import Lens
from fleet_agent.repairs.small_model.editor import SpanEdit
from fleet_agent.repairs.small_model.proposal import Proposal, first_fork
from fleet_agent.repairs.small_model.site_prompt import SitePrompt
from fleet_agent.search.step import TOP_K, Step, Uncertainty
from fleet_agent.search.trigger import Trigger, target_share


class Reference:
    def __init__(self, prompt: SitePrompt, network: Any) -> None:
        from fleet import FleetWorker, VectorDSU

        self._prompt, self._network, self._lens = prompt, network, Lens(network)
        self._calibration = calibration = prompt.model.calibration
        dsu = VectorDSU(threshold=calibration.similarity)
        root = dsu.node_store[dsu.create_node()]
        width = network.config.get_text_config().vocab_size
        thresholds = tuple(calibration.thresholds)
        self._worker = FleetWorker(
            0, dsu, root, calibration.layer, thresholds, width, calibration.temperature, top_k=TOP_K
        )
        self._attempts = 0

    @torch.inference_mode()
    def propose(self) -> Proposal:
        prompt, worker, meter = self._prompt, self._worker, self._prompt.meter
        worker.update_prompt(list(prompt.prompt))
        tokens: list[int] = []
        steps, inputs, cache = [], prompt.prompt, None
        while not prompt.finished(tokens):
            meter.check_deadline()
            began = time.perf_counter()
            ids = torch.tensor([inputs], device=self._network.device)
            output = self._network(ids, cache=cache, use_cache=True, logits_to_keep=1, output_hidden_states=True)
            logits, hidden = output.logits[0].float(), output.hidden_states[self._calibration.layer][0, -1:]
            meter.seconds["model"] += time.perf_counter() - began
            meter.passes, meter.tokens_computed = meter.passes + 1, meter.tokens_computed + len(inputs)
            with meter.timing("lens"):
                lens_logits = self._lens(hidden)
            with meter.timing("search"):
                scores = logits[0]
                if worker.update_logits(hidden[0].float().cpu(), lens_logits.cpu()):
                    scores = scores - worker.process_logits(scores.cpu())[0].to(scores.device)
                tokens.append(int(scores.argmax()))
                worker.update_tokens(tokens[-1])
            steps += Step.batch(logits, hidden)
            inputs, cache = tokens[-1:], output.cache
        meter.tokens_emitted += len(tokens)
        found = prompt.edit(tokens)
        prompt.admit(found)  # only to count the repeats and the unusable replies
        edit = found or SpanEdit(prompt.site.span, "\n?", "unusable")
        return Proposal(prompt, edit, "reference", tokens, steps, first_fork(tokens, steps))

    def learn(self, proposal: Proposal, verdict: Evaluation) -> Sequence[tuple[int, int]]:
        """Pass on the reward, and lower the thresholds: the package leaves that schedule to its caller."""
        worker = self._worker
        with self._prompt.meter.timing("search"):
            worker.finish_iteration(verdict.reward)
            self._attempts += 1
            trigger = Trigger(Uncertainty(*worker.threshold))
            trigger.observe(map(Uncertainty, map(float, worker.entropies), map(float, worker.varentropies)))
            trigger.relax(target_share(self._attempts + 1))
            worker.threshold = tuple(trigger.thresholds)
        return ()
