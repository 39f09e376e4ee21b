"""Apply a linter's or a formatter's own safe fixes."""

from collections.abc import Callable, Iterator

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.candidate import Edit, smallest_edit
from fleet_agent.languages.registry import is_test_or_settings, language_of
from fleet_agent.repairs.repair import EditFilter, Repair
from fleet_agent.suite.suite import Suite

OwnFixes = Callable[[Baseline], Changes]  # runs the tool, and returns the files that it rewrote


def linter_fixes(baseline: Baseline, run: OwnFixes, permits: EditFilter) -> Iterator[Repair]:
    """Yield all the fixes together and then, in case that breaks a test, the fixes of each file alone."""
    texts = {path: source_of(path, content).text for path, content in sorted(run(baseline).items())}
    edits = [smallest_edit(path, baseline.source(path).text, text) for path, text in texts.items()]
    edits = [edit for edit in edits if permits(baseline, edit)]
    yield Repair(0.0, "the tool's own safe fixes", tuple(edits), certain=True)
    if len(edits) > 1:
        yield from (Repair(1.0, "the tool's own safe fixes", (edit,), certain=True) for edit in edits)


def with_reported_tests(permits: EditFilter, suite: Suite) -> EditFilter:
    """Also permit edits to the test files that have findings, unless the task names the files that may change."""
    task = suite.jobs.task
    if task.files:
        return permits
    reported = {outcome.file for outcome in suite.first.failing.values() if outcome.is_finding}
    tests = {path for path in reported if is_test_or_settings(path) and language_of(path).suffixes}
    tests -= {*task.context, *suite.workspace.included}

    def may_fix(baseline: Baseline, edit: Edit) -> bool:
        return edit.path in tests or permits(baseline, edit)

    return may_fix
