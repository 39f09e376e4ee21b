"""Report what the final check could not cover. Another patch would have the same gaps, so the search does not go on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import source_of
from fleet_agent.core.conclusion import Conclusion
from fleet_agent.judge.judge import Verdict
from fleet_agent.languages.registry import is_test_file
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.runners.new_tests import TEST_DEFINITION
from fleet_agent.runs.messages import first_few

_TESTS_LEFT_OUT = "One of the tests that did not run may reach the change."


def with_gaps(conclusion: Conclusion, found: Inspection, verdict: Verdict | None, task: Task) -> Conclusion:
    """Add each gap as a warning or, if it may concern the patch, as a doubt. Then apply the task's `min_confidence`."""
    doubts, warnings = list(conclusion.doubts), list(conclusion.warnings)
    if conclusion.verified and _concerns_the_patch(conclusion, found):
        doubts += found.warnings
    else:
        warnings += found.warnings
    if verdict:
        check = verdict.check
        warnings += check.others.notes
        gaps = doubts if conclusion.verified else warnings
        if check.still_red:
            gaps.append(
                f"Set aside: {first_few(sorted(check.still_red), 1)}: it is flaky, and still fails with the patch."
            )
        if check.others.unfinished:
            unfinished = first_few(list(check.others.unfinished), 1)
            gaps.append(f"There was no time for {unfinished}, which may use the changed code.")
        notes = tuple(check.others.notes)
        conclusion = replace(conclusion, tests_run=check.tests_run, not_run=notes, reviewed=verdict.reviewed)
        if not check.refusal:
            if not check.new_tests and (not_run := _new_test_files(conclusion, found, verdict)):
                warnings.append(f"The patch adds {first_few(not_run, 1)}, whose tests were not seen to run.")
            untested = None if verdict.untested_lines is None else tuple(verdict.untested_lines)
            unchecked = (*verdict.unchecked, _TESTS_LEFT_OUT) if check.others.left_out else tuple(verdict.unchecked)
            conclusion = replace(conclusion, unchecked=unchecked, untested_lines=untested)
    conclusion = replace(conclusion, doubts=tuple(doubts), warnings=tuple(warnings))
    is_below_high = bool(conclusion.unchecked) and task.min_confidence == "high"
    if conclusion.verified and (is_below_high or not is_trusted(doubts, verdict, task)):
        return replace(conclusion, status="unsolved", withheld=True)
    return conclusion


def is_trusted(doubts: Sequence[str], verdict: Verdict | None, task: Task) -> bool:
    """Return whether a patch meets the task's `min_confidence`. One that loses the user's work never does."""
    if verdict and (verdict.loses_work or (verdict.unchecked and task.min_confidence == "high")):
        return False
    return not doubts or task.min_confidence == "low"


def _new_test_files(conclusion: Conclusion, found: Inspection, verdict: Verdict) -> list[str]:
    """Return the test files that the patch adds, except the reviewer's, which have already run."""
    new = (path for path in conclusion.changes if path not in found.baseline.files and path not in verdict.added_tests)
    texts = {path: source_of(path, conclusion.changes[path]).text for path in new if is_test_file(path)}
    return sorted(path for path, text in texts.items() if TEST_DEFINITION.search(text))


def _concerns_the_patch(conclusion: Conclusion, found: Inspection) -> bool:
    """Return whether a test that was set aside names a changed module."""
    names = {PurePosixPath(path.removesuffix("/__init__.py")).stem for path in conclusion.changes}
    files = {name.partition("::")[0] for name in found.baseline.suite.blocked}
    texts = [found.baseline.source(path).text for path in files]
    return any(not text or name in text for text in texts for name in names)
