"""A model's review of a patch. Accepting takes an explicit verdict and no failing test."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath

from fleet_agent.agent.render import render
from fleet_agent.agent.review import NoAnswer, ReviewChat
from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis.failures import summary
from fleet_agent.judge.changed_code import NUMBER, STRING
from fleet_agent.languages.registry import is_test_file, language_of
from fleet_agent.repo.change import diff_of
from fleet_agent.runners.new_tests import TEST_DEFINITION, command_for, new_test_path
from fleet_agent.suite.suite import Suite

_CONTEXT, _TEST_LINES = 8, 20
_AUTHORS_CONTEXT = 1  # lines around a change, for the conversation that has already seen them
_VERDICT = re.compile(r"^(.*?)\bverdict\b(?: is)?\W*((?:accept|reject).*)", re.I | re.M)
_ACCEPTS = re.compile(r"accept(ed)?\W*$|accept(ed)?[^\w?]+(?!.*\b(reject|if|unless|once|provided|but)\b)", re.I)
_TITLE = re.compile(rf"\b(?:it|test|describe)\((?:{STRING})|^\s*(?:import|from) .*|\bdef .*", re.M)  # no input
_TESTS = re.compile(r"^```\w*\n(.*?)^```", re.S | re.M)


@dataclass(frozen=True)
class Review:
    objection: str = ""
    failure: str = ""  # why there is no verdict. With neither, the review accepts
    tests: Mapping[str, str] = field(default_factory=dict)  # its file of tests, if it accepts and they pass
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)
    has_new_inputs: bool = False  # its tests run the changed files, on values that the failing tests lack


def verdict_in(answer: str) -> tuple[bool, str] | None:
    """Return whether the last verdict accepts and the reason for one that does not, or None if there is no verdict."""
    for before, words in reversed(_VERDICT.findall(answer)):
        if words.lower().startswith("reject"):
            return False, re.sub(r"(?i)^reject\w*\W*(because\b)?", "", words).strip(" *.")[:300] or "it gave no reason"
        is_alone = len(re.findall(r"\w+", before)) < 2 or before.rstrip(" *").endswith(".")
        return (True, "") if is_alone and _ACCEPTS.match(words) else None
    return None


class Reviewer:
    def __init__(self, chat: ReviewChat, suite: Suite, say: Callable[[str], None]) -> None:
        self._chat, self._suite, self._say = chat, suite, say

    def review(
        self, candidate: Candidate, author: str | None, questions: Sequence[str], facts: Sequence[str], purpose: str
    ) -> Review:
        """Ask all the questions in one request, and run the tests in the answer."""
        self._say("the model is reviewing the patch")
        path = self._path_for_tests(candidate)
        diff = diff_of(candidate, _AUTHORS_CONTEXT if author else _CONTEXT)
        question = render("review", diff=diff, questions=questions, facts=facts, purpose=purpose, path=path)
        try:
            answer = self._chat.ask(candidate.changes, author, question)
        except NoAnswer as reason:
            return Review(failure=str(reason))
        if (verdict := verdict_in(answer)) is None:
            return Review(failure="it gave no verdict")
        accepts, reason_given = verdict
        text = next((block for block in _TESTS.findall(answer) if TEST_DEFINITION.search(block)), "")
        tests = {path: text} if path and text else {}
        outcomes = self._suite.run_new_tests(candidate.changes, tests) if tests else {}
        faults = [_shown(test, text) for test in outcomes.values() if test.shows_a_fault]
        if not accepts:
            shown = f" Its own test fails: {faults[0]}" if faults else ""
            return Review(objection=f"The model's review rejects the patch: {reason_given}.{shown}")
        if faults:
            return Review(objection=f"The reviewer's own test fails with the patch: {faults[0]}")
        if any(test.failing for test in outcomes.values()):
            return Review(failure="its own tests could not run")
        return Review(tests=tests, outcomes=outcomes, has_new_inputs=_has_new_inputs(candidate, outcomes, text))

    def catches(self, review: Review, changes: Changes) -> bool:
        """Return whether a test of the review fails with these other changes."""
        return bool(review.tests) and any(t.failing for t in self._suite.run_new_tests(changes, review.tests).values())

    def _path_for_tests(self, candidate: Candidate) -> str:
        """Return a new file beside a failing test, or nothing if there is no runner for one."""
        baseline, jobs = candidate.baseline, self._suite.jobs
        failing = (test.file for test in baseline.suite.failing.values() if not test.is_finding)
        beside = next((path for path in failing if language_of(path).suffixes), "")
        if not beside:
            return ""
        stem = PurePosixPath(beside).name.partition(".")[0].removeprefix("test_").removesuffix("_test")
        paths = (new_test_path(baseline.originals, beside, f"{stem}_review{n or ''}") for n in count())
        path = next(path for path in paths if path not in baseline.files and path not in candidate.changes)
        return path if not jobs.task.command or command_for(baseline.originals, [path], jobs.task.command) else ""


def _has_new_inputs(candidate: Candidate, outcomes: Mapping[str, Outcome], text: str) -> bool:
    baseline = candidate.baseline
    known = {value for test in baseline.suite.failing.values() for value in _values(baseline.source(test.file).text)}
    passed = [test for test in outcomes.values() if test.passed]
    changed = {path for path in candidate.paths if path.endswith(".py") and not is_test_file(path)}
    if changed and any(test.trace_is_whole for test in passed):
        passed = [test for test in passed if changed & test.covered.keys()]
    return bool(passed and _values(text) - known)


def _shown(test: Outcome, text: str) -> str:
    """Return the first line of the failure, and the test's code that leads up to it."""
    lines = text.splitlines()[: test.own_line][max(0, test.line - 1) :]
    return "\n".join([summary(test).partition("\n")[0][:200], *lines[-_TEST_LINES:]])


def _values(code: str) -> set[str]:
    """Return the literals, and each list of arguments, since old values may be combined in a new way."""
    plain = _TITLE.sub("", code).replace("'", '"')
    arguments = re.findall(r"(?<=\w)\([^()]*[\d\"][^()]*\)", plain.replace(" ", ""))
    return {*re.findall(f"{NUMBER}|{STRING}", plain), *arguments}
