"""The verdict on one whole patch, whoever wrote it. docs/trust.md gives the rules."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import OutOfTime
from fleet_agent.diagnosis.failures import summary
from fleet_agent.errors import EnvironmentFault
from fleet_agent.judge.changed_code import Line
from fleet_agent.judge.changed_tests import changed_expectations, lost_checks
from fleet_agent.judge.coverage import Coverage, lines_not_run
from fleet_agent.judge.evidence import Evidence, gather
from fleet_agent.judge.lost_work import bypassed_work, is_asked_for, removed_work, uncommitted_lines
from fleet_agent.judge.mutants import surviving_mutants
from fleet_agent.judge.reviewer import Review, Reviewer
from fleet_agent.judge.suspicions import intended, suspicions
from fleet_agent.judge.verification import HOLDOUT_FAILS, FinalCheck, Verification
from fleet_agent.languages.python.support import removed_tests
from fleet_agent.languages.registry import is_test_file, is_test_or_settings, language_of
from fleet_agent.repo.change import Change
from fleet_agent.repo.git_log import contents_at
from fleet_agent.runs.messages import first_few
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.suite import Suite

_LIKE_REJECTED = "it behaves like the patch that you rejected"
_TELL_APART = "On inputs like the tests', it behaves as the rejected patch does. Write a test of the user's reason."
_NOT_CHALLENGED = "No review tried the patch on new inputs, so it may miss a case that the tests lack."
_LISTED = 8


@dataclass(frozen=True)
class Case:
    """What every patch of a run is judged against."""

    suite: Suite
    change: Change  # the user's recent work
    rejected: Sequence[Changes] = ()  # patches that the user has ruled out
    is_users_tree: bool = True  # the baseline is the working tree, so what HEAD lacks is uncommitted work


@dataclass(frozen=True)
class Patch:
    candidate: Candidate  # from the user's own files
    fixed: tuple[str, ...]  # the tests that it claims to fix
    doubts: Sequence[str] = ()  # that the search had
    author: str | None = None  # the model's request whose reply finished it
    wrote_the_tests: bool = False  # the tests that it fixes came with it
    purpose: str = ""  # its commit messages
    report: Report | None = None  # of a traced run of all the tests in a fresh sandbox, if one has been made


@dataclass(frozen=True)
class Verdict:
    check: Verification
    doubts: Sequence[str] = ()
    unchecked: Sequence[str] = ()  # what keeps a patch without doubts from high confidence
    evidence: Sequence[str] = ()  # how the patch changes the code's behaviour
    untested_lines: Sequence[str] | None = None  # None if that is not known
    loses_work: bool = False
    reviewed: bool = False  # a model reviewed the patch and accepted it
    added_tests: Mapping[str, bytes] = field(default_factory=dict)  # the reviewer's, where they close a gap
    added_ids: Sequence[str] = ()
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
        return list(self.doubts or self.unchecked)


@dataclass(frozen=True)
class Questions:
    """What the tests leave open."""

    suspicions: Sequence[str] = ()
    bypassed: Sequence[Line] = ()  # uncommitted work that no test reaches any more
    untested: Sequence[Line] = ()
    mutants: Mapping[str, Changes] = field(default_factory=dict)  # that survive, by their descriptions
    traced_all_tests: bool = True  # if not, some other test may run the `untested` lines

    @property
    def doubts(self) -> list[str]:
        """The questions that only the reviewer's tests can answer."""
        bypassed = [f"No test reaches your uncommitted {n.quoted} at {n.place} any more." for n in self.bypassed[:1]]
        return [*bypassed, *self.suspicions]

    @property
    def gaps(self) -> list[str]:
        """The questions that the reviewer answers by accepting the patch."""
        places = first_few([line.place for line in self.untested], _LISTED)
        if not places:
            return list(self.mutants)
        tests = "No test runs" if self.traced_all_tests else "Only some tests were traced, and none of those runs"
        return [f"{tests} these changed lines: {places}.", *self.mutants]


