"""The verdict on one whole patch, whoever wrote it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import OutOfTime
from fleet_agent.diagnosis.failures import summary
from fleet_agent.errors import EnvironmentFault
from fleet_agent.judge.evidence import Evidence, gather
from fleet_agent.judge.reviewer import Reviewer
from fleet_agent.judge.signs import signs_against
from fleet_agent.judge.smells import changes_by_file
from fleet_agent.judge.verification import HOLDOUT_FAILS, Verification, verify
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

_LIKE_REJECTED = "it behaves like the patch that you rejected"


@dataclass(frozen=True)
class Case:
    """What every patch of a run is judged against."""

    suite: Suite
    change: Change  # the user's recent work
    rejected: Sequence[Changes] = ()  # patches that the user has ruled out
    voters: Sequence[tuple[str, str]] = ()  # the path and text of each further test of a bug report


@dataclass(frozen=True)
class Patch:
    candidate: Candidate  # from the user's own files
    fixed: tuple[str, ...]  # the tests that it claims to fix
    doubts: Sequence[str] = ()  # that the search had


@dataclass(frozen=True)
class Verdict:
    check: Verification
    doubts: Sequence[str] = ()
    evidence: Sequence[str] = ()  # how the patch changes the code's behaviour
    warnings: Sequence[str] = ()
    review_error: Exception | None = None  # that cut the review short

    @property
    def feedback(self) -> list[str]:
        """What the patch's author may be told. Held-out tests stay secret."""
        refusal, failure = self.check.refusal, self.check.failure
        if refusal == HOLDOUT_FAILS:
            return []
        if refusal == _LIKE_REJECTED:
            return ["It behaves like the patch that the user rejected."]
        if refusal:
            return [f"In a run of the whole suite, {refusal}" + (f": {summary(failure)}" if failure else ".")]
        return list(self.doubts)


def judge(patch: Patch, case: Case, reviewer: Reviewer | None) -> Verdict:
    """Look for signs against the patch, then verify it in a fresh sandbox while the reviewer reads it."""
    candidate = patch.candidate
    evidence, rejected = _evidence(patch, case)
    if any(_is_like(evidence, other, reviewer) for other in rejected):
        return Verdict(Verification(candidate.baseline.suite, _LIKE_REJECTED))
    signs = signs_against(evidence, case.change)
    doubts = [*patch.doubts, *_votes_against(candidate, case)]

    background = ThreadPoolExecutor(1)
    checking = background.submit(verify, case.suite, candidate.baseline, candidate.changes, patch.fixed)
    background.shutdown(wait=False)

    objections, error = list[str](), None
    try:
        if reviewer and not doubts:
            only_uses_test_values = signs.keys() == {"special_case"} and candidate.origin.reasoned
            if only_uses_test_values and reviewer.finds_general(candidate, signs["special_case"]):
                signs = {}
            if not signs:
                objections = reviewer.objections(evidence)
    except (OutOfTime, EnvironmentFault) as raised:
        objections, error = ["The run ended before the model had reviewed the patch."], raised
    doubts = list(dict.fromkeys([*signs.values(), *doubts, *objections]))
    return Verdict(checking.result(), doubts, evidence.effects, tuple(reviewer.warnings) if reviewer else (), error)


def _evidence(patch: Patch, case: Case) -> tuple[Evidence, list[Evidence]]:
    """Run the patch and the rejected ones on the same inputs."""
    candidate, evaluation = patch.candidate, Evaluation(reward=1, fixed=patch.fixed)
    if not patch.fixed:
        return Evidence(candidate, evaluation), []
    origin = Origin("patch", "", "", candidate.origin.targets)
    rejected = [Candidate.of_changes(candidate.baseline, changes, origin) for changes in case.rejected]
    candidates = [candidate, *(other for other in rejected if other.edits)]
    own, *others = gather([(each, evaluation) for each in candidates], case.suite, case.change)
    return own, others


def _is_like(one: Evidence, rejected: Evidence, reviewer: Reviewer | None) -> bool:
    """Behaviour is seen only near the tests' calls, so the edit of a model that has read the reason may differ."""
    new, old = one.candidate, rejected.candidate
    if new.changes == old.changes:
        return True
    if not (one.behaviour and rejected.behaviour and one.behaviour.results == rejected.behaviour.results):
        return False
    if not new.origin.reasoned:
        return True
    return not (_places(new) > _places(old) or (reviewer and reviewer.tells_apart(new, old)))


def _places(candidate: Candidate) -> set[str]:
    return {*candidate.paths, *(function.name for _, before, _ in changes_by_file(candidate) for function in before)}


def _votes_against(candidate: Candidate, case: Case) -> list[str]:
    """Return a doubt if most tests of the bug report fail with the patch. The delivered one counts as passing."""
    failures = []
    for path, text in case.voters:
        outcomes = case.suite.run_new_tests(candidate.changes, {path: text}).values()
        failures += [test for test in outcomes if test.failing][:1]
    if 2 * len(failures) <= len(case.voters) + 1:
        return []
    return [f"The model's other tests of the report fail with the patch: {failures[0].message.splitlines()[0][:200]}"]
