"""Decide how far to trust each guess that passes the tests. This runs no code."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge.suspicions import suspicions
from fleet_agent.repairs.ranking import Ranked, distinct
from fleet_agent.repo.change import Change

_BEHAVIOURAL_SUSPICIONS = ("removes", "hides_error", "undoes")  # about what a patch does, not how it is written
_AS_LIKELY, AS_CERTAIN = 1.5, 0.5
# A costlier patch is not trusted if only one test covers it. A fitted value did worse on held-out repositories.
_MAX_TRUSTED_COST = 8.0
_BONUS_PER_DOUBLING, _HOLDOUT_BONUS = 0.5, 4.0  # added to that limit for more tests


def with_doubts(
    ranked: Sequence[Ranked],
    change: Change,
    has_holdout: bool,
    objections: Mapping[Candidate, list[str]],
) -> list[Ranked]:
    """Return the patches with their doubts. Those without suspicions come first, and only they are alternatives."""
    found_by_name = {entry: suspicions(entry.evidence, change) for entry in ranked}
    signs = {entry: [*found.values(), *objections.get(entry.candidate, ())] for entry, found in found_by_name.items()}
    # A guess that behaves exactly like a suspect patch gets the same doubt.
    for suspect, found in found_by_name.items():
        has_examples = suspect.behaviour is not None and bool(suspect.behaviour.examples)
        reasons = [text for name, text in found.items() if name in _BEHAVIOURAL_SUSPICIONS and has_examples]
        reasons += objections.get(suspect.candidate, ())
        for entry in ranked:
            if reasons and not signs[entry] and entry.fingerprint == suspect.fingerprint:
                signs[entry] = [f"It behaves like another patch that has this problem: {reasons[0]}"]
    ranked = sorted(ranked, key=lambda entry: bool(signs[entry]))
    judged = []
    for index, entry in enumerate(ranked):
        doubts = signs[entry]
        alternatives = [other for other in ranked[index + 1 :] if not signs[other] or doubts]
        judged.append(replace(entry, doubts=[*doubts, *_chance_doubts(entry, alternatives, has_holdout)]))
    return judged


def _chance_doubts(best: Ranked, others: Sequence[Ranked], has_holdout: bool) -> Iterator[str]:
    """Yield reasons to think that the edit passes only by chance, as some do when thousands are tried."""
    behaviour, is_certain = best.behaviour, best.candidate.origin.certain
    alternatives = [
        other for other in distinct([best, *others])[1:] if other.candidate.origin.certain or not is_certain
    ]
    alternatives = [
        other
        for other in alternatives
        if not (behaviour and other.behaviour and behaviour.changes_less_than(other.behaviour))
    ]
    min_lead = AS_CERTAIN if is_certain else WEIGHTS["doubt"]["alternative"]
    if alternatives and alternatives[0].cost - best.cost < min_lead and not has_holdout:
        example = behaviour.difference(alternatives[0].behaviour) if behaviour and alternatives[0].behaviour else ""
        yield f"Another patch passes too, and the tests cannot tell them apart{': ' if example else ''}{example}."
    if is_certain:
        return
    if len(_other_kinds(best, others)) > 1 and not has_holdout:
        yield "Unrelated edits pass too, and are as likely, so the tests say little about what is right."
    tests = {name.partition("[")[0] for name in best.evaluation.fixed}
    if best.cost > _MAX_TRUSTED_COST + _BONUS_PER_DOUBLING * math.log2(len(tests)) + _HOLDOUT_BONUS * has_holdout:
        yield "Few tests cover the patch, and edits like it often pass without being right."


def _other_kinds(best: Ranked, others: Sequence[Ranked]) -> set[str]:
    """Return the other kinds of edit that behave like the best, are about as likely, and are on other lines."""

    def kind(entry: Ranked) -> str:
        return entry.candidate.origin.how.partition(":")[0]

    def line(entry: Ranked) -> tuple[str, int]:
        edit = entry.candidate.edits[-1]
        return edit.path, entry.candidate.baseline.source(edit.path).line_at(edit.start)

    alike = [entry for entry in others if entry.fingerprint == best.fingerprint and line(entry) != line(best)]
    return {kind(e) for e in alike if e.candidate.origin.cost < best.candidate.origin.cost + _AS_LIKELY} - {kind(best)}
