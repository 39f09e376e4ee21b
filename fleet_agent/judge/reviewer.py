"""A model's review as evidence. Where its tests can be run, they decide, since its word alone is often wrong."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from fleet_agent.agent.review import Opinion, ReviewChat, review
from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis.failures import summary
from fleet_agent.judge.evidence import Evidence
from fleet_agent.languages.registry import outline
from fleet_agent.repo.change import diff_of
from fleet_agent.suite.suite import Suite

_EFFECTS, _CONTEXT, _TEST_LINES = 2, 25, 20
_LIKE_REJECTED = "On inputs like the tests', it behaves as the rejected patch does. Write a test of the user's reason."
_Run = Callable[[Changes], dict[str, Outcome]]


class Reviewer:
    def __init__(self, chat: ReviewChat, suite: Suite, say: Callable[[str], None]) -> None:
        self._chat, self._suite, self._say = chat, suite, say
        self.warnings: list[str] = []  # on the reviews that it could not give

    def objections(self, evidence: Evidence) -> list[str]:
        """Return the model's doubts of the patch."""
        candidate, seen = evidence.candidate, evidence.behaviour
        side_effects = seen.side_effects[:_EFFECTS] if seen else []
        observations = [*evidence.effects[1:], *(call.now_gives(new) for call, new in side_effects)]
        opinion, run = self._review(candidate, observations)
        outcomes = [test for test in run(candidate.changes).values() if test.passed or test.shows_a_fault]
        failed = [test for test in outcomes if not test.passed]
        if opinion.objection and (failed or not outcomes):
            shown = f" Its own test fails: {_shown(failed[0], opinion.tests)}" if failed else ""
            return [f"The model's review rejects the patch: {opinion.objection}.{shown}"]
        if failed:
            passed = {test.id for test in run(candidate.baseline.changes).values() if test.passed}
            if lost := [test for test in failed if test.id in passed]:
                shown = _shown(lost[0], opinion.tests)
                return [f"The reviewer's test passes with the old code, and fails here: {shown}"]
        return []

    def tells_apart(self, candidate: Candidate, rejected: Candidate) -> bool:
        """Return whether the model writes a test that passes with the patch, and fails with the rejected one."""
        _, run = self._review(candidate, [_LIKE_REJECTED])
        failed = {test.id for test in run(rejected.changes).values() if test.shows_a_fault and not test.passed}
        return bool(failed) and any(test.passed and test.id in failed for test in run(candidate.changes).values())

    def finds_general(self, candidate: Candidate, doubt: str) -> bool:
        """Return whether the model accepts the patch and all its tests pass, one only now and on new values."""
        opinion, run = self._review(candidate, [f"{doubt} Test other inputs of the same kind as the failing tests'."])
        outcomes = run(candidate.changes).values() if opinion.accepts else ()
        if not outcomes or not all(test.passed for test in outcomes):
            return False
        baseline = candidate.baseline
        known = {word for test in baseline.suite.failing.values() for word in _values(baseline.source(test.file).text)}
        fixed = (test for test in run(baseline.changes).values() if test.failing)
        return any(_values("".join(_code_of(test, opinion.tests))) - known for test in fixed)

    def _review(self, candidate: Candidate, observations: Sequence[str]) -> tuple[Opinion, _Run]:
        """Return the model's opinion, and a way to run its tests with some changes."""
        self._say("the model is reviewing the patch")
        baseline = candidate.baseline
        beside = next((test.file for test in baseline.suite.failing.values() if test.file.endswith(".py")), "")
        can_run = bool(beside) and not self._suite.jobs.plain.command
        opinion = review(self._chat, candidate, diff_of(candidate, _CONTEXT), observations, can_run)
        if opinion.obstacle:
            self.warnings.append(f"The model could not review a patch: {opinion.obstacle}.")
        tests = {(PurePosixPath(beside).parent / "test_fleet_agent_review.py").as_posix(): opinion.tests}
        return opinion, lambda changes: self._suite.run_new_tests(changes, tests) if can_run and opinion.tests else {}


def _shown(test: Outcome, text: str) -> str:
    """Return the first line of the failure, and then the test's code."""
    return "\n".join([summary(test).partition("\n")[0][:200], *map(str.rstrip, _code_of(test, text)[:_TEST_LINES])])


def _code_of(test: Outcome, text: str) -> list[str]:
    source = source_of(test.file, text.encode(errors="replace"))
    return [source.lines[n - 1] for n in next((d.lines for d in outline(source) if test.line in d.lines), ())]


def _values(code: str) -> set[str]:
    return set(re.findall(r"""\b\d[\d.]*|"[^"\n]*"|'[^'\n]*'""", code))
