"""Pairs of edits that each bring the tests nearer, from whichever generators made them."""

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin, any_overlap
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Generator, Trajectory

_KEPT = 12  # of the edits that came nearer
_ONE_IN = 4  # of a batch may be pairs, since many an edit comes nearer by chance
_COST = 0.6  # of the two costs together: each has already shown that it helps


class Combining:
    """A generator that also hands out pairs, as soon as there are any. The pool of helpful edits is shared."""

    def __init__(self, generator: Generator, helpful: list[tuple[float, Candidate]]) -> None:
        self._generator, self._helpful = generator, helpful
        self._pairs: list[Candidate] = []

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        self._pairs.sort(key=lambda pair: pair.origin.cost)
        singles = self._generator.ask(baseline, count - min(len(self._pairs), count // _ONE_IN))
        pairs, self._pairs = self._pairs[: count - len(singles)], self._pairs[count - len(singles) :]
        return [*pairs, *singles]  # the source's cost is that of the last one

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        if candidate.origin.generator == "combinations":
            return ()
        if evaluation.gain > 0 and not evaluation.clears and not evaluation.broken:
            self._helpful.append((evaluation.gain, candidate))
            self._helpful.sort(key=lambda entry: (-entry[0], entry[1].origin.cost))
            del self._helpful[_KEPT:]
            if any(kept is candidate for _, kept in self._helpful):
                self._pairs += [
                    _pair(other, candidate)
                    for _, other in self._helpful
                    if not any_overlap([*other.edits, *candidate.edits])
                ]
        return self._generator.tell(candidate, evaluation)


def _pair(one: Candidate, other: Candidate) -> Candidate:
    first, second = one.origin, other.origin
    cost = max(_COST * (first.cost + second.cost), first.cost + 1, second.cost + 1)
    origin = Origin("combinations", second.site, f"{first.how}, and {second.how}", second.targets, cost)
    return Candidate(other.baseline, (*one.edits, *other.edits), origin)
