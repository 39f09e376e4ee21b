"""A repair is a set of edits with a cost. Generators that use no model return them cheapest first."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Edit, Origin, any_overlap
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.languages.python.spans import label_at

EditFilter = Callable[[Baseline, Edit], bool]


@dataclass(frozen=True)
class Repair:
    cost: float  # negative log-likelihood that it is the right fix
    how: str  # a short description, for the user
    edits: tuple[Edit, ...]
    certain: bool = False


class RepairGenerator:
    """Turns repairs into candidates. It computes them on first use, and ignores feedback."""

    def __init__(
        self,
        name: str,
        repairs: Callable[[], Iterable[Repair]],
        targets: tuple[str, ...],
        permits: EditFilter = lambda baseline, edit: True,
        site: str = "",
    ) -> None:
        """If `site` is empty, each candidate is labelled with the span of its last edit."""
        self._name, self._make, self._targets, self._permits, self._site = name, repairs, targets, permits, site
        self._repairs: list[Repair] | None = None

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        if self._repairs is None:
            usable = (repair for repair in self._make() if self._is_usable(baseline, repair))
            self._repairs = sorted(usable, key=lambda repair: repair.cost)
        batch, self._repairs = self._repairs[:count], self._repairs[count:]
        return [Candidate(baseline, repair.edits, self._origin(baseline, repair)) for repair in batch]

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        return ()

    def _is_usable(self, baseline: Baseline, repair: Repair) -> bool:
        if not repair.edits or any_overlap(repair.edits):
            return False
        return all(self._permits(baseline, edit) for edit in repair.edits)

    def _origin(self, baseline: Baseline, repair: Repair) -> Origin:
        edit = repair.edits[-1]
        site = self._site or label_at(baseline.source(edit.path), edit.start)
        return Origin(self._name, site, repair.how, self._targets, repair.cost, repair.certain)
