"""The first run of the suite: what fails, what is flaky, and what is wrong with the set-up instead."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.sandbox.protocol import RUN_ONCE, Job, Outcome, Report, Sandbox

TRACE = 20_000  # events of each test for which lines are recorded
_DEEP_TRACE = 2_000_000  # for a failing test, whose lines matter most
_MAX_RESTARTS = 8
_RERUNS = 50  # failing tests that are run again; of more, it is safe to say that they are not flukes


@dataclass(frozen=True)
class SuiteResult:
    """Where the suite stands."""

    failing: Mapping[str, Outcome]
    passing: Mapping[str, Outcome]
    flaky: frozenset[str] = frozenset()
    ordered: bool = False  # some test fails only after others, so the suite is always run whole
    touched: frozenset[str] = field(default_factory=frozenset)  # files that the suite changes by itself


def run_whole(sandbox: Sandbox, job: Job) -> Report:
    """Run every test. After one that takes the process down with it, carry on with the rest."""
    report = last = sandbox.run(job)
    for _ in range(_MAX_RESTARTS):
        remaining = tuple(name for name in report.collected if name not in report.outcomes)
        if not remaining or not last.outcomes:
            break
        last = sandbox.run(replace(job, only=remaining))
        report = replace(report, outcomes={**report.outcomes, **last.outcomes}, touched=report.touched + last.touched)
    return report


def triage(sandbox: Sandbox, job: Job) -> SuiteResult:
    report = run_whole(sandbox, replace(job, trace=TRACE, keep_bytecode=True))
    check_usable(report, job)
    failing = {name: outcome for name, outcome in report.outcomes.items() if outcome.failing}
    passing = {name: outcome for name, outcome in report.outcomes.items() if outcome.passed}
    doubtful = tuple(name for name, outcome in failing.items() if outcome.outcome == "failed")[:_RERUNS]
    flaky: set[str] = set()
    # Once with a deep trace, for locating, and once with none, in case tracing itself fails the test.
    for trace in (_DEEP_TRACE, 0) if doubtful else ():
        again = run_whole(sandbox, replace(job, only=doubtful, files=files_of(failing, doubtful), trace=trace))
        for name in set(doubtful) & again.outcomes.keys():
            if again.outcomes[name].passed:
                flaky.add(name)
            elif trace and again.outcomes[name].outcome == "failed":
                failing[name] = _deepened(failing[name], again.outcomes[name])
    ordered: set[str] = set()
    if flaky and not job.command:
        ordered = set(flaky)
        for _ in range(2):
            if ordered:
                ordered -= {name for name, outcome in run_whole(sandbox, job).outcomes.items() if outcome.passed}
    flaky -= ordered
    steady = {name: outcome for name, outcome in failing.items() if name not in flaky}
    return SuiteResult(steady, passing, frozenset(flaky), bool(ordered), frozenset(report.touched))


def _deepened(first: Outcome, alone: Outcome) -> Outcome:
    """The first outcome, with the lines of a rerun that was traced further.

    Run alone, a test also pays for set-up that happens once in a process, which no passing test can vouch for.
    """
    if first.trace_is_whole:
        once = {path: sorted({*lines} - {*first.covered.get(path, ())}) for path, lines in alone.covered.items()}
        return first.model_copy(update={"covered": alone.covered, "by_step": {**first.by_step, RUN_ONCE: once}})
    return first.model_copy(update={"covered": alone.covered, "by_step": alone.by_step})


def files_of(outcomes: Mapping[str, Outcome], names: tuple[str, ...]) -> tuple[str, ...]:
    """The files to collect to reach these tests, or none if that takes the whole suite."""
    files = tuple(dict.fromkeys(outcomes[name].file for name in names))
    return files if all(path.endswith(".py") and not path.startswith("..") for path in files) else ()


def check_usable(report: Report, job: Job) -> None:
    tail = "\n".join(f"  {line}" for line in report.output.strip().splitlines()[-8:])
    what = f"`{job.command}`" if job.command else f"`{' '.join(['pytest', *job.arguments])}`"
    if job.command and report.code in (126, 127):
        raise EnvironmentFault(
            f"{what} cannot run in the sandbox:\n{tail}\nInstall it, or name a `sandbox.image` that has it."
        )
    for package, path in report.strays.items():
        raise EnvironmentFault(
            f"The tests import `{package}` from {path}, and not from the repository, so no patch could reach them.\n"
            "Uninstall that copy, or install the project with `pip install -e .`"
        )
    if report.outcomes and (
        job.command
        or report.code != 4
        or "" in report.outcomes
        or any(o.outcome == "broken" for o in report.outcomes.values())
    ):
        if unfinished := [name for name in report.collected if name not in report.outcomes]:
            raise EnvironmentFault(f"{what} kept stopping early, and never ran {unfinished[0]}:\n{tail}")
        return
    if (
        report.code == 4
        and "unrecognized arguments" in report.output
        and not any(
            a in report.output.partition("unrecognized arguments")[2].partition("\n")[0].split() for a in job.arguments
        )
    ):
        raise EnvironmentFault(
            f"The project's pytest settings need a plugin that is not installed:\n{tail}\n"
            "Install the project's test dependencies."
        )
    if report.code in (4, 5):
        raise InputError(f"{what} found no tests:\n{tail}")
    cause = f"was stopped at the limit on {report.stopped}" if report.stopped else f"ended with code {report.code}"
    raise EnvironmentFault(f"{what} {cause} before it ran a test:\n{tail}\nSee `sandbox.timeout` and `sandbox.memory`.")