def judge(patch: Patch, case: Case, reviewer: Reviewer | None) -> Verdict:
    """Examine and review the patch while its final check runs."""
    with closing(FinalCheck(case.suite, patch.candidate, patch.fixed, patch.report)) as final:
        evidence, lookalikes = _evidence(patch, case)
        refused = Verdict(Verification(patch.candidate.baseline.suite, _LIKE_REJECTED))
        if patch.candidate.changes in case.rejected or (lookalikes and not reviewer):
            return refused
        verdict, questions = _examine(patch, case, evidence, final)

        review, error = None, None
        if reviewer and not verdict.doubts and not final.has_refused:
            asked = [*questions.doubts, *questions.gaps, *verdict.unchecked, *([_TELL_APART] if lookalikes else [])]
            try:
                review = reviewer.review(patch.candidate, patch.author, asked, evidence.effects, patch.purpose)
                if not all(reviewer.catches(review, other) for other in lookalikes):
                    return refused
                verdict, questions = _answered(verdict, questions, review, reviewer)
            except (OutOfTime, EnvironmentFault) as raised:
                review, error = Review(objection="The run ended before the model had reviewed the patch."), raised
        verdict = weigh(verdict, questions, review, patch.candidate.origin)
        return replace(verdict, check=final.result(), review_error=error)


def weigh(verdict: Verdict, questions: Questions, review: Review | None, origin: Origin) -> Verdict:
    """Turn the open questions into doubts, or into notes on what was not checked.

    A guess must leave no gap, and nor may a patch whose review failed. A certain repair needs no more than its tests.
    """
    doubts, unchecked = [*verdict.doubts, *questions.doubts], [*questions.gaps, *verdict.unchecked]
    failure = [f"The model could not review the patch: {review.failure}."] if review and review.failure else []
    if review and review.objection:
        doubts.append(review.objection)
    if origin.reasoned and not (review and review.has_new_inputs):
        unchecked.append(_NOT_CHALLENGED)
    if origin.is_guess or failure:
        doubts += questions.gaps
    if doubts:
        doubts += failure
    verdict = replace(verdict, reviewed=bool(review and not review.objection and not review.failure))
    unchecked = [note for note in (*unchecked, *failure) if note not in doubts and not origin.certain]
    loses_work = verdict.loses_work or bool(questions.bypassed)
    return replace(verdict, doubts=list(dict.fromkeys(doubts)), unchecked=unchecked, loses_work=loses_work)


def _examine(patch: Patch, case: Case, evidence: Evidence, final: FinalCheck) -> tuple[Verdict, Questions]:
    """Return what no review can change, and what one could."""
    candidate, code, suite, task = patch.candidate, evidence.code, case.suite, case.suite.jobs.task
    signs = suspicions(evidence, case.change, patch.wrote_the_tests)
    explained = intended(candidate.baseline) if patch.wrote_the_tests else set()
    suspected = [text for kind, text in signs.items() if kind not in explained]
    doubts = [*patch.doubts, *changed_expectations(candidate)]
    if task.update_tests:
        suspected += _lost_assertions(candidate, suite)
    else:
        doubts += _lost_assertions(candidate, suite)
    work = uncommitted_lines(candidate, _committed(candidate, case))
    removed = list(removed_work(code, work))
    lost = [f"The patch drops your uncommitted {line.quoted} at {line.place}." for line in removed[:1]]
    if is_asked_for(removed, task.prompt):
        suspected, lost = [*lost, *suspected], []

    coverage = final.coverage()
    untested = lines_not_run(code, coverage)
    is_known = untested is not None and (coverage.is_whole or not untested)
    mutants: Mapping[str, Changes] = {}
    is_complete = candidate.baseline.suite.failing.keys() <= set(patch.fixed)
    if patch.fixed and is_complete and not (lost or doubts or candidate.origin.certain):
        find = partial(surviving_mutants, candidate, code, coverage, suite.jobs)
        mutants = suite.pool.submit(lambda worker: find(worker.for_screening)).result()

    unchecked = [text for kind, text in signs.items() if kind in explained]
    is_traced = untested is not None and all(path.endswith(".py") for path in code.new if language_of(path).suffixes)
    if candidate.origin.reasoned and not is_traced:
        unchecked.append("It is not known whether the tests run all the changed lines.")
    if not (candidate.origin.reasoned or is_known):
        untested = None
    places = [line.place for line in untested or ()] if is_known else None
    check = Verification(candidate.baseline.suite)
    verdict = Verdict(check, [*lost, *doubts], unchecked, evidence.effects, places, bool(lost))
    bypassed = bypassed_work(candidate, code, work, coverage)
    return verdict, Questions(suspected, bypassed, untested or (), mutants, coverage.is_whole)


