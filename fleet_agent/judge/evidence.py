"""All that is found out about passing patches by running code. Ranking and doubting them then run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.judge.behaviour import Behaviour
from fleet_agent.judge.inversions import one_sided_inversion
from fleet_agent.judge.removals import lost_work
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite


@dataclass(frozen=True, eq=False)
class Evidence:
    candidate: Candidate
    evaluation: Evaluation
    behaviour: Behaviour | None = None
    one_sided: str = ""  # a condition that it turns round, and that the tests see come out only one way
    is_as_before: bool | None = None  # it behaves as the code did before the user's change, where that can be run
    lost_work: str = ""  # a file that it deletes, with uncommitted lines


def gather(passing: Sequence[tuple[Candidate, Evaluation]], suite: Suite, change: Change) -> list[Evidence]:
    """The candidates share a baseline, and are all run on the same inputs."""
    candidates = [candidate for candidate, _ in passing]
    if len(candidates) == 1 and candidates[0].origin.certain:
        return [Evidence(*passing[0])]
    baseline = candidates[0].baseline
    culprits = tuple(hunk.undoing(baseline) for hunk in change.hunks(baseline) if change.is_culprit(hunk))
    undoing = Candidate(baseline, culprits, Origin("history", "", "", candidates[0].origin.targets))
    seen = suite.observe([*candidates, undoing] if culprits else candidates, baseline.suite)
    found = []
    for candidate, evaluation in passing:
        one_sided = one_sided_inversion(candidate, suite.sufficiency(baseline.suite, baseline.suite, evaluation.fixed))
        own, before = seen.get(candidate), seen.get(undoing)
        is_as_before = own.results == before.results if own and before else None
        found.append(
            Evidence(candidate, evaluation, own, one_sided, is_as_before, lost_work(candidate, suite.workspace))
        )
    return found
