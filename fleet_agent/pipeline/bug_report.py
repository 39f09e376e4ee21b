"""Turn a bug report into a failing test for the search to fix. Used when no test fails yet."""

import os
import re
from dataclasses import dataclass, replace
from itertools import count

from fleet_agent.agent.context.relevance import Brief, ranked_pieces
from fleet_agent.agent.conversation import Setup
from fleet_agent.agent.reproduction import Reproduction, reproductions
from fleet_agent.core.baseline import Changes
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import is_test_or_settings, outline
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.pipeline.job import Job
from fleet_agent.runners.new_tests import command_for, new_test_path
from fleet_agent.suite.suite import Suite

_EXAMPLE_LINES, _WORDS_IN_NAME = 40, 4


@dataclass(frozen=True)
class Reproduced:
    """A new test file that fails for the reported reason."""

    path: str
    test: Reproduction

    @property
    def changes(self) -> Changes:
        return {self.path: self.test.text.encode(errors="replace")}

    def added_to(self, conclusion: Conclusion) -> Conclusion:
        note = f"{self.path} is the model's own test for your report. Check that it asserts what you meant."
        return replace(
            conclusion,
            changes={**conclusion.changes, **self.changes},
            finalists=tuple(replace(each, changes={**each.changes, **self.changes}) for each in conclusion.finalists),
            warnings=(*conclusion.warnings, note),
            new_tests=(*self.test.failing, *conclusion.new_tests),
        )


class NotReproduced(Exception):
    """No failing test could be written for the report. The message says why."""


def reproduce(job: Job, passing: Inspection) -> tuple[Inspection, Reproduced]:
    """Have the model write a test for the report, and inspect the repository with that test added."""
    if not job.task.converses:
        raise NotReproduced("No test fails, and a test for your report can be written only by a model.")
    if warning := job.model.too_small():
        advice = "Choose a larger one with --model or --server."
        raise NotReproduced(f"No test fails, and {warning} to write a test of your report. {advice}")
    job.observer.say("no test fails, so the model is writing a test for your report")
    reproduced = _write_tests(job.setup(passing.baseline), passing.suite)
    if reproduced is None:
        raise NotReproduced(
            "No test fails, and the model wrote no test that fails for the reported reason. "
            "Add a traceback or an example."
        )
    job.observer.say(f"the model's test, {reproduced.path}, reproduces the problem")
    found = job.inspect(job.context.with_files(reproduced.changes, also_run=[reproduced.path]), may_be_stale=False)
    if not found.baseline.suite.failing:
        raise NotReproduced(
            f"The model's test, {reproduced.path}, reproduces the problem, but the test runner does not select it. "
            "Pass a folder of tests after `--`, with no -k or -m."
        )
    return found, reproduced


def _write_tests(setup: Setup, suite: Suite) -> Reproduced | None:
    brief = setup.brief
    beside = _nearest_test_file(brief)
    path = _new_path(brief, beside)
    example = through_first_test(brief.visible.source(beside)) if is_test_or_settings(beside) else ""
    user_command = suite.jobs.task.command
    command = command_for(brief.visible.baseline.files, [path], user_command) if user_command else ""
    written = reproductions(setup, path, example, command, lambda text: suite.run_new_tests({}, {path: text}))
    found = next(written, None)
    return Reproduced(path, found) if found else None


def through_first_test(source: Source) -> str:
    """Return the start of a test file, as an example of how the project writes tests."""
    functions = (found for found in outline(source) if found.kind == "function")
    ends = (found.lines[-1] for found in functions if found.short_name.lower().startswith("test"))
    return source.between(1, min(next(ends, len(source.lines)), _EXAMPLE_LINES))


def _nearest_test_file(brief: Brief) -> str:
    """Return the test file that covers most of the code that the report is about, or else the closest one.

    If the runner names no test files, return the file of that code.
    """
    pieces = ranked_pieces(brief, ())[:3]
    code = next((path for path, _ in pieces), "")
    scores: dict[str, int] = {}
    for test in brief.visible.baseline.suite.passing.values():
        if test.file and not test.in_source and brief.visible.can_show(test.file):
            ran = sum(any(line in lines for line in test.covered.get(path, ())) for path, lines in pieces)
            scores[test.file] = scores.get(test.file, 0) + ran
    return max(scores, key=lambda path: (scores[path], len(os.path.commonpath([path, code]))), default=code)


def _new_path(brief: Brief, beside: str) -> str:
    words = "_".join(re.findall(r"[a-z]{3,20}", brief.prompt.lower())[:_WORDS_IN_NAME]) or "report"
    workspace = brief.visible.workspace
    names = (words if number == 1 else f"{words}_{number}" for number in count(1))
    paths = (new_test_path(workspace.baseline.originals, beside, name) for name in names)
    return next(path for path in paths if not (workspace.repo / path).exists())
