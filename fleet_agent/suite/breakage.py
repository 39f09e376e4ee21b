"""Run a batch of tests with a patch, and then find out whether the patch is to blame for those that fail."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.sandbox.protocol import Job, Report, Sandbox
from fleet_agent.suite.jobs import Jobs, parametrized, passes, run_whole
from fleet_agent.suite.repeats import flaky_among, pass_rates
from fleet_agent.suite.triage import suite_of

_ALL_TESTS = ""  # the id that fails when pytest cannot start
_MAX_BY_CHANCE = 3  # more failures than this in one batch are no accident


@dataclass(frozen=True)
class Batch:
    """Test files that run in one job. With no files, it is all the tests that the job does not skip."""

    jobs: Jobs
    job: Job
    files: Sequence[str]
    required: bool  # it must finish before the patch is solved


@dataclass(frozen=True)
class BatchResult:
    batch: Batch
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)  # with the patch
    collected: Sequence[str] = ()
    is_cut: bool = True  # its time ran out, or it never began
    broken: Sequence[str] = ()
    flaky: Sequence[str] = ()


class Breakage:
    """Results without the patch are kept, so that no later patch pays for them again."""

    def __init__(self) -> None:
        self._alone: dict[str, Outcome] = {}
        self._in_order: dict[tuple[object, ...], Report] = {}
        self._is_flaky: dict[str, bool] = {}
        self._confirmed: set[str] = set()  # tests that some patch has broken in repeated runs

    def run(self, sandbox: Sandbox, batch: Batch, seconds: float) -> BatchResult:
        """Run the batch for at most `seconds`. The runs without the patch come on top of that."""
        job = batch.job
        report, is_cut = run_until_cut(sandbox, replace(job, total=seconds))
        if job.command and report.stopped == "time":
            return BatchResult(batch)
        outcomes = {name: test for name, test in report.outcomes.items() if test.passed or name not in job.skip}
        if not (is_cut or report.outcomes or report.collected or report.code in (0, 5)):
            outcomes[_ALL_TESTS] = Outcome(id=_ALL_TESTS, outcome="broken", message=report.output[-2000:])
        result = BatchResult(batch, outcomes, report.collected, is_cut)

        suspects = [test for test in outcomes.values() if test.failing or (batch.required and not test.passed)]
        old_job = replace(job, edits={}, known=(*job.known, *parametrized(report.collected)))
        if not job.command:
            suspects = self._not_explained(sandbox, old_job, suspects)
            old_job = replace(old_job, only=_up_to_last(report.collected, [test.id for test in suspects]))
        if not suspects:
            return result

        key = (old_job.command, old_job.files, old_job.only, old_job.skip)
        if key not in self._in_order:
            self._in_order[key] = run_whole(sandbox, old_job)
        before = suite_of(self._in_order[key])
        lost = [name for name in before.passing if not passes(name, report)]
        untried = [name for name in lost if name not in self._is_flaky]
        found = flaky_among(sandbox, batch.jobs, before, {}, untried)
        self._is_flaky.update({name: name in found for name in untried})
        flaky = {name for name in lost if self._is_flaky[name]}
        broken = [name for name in lost if name not in flaky]
        if self._confirmed.isdisjoint(broken):
            if retried := passing_on_retry(sandbox, batch.jobs, replace(old_job, edits=job.edits), before, broken):
                return replace(result, outcomes={**outcomes, **retried}, flaky=sorted(flaky))
            self._confirmed.update(broken)
        return replace(result, broken=broken, flaky=sorted(flaky))

    def _not_explained(self, sandbox: Sandbox, old_job: Job, suspects: list[Outcome]) -> list[Outcome]:
        """Run the suspects alone without the patch, and drop those that end in the same way."""
        new = [test for test in suspects if test.id not in self._alone or test.id == _ALL_TESTS]
        if new:
            files = tuple(dict.fromkeys(test.file for test in new))
            if not all(path.endswith(".py") for path in files):
                files = old_job.files
            report = run_whole(sandbox, replace(old_job, only=tuple(test.id for test in new), files=files))
            if not report.outcomes and report.code not in (0, 1, 5) and not report.stopped:
                raise EnvironmentFault(f"plain `pytest` ended with code {report.code} before it ran a test")
            self._alone.pop(_ALL_TESTS, None)  # it stands for other files in each batch
            self._alone.update(report.outcomes)
        return [test for test in suspects if not _same_ending(test, self._alone.get(test.id))]


def passing_on_retry(
    sandbox: Sandbox, jobs: Jobs, job: Job, before: SuiteResult, names: Sequence[str]
) -> dict[str, Outcome]:
    """Return the tests' new outcomes, if all pass in the same job again and in every repeat on their own.

    A test with a time limit of its own fails once in a while on a busy machine, whatever the patch.
    """
    if not names or len(names) > _MAX_BY_CHANCE:
        return {}
    again = run_whole(sandbox, job).outcomes
    if not all(name in again and again[name].passed for name in names):
        return {}
    rates = pass_rates(sandbox, jobs, before, job.edits, names)
    return {name: again[name] for name in names} if all(rate == 1 for rate in rates.values()) else {}


def run_until_cut(sandbox: Sandbox, job: Job) -> tuple[Report, bool]:
    """Return the report, and whether the job's time ran out. The test that was then running has no outcome."""
    end = time.monotonic() + job.total
    report = run_whole(sandbox, job)
    if time.monotonic() < end or report.stopped != "time":
        return report, False
    ended = {name: test for name, test in report.outcomes.items() if test.outcome != "timeout" or test.error}
    return replace(report, outcomes=ended), True


def _same_ending(test: Outcome, other: Outcome | None) -> bool:
    if other is None:
        return False
    return (test.outcome, test.error, test.own_line) == (other.outcome, other.error, other.own_line)


def _up_to_last(order: Sequence[str], suspects: Sequence[str]) -> tuple[str, ...]:
    """Return the suspects with every test that ran before one, since a test may depend on what those leave behind."""
    wanted = set(suspects)
    end = max((index + 1 for index, name in enumerate(order) if name in wanted), default=0)
    return tuple(dict.fromkeys([*order[:end], *suspects]))
