"""Whether to trust each of several guesses that pass. This runs no code."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge.suspicions import suspicions
from fleet_agent.repairs.ranking import Ranked, distinct
from fleet_agent.repo.change import Change

_OF_EFFECT = ("removes", "hides_error", "undoes")  # and not of how a patch is written
_AS_LIKELY, AS_CERTAIN = 1.5, 0.5
# A cost above this is too much for a patch that one test covers. Fitting it did worse on repositories left out.
_LONG_SHOT = 8.0
_FOR_EACH_DOUBLING, _FOR_HOLDOUT = 0.5, 4.0  # how much more is allowed when more tests do


def with_doubts(
    ranked: Sequence[Ranked],
    change: Change,
    has_holdout: bool,
    objections: Mapping[Candidate, list[str]],
) -> list[Ranked]:
    """Return the patches with their doubts. Those with no warning sign come first, and alone count as alternatives."""
    found_by_name = {entry: suspicions(entry.evidence, change) for entry in ranked}
    signs = {entry: [*found.values(), *objections.get(entry.candidate, ())] for entry, found in found_by_name.items()}
    # A guess that does just what a faulted patch does is the same patch in other words.
    for faulted, found in found_by_name.items():
        is_seen = faulted.behaviour is not None and bool(faulted.behaviour.examples)
        reasons = [text for name, text in found.items() if name in _OF_EFFECT and is_seen]
        reasons += objections.get(faulted.candidate, ())
        for entry in ranked if reasons else ():
            if not signs[entry] and entry.fingerprint == faulted.fingerprint:
                signs[entry] = [f"It behaves like another patch, of which this holds: {reasons[0]}"]
    ranked = sorted(ranked, key=lambda entry: bool(signs[entry]))
    judged = []
    for index, entry in enumerate(ranked):
        doubts = signs[entry]
        alternatives = [other for other in ranked[index + 1 :] if not signs[other] or doubts]
        judged.append(replace(entry, doubts=[*doubts, *_of_a_guess(entry, alternatives, has_holdout)]))
    return judged


def _of_a_guess(best: Ranked, others: Sequence[Ranked], has_holdout: bool) -> Iterator[str]:
    """Yield the doubts of an edit that was one of many tried, since among so many some pass by chance."""
    seen, is_certain = best.behaviour, best.candidate.origin.certain
    alternatives = [
        other for other in distinct([best, *others])[1:] if other.candidate.origin.certain or not is_certain
    ]
    alternatives = [
        other for other in alternatives if not (seen and other.behaviour and seen.changes_less_than(other.behaviour))
    ]
    close = AS_CERTAIN if is_certain else WEIGHTS["doubt"]["alternative"]  # a smaller lead leaves the choice open
    if alternatives and alternatives[0].cost - best.cost < close and not has_holdout:
        example = seen.difference(alternatives[0].behaviour) if seen and alternatives[0].behaviour else ""
        yield f"Another patch passes too, and the tests cannot tell them apart{': ' if example else ''}{example}."
    if is_certain:
        return
    if len(_other_kinds(best, others)) > 1 and not has_holdout:
        yield "Unrelated edits pass too, and are as likely, so the tests say little about what is right."
    tests = {name.partition("[")[0] for name in best.evaluation.fixed}
    if best.cost > _LONG_SHOT + _FOR_EACH_DOUBLING * math.log2(len(tests)) + _FOR_HOLDOUT * has_holdout:
        yield "Few tests cover the patch, and edits like it often pass without being right."


def _other_kinds(best: Ranked, others: Sequence[Ranked]) -> set[str]:
    """Return the kinds of edit, on other lines and about as likely as the best, that were seen to do what it does."""

    def kind(entry: Ranked) -> str:
        return entry.candidate.origin.how.partition(":")[0]

    def line(entry: Ranked) -> tuple[str, int]:
        edit = entry.candidate.edits[-1]
        return edit.path, entry.candidate.baseline.source(edit.path).line_at(edit.start)

    alike = [entry for entry in others if entry.fingerprint == best.fingerprint and line(entry) != line(best)]
    return {kind(e) for e in alike if e.candidate.origin.cost < best.candidate.origin.cost + _AS_LIKELY} - {kind(best)}
