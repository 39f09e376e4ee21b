"""A patch that is being built, step by step."""

from collections.abc import Set
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.outcome import COMMAND_ID
from fleet_agent.core.step import Step
from fleet_agent.judge.judge import Patch, Verdict
from fleet_agent.repairs.stale_tests import UPDATES_TESTS
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.jobs import under
from fleet_agent.suite.suite import Suite
from fleet_agent.suite.triage import without_flaky


@dataclass(frozen=True)
class Progress:
    first: Baseline  # the user's files
    baseline: Baseline  # with all the steps
    steps: tuple[Step, ...] = ()
    verdict: Verdict | None = None  # on all the steps together
    report: Report | None = None  # a test run that the final check can reuse

    def with_step(self, step: Step, suite: Suite) -> "Progress":
        """Add the step. If tests still fail, run the suite, because the search continues from its results."""
        changes, before = step.candidate.changes, self.baseline.suite
        if step.is_complete:
            passing = {**before.passing, **before.failing}
            baseline = replace(self.baseline, changes=changes, suite=replace(before, failing={}, passing=passing))
        else:
            baseline = suite.advance(self.baseline, changes)
        return Progress(self.first, baseline, (*self.steps, step), report=suite.report_of(changes))

    def with_verdict(self, verdict: Verdict) -> "Progress":
        """Add the verdict. For a complete patch, the final check's results replace the assumed ones."""
        if verdict.check.refusal or self.baseline.suite.failing:
            return replace(self, verdict=verdict)
        return replace(self, verdict=verdict, baseline=replace(self.baseline, suite=verdict.check.results))

    def without_flaky(self, names: Set[str]) -> "Progress":
        first, baseline = (replace(b, suite=without_flaky(b.suite, set(names))) for b in (self.first, self.baseline))
        return replace(self, first=first, baseline=baseline)

    @property
    def gained(self) -> int:
        """How many more tests pass than did at first."""
        return len(self.baseline.suite.passing) - len(self.first.suite.passing)

    @property
    def doubts(self) -> list[str]:
        return list(self.verdict.doubts) if self.verdict else [doubt for step in self.steps for doubt in step.doubts]

    @property
    def merit(self) -> tuple[bool, int, bool, bool, bool]:
        """The sort key by which patches are compared, whichever stage made them."""
        is_complete = not self.baseline.suite.failing
        keeps_work = not (self.verdict and self.verdict.loses_work)
        is_checked = not (self.doubts or (self.verdict and self.verdict.unchecked))
        return is_complete, 0 if is_complete else self.gained, keeps_work, not self.doubts, is_checked

    @property
    def updates_tests(self) -> bool:
        return bool(self.steps) and self.steps[0].candidate.origin.generator == UPDATES_TESTS

    @property
    def fixed(self) -> tuple[str, ...]:
        """The tests that now pass. If a file that could not be collected now partly passes, its passing tests."""
        now = self.baseline.suite
        fixed: list[str] = []
        for name in self.first.suite.failing:
            if name == COMMAND_ID or name in now.failing or name in now.flaky:
                continue
            is_partly_fixed = any(under(other, name) for other in now.failing)
            fixed += [other for other in now.passing if under(other, name)] if is_partly_fixed else [name]
        return tuple(fixed)

    @property
    def patch(self) -> Patch:
        """All the steps as one patch. A test update that the user asked for counts as part of the baseline."""
        origins = [step.candidate.origin for step in self.steps]
        guessed = [origin for origin in origins if not origin.certain]
        failing, now = self.first.suite.failing, self.baseline.suite
        fixed = tuple(name for name in failing if not any(under(other, name) for other in now.failing))
        origin = Origin(
            origins[-1].generator,
            origins[-1].site,
            origins[-1].how,
            tuple(name for name in fixed if name != COMMAND_ID) or tuple(failing),
            certain=not guessed,
            reasoned=bool(guessed) and all(origin.reasoned for origin in guessed),
        )
        first = replace(self.first, changes=self.steps[0].candidate.changes) if self.updates_tests else self.first
        if len(self.steps) == 1 and not self.updates_tests:
            candidate = replace(self.steps[0].candidate, baseline=first, origin=origin)
        else:
            candidate = Candidate.of_changes(first, self.baseline.changes, origin)
        trace = self.steps[-1].candidate.trace
        author = trace.exchange if trace and trace.exchange else None
        return Patch(candidate, fixed, self.doubts, author=author, report=self.report)
