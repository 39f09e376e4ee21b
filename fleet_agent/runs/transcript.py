"""From a proposal, which holds tokens and tensors, to the text that is stored."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fleet_agent.core.evaluation import Evaluation
from fleet_agent.runs.records import Attempt, Fork

if TYPE_CHECKING:
    from fleet_agent.generators.llm.proposal import Proposal


def transcribe(proposal: "Proposal", verdict: Evaluation, trajectory: Sequence[tuple[int, int]]) -> Attempt:
    frame, tokens = proposal.frame, proposal.tokens
    vocabulary, span = frame.model.vocabulary, frame.site.span
    fork = None
    if departure := proposal.departure:
        fork = Fork(
            position=departure.position,
            length=len(departure.new),
            line=frame.line(tokens, departure.position),
            old=vocabulary.text(departure.old),
            new=vocabulary.text(departure.new),
        )
    return Attempt(
        site=span.label,
        how=proposal.how,
        key=proposal.edit.key,
        request=frame.request,
        head=frame.head + frame.text([]),
        body=proposal.edit.body,
        pieces=vocabulary.pieces(tokens),
        uncertainty=[round(1 - math.exp(step.choices[step.greedy]), 3) for step in proposal.steps],
        fork=fork,
        trajectory=list(trajectory),
        verdict=verdict,
    )
