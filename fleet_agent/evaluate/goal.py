"""What a search aims at: tests that pass or, where there are none, the best score."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fleet_agent.code.workspace import Changes
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.generators.llm.editor import SpanEdit
from fleet_agent.localize.locate import Site


@dataclass(frozen=True)
class Finalist:
    """One of the best behaviourally different attempts of a search without tests."""

    key: str
    changes: Changes
    evidence: tuple[str, ...]


@dataclass(frozen=True)
class Conclusion:
    status: Literal["solved", "unsolved", "unverified", "nothing_to_fix"]
    changes: Changes = field(default_factory=dict)
    verified: bool = False  # in a fresh sandbox, the changes fix `fixed` and break nothing
    fixed: tuple[str, ...] = ()
    failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    finalists: tuple[Finalist, ...] = ()


class Goal(Protocol):
    @property
    def reached(self) -> bool: ...

    def sites(self) -> Sequence[Site]:
        """Where to search, given what has been kept."""

    def score(self, site: Site, edit: SpanEdit) -> Evaluation:
        """Raises EnvironmentFault, and gives no verdict, when the fault is ours."""

    def advance(self, edit: SpanEdit, verdict: Evaluation) -> bool:
        """Take note of an attempt. True if the code was changed for good, so that the sites are stale."""

    def conclude(self, *, in_haste: bool = False) -> Conclusion:
        """The best that there is. In haste, no more code is run."""