def _answered(verdict: Verdict, questions: Questions, review: Review, reviewer: Reviewer) -> tuple[Verdict, Questions]:
    """Drop the questions that the review's tests answer. If there are any, those tests go into the patch."""
    if not review.has_new_inputs:
        return verdict, questions
    coverage = Coverage(review.outcomes)
    bypassed = [line for line in questions.bypassed if line.number not in coverage.lines_run(line.path)]
    untested = [line for line in questions.untested if line.number not in coverage.lines_run(line.path)]
    mutants = {text: changes for text, changes in questions.mutants.items() if not reviewer.catches(review, changes)}
    left = replace(questions, suspicions=(), bypassed=bypassed, untested=untested, mutants=mutants)
    if (left.doubts, left.gaps) == (questions.doubts, questions.gaps):
        return verdict, questions
    tests = {path: text.encode(errors="replace") for path, text in review.tests.items()}
    places = None if verdict.untested_lines is None else [line.place for line in untested]
    return replace(verdict, untested_lines=places, added_tests=tests, added_ids=list(review.outcomes)), left


def _lost_assertions(candidate: Candidate, suite: Suite) -> Iterator[str]:
    """Yield the checks that the patch takes out of the tests.

    With --update-tests, the patch's tests run on the old source. One that fails there may expect something new.
    """
    tests = {path: candidate.changes[path] for path in candidate.paths if is_test_or_settings(path)}
    files = {path: candidate.text(path) for path in tests if suite.jobs.task.update_tests and is_test_file(path)}
    before = suite.run_new_tests(candidate.baseline.changes, files) if files else {}
    yield from lost_checks(candidate.baseline, tests, before)
    yield from (f"The patch removes or renames {name}." for name in removed_tests(candidate))


def _committed(candidate: Candidate, case: Case) -> Mapping[str, bytes]:
    """Return the files that may hold uncommitted work, as HEAD has them. Without git, a deleted file is such work."""
    workspace = case.suite.workspace
    if not case.is_users_tree:
        return {}
    if not workspace.head:
        return dict.fromkeys(candidate.deleted, b"")
    return contents_at(workspace.repo, workspace.head, sorted({*candidate.paths, *case.change.old}))


def _evidence(patch: Patch, case: Case) -> tuple[Evidence, list[Changes]]:
    """Return how the patch behaves, and the rejected patches that behave the same.

    Behaviour is seen only near the tests' calls, so a model's patch that edits further places is another patch.
    """
    candidate, evaluation = patch.candidate, Evaluation(reward=1, fixed=patch.fixed)
    rejected = [Candidate.of_changes(candidate.baseline, changes, candidate.origin) for changes in case.rejected]
    own, *others = gather([(each, evaluation) for each in (candidate, *rejected)], case.suite, case.change)
    alike = [other for other in others if own.behaviour and own.behaviour == other.behaviour]
    if candidate.origin.reasoned:
        alike = [other for other in alike if not own.code.places() > other.code.places()]
    return own, [other.candidate.changes for other in alike]
