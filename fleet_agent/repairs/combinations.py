"""Combine pairs of edits that each make progress, even if they come from different generators."""

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin, any_overlap
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Generator, Trajectory

_MAX_HELPFUL = 12
_PAIR_RATIO = 4  # at most one in this many of a batch is a pair, because many edits make progress by chance
_COST_FACTOR = 0.6  # discounts the sum of the two costs, because each edit is already known to help


class PairingGenerator:
    """Wraps a generator, and adds pairs of edits to its output. All such wrappers share the `helpful` list."""

    def __init__(self, generator: Generator, helpful: list[tuple[float, Candidate]]) -> None:
        self._generator, self._helpful = generator, helpful
        self._pairs: list[Candidate] = []

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        self._pairs.sort(key=lambda pair: pair.origin.cost)
        singles = self._generator.ask(baseline, count - min(len(self._pairs), count // _PAIR_RATIO))
        pairs, self._pairs = self._pairs[: count - len(singles)], self._pairs[count - len(singles) :]
        return [*pairs, *singles]  # the queue takes its cost from the last one

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        if candidate.origin.generator == "combinations":
            return ()
        if evaluation.gain > 0 and not evaluation.clears and not evaluation.broken:
            self._helpful.append((evaluation.gain, candidate))
            self._helpful.sort(key=lambda entry: (-entry[0], entry[1].origin.cost))
            del self._helpful[_MAX_HELPFUL:]
            if any(kept is candidate for _, kept in self._helpful):
                self._pairs += [
                    _pair(other, candidate)
                    for _, other in self._helpful
                    if not any_overlap([*other.edits, *candidate.edits])
                ]
        return self._generator.tell(candidate, evaluation)


def _pair(one: Candidate, other: Candidate) -> Candidate:
    first, second = one.origin, other.origin
    cost = max(_COST_FACTOR * (first.cost + second.cost), first.cost + 1, second.cost + 1)
    origin = Origin("combinations", second.site, f"{first.how}, and {second.how}", second.targets, cost)
    return Candidate(other.baseline, (*one.edits, *other.edits), origin)
