"""What the verdicts of screened edits say about the lines that they were made on."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.evaluation import Evaluation

Line = tuple[str, int]  # a path and a number
OUTCOMES = ("idle", "crash", "other", "nearer", "overshoot")
_CRASH = re.compile(r"(Name|UnboundLocal|Type|Attribute|Syntax)Error\b")


def line_of(baseline: Baseline, edits: Sequence[Edit]) -> Line:
    """Return the line of the last edit, which is never an import that goes with the others."""
    return edits[-1].path, baseline.source(edits[-1].path).line_at(edits[-1].start)


def outcome_of(evaluation: Evaluation) -> str:
    """An edit *overshoots* if it mends a failing test and breaks a passing one."""
    if evaluation.broken:
        return "overshoot"
    if evaluation.gain > 0:
        return "nearer"
    if not evaluation.changed:
        return "idle"
    return "crash" if _CRASH.match(evaluation.failure) else "other"


class Feedback:
    """The templates and the model share one for each baseline."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        """`weights` has the nats that an e-fold of each outcome adds to a line's cost."""
        self._weights = weights
        self._counts: defaultdict[Line, Counter[str]] = defaultdict(Counter)
        self.costs: dict[Line, float] = {}

    def add(self, line: Line, evaluation: Evaluation) -> None:
        self._counts[line][outcome_of(evaluation)] += 1
        self.costs[line] = sum(self._weights.get(name, 0.0) * value for name, value in self.features(line).items())

    def features(self, line: Line) -> dict[str, float]:
        return {outcome: math.log1p(self._counts[line][outcome]) for outcome in OUTCOMES}

    def in_file(self, path: str) -> dict[int, float]:
        return {number: cost for (file, number), cost in self.costs.items() if file == path}
