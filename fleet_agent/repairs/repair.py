"""What the generators without a model share: edits with a cost, handed out cheapest first."""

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
    cost: float  # how unlikely it is to be the fix, in nats
    how: str
    edits: tuple[Edit, ...]
    certain: bool = False


class RepairGenerator:
    """Makes its drafts when it is first asked, and learns nothing."""

    def __init__(
        self,
        name: str,
        drafts: Callable[[], Iterable[Repair]],
        targets: tuple[str, ...],
        permits: EditFilter = lambda baseline, edit: True,
        site: str = "",
    ) -> None:
        """Without a `site`, a candidate's is that of its last edit."""
        self._name, self._make, self._targets, self._permits, self._site = name, drafts, targets, permits, site
        self._drafts: list[Repair] | None = None

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        if self._drafts is None:
            self._drafts = sorted((d for d in self._make() if self._usable(baseline, d)), key=lambda d: d.cost)
        batch, self._drafts = self._drafts[:count], self._drafts[count:]
        return [Candidate(baseline, draft.edits, self._origin(baseline, draft)) for draft in batch]

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        return ()

    def _usable(self, baseline: Baseline, draft: Repair) -> bool:
        return (
            bool(draft.edits) and not any_overlap(draft.edits) and all(self._permits(baseline, e) for e in draft.edits)
        )

    def _origin(self, baseline: Baseline, draft: Repair) -> Origin:
        edit = draft.edits[-1]
        site = self._site or label_at(baseline.source(edit.path), edit.start)
        return Origin(self._name, site, draft.how, self._targets, draft.cost, draft.certain)
