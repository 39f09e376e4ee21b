"""The first run of the suite: what fails, what is flaky, and what is wrong with the set-up instead."""

from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from fleet_agent.core.baseline import Changes
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID, RUN_ONCE, Outcome, SuiteResult
from fleet_agent.diagnosis.failures import summary
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.languages.registry import is_test_or_settings, language_of
from fleet_agent.runners.suggestions import suggested_command
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Report, Sandbox
from fleet_agent.suite.jobs import Jobs, run_whole

TRACE = 1_000_000  # calls and lines, in each phase of a test, for which its lines are recorded
RUN_TRACE, _WATCHED_TRACE = 6 * TRACE, 4 * TRACE  # that the tests of a run share
_FIRST_FAILURES, _TRACED = 4, 16  # a watched run traces these, and then one for each way of failing up to this many
_USAGE_ERROR, _NO_TESTS = 4, 5  # pytest's exit codes
_RERUNS = 50  # failing tests that are run again; of more, it is safe to say that they are not flukes
_NONE: Mapping[str, str] = {}


def triage(pool: Pool, jobs: Jobs, placeholders: Mapping[str, str] = _NONE) -> SuiteResult:
    """Run the suite, and then its failures twice more in parallel: once watched closely, and once not at all.

    The run that is not watched also tries the `placeholders` for withheld variables, which seldom change anything.
    """
    if jobs.task.command:
        return _triage_command(pool, jobs)
    first = replace(jobs.plain, trace=TRACE, trace_total=RUN_TRACE, keep_bytecode=True)
    report = pool.run(lambda sandbox: run_whole(sandbox, first))
    suite = suite_of(report)
    if not report.outcomes and report.code == _NO_TESTS and not jobs.task.tests:
        raise _no_tests(jobs)
    check_usable(report, jobs.plain)
    watched, alone = _watch_and_rerun(pool, jobs, suite, placeholders)
    if not _changed_on_rerun(suite, alone):
        suite = replace(suite, unused_variables=frozenset(placeholders))
    elif placeholders:
        alone = _rerun(pool, jobs, suite)
    if any(test.outcome == "broken" and name not in watched.outcomes for name, test in suite.failing.items()):
        suite = replace(suite, collects_all=True)  # a file that can be collected alone is broken by another's import
        watched, alone = _watch_and_rerun(pool, jobs, suite)
    # A test that twice ends the same way alone, and otherwise in the suite, depends on the rest of the suite.
    changed = _changed_on_rerun(suite, alone)
    if steady := [name for name in changed if _signature(alone.get(name)) == _signature(watched.outcomes.get(name))]:
        for earlier, collects_all in _dependency_guesses(suite, steady):
            trial = replace(suite, earlier=earlier, collects_all=collects_all or suite.collects_all)
            again = _rerun(pool, jobs, trial)
            if all(_signature(again.get(name)) == _signature(suite.failing[name]) for name in steady):
                suite, alone, watched = trial, again, pool.run(partial(watch, jobs=jobs, suite=trial, changes={}))
                break
    passed = {name for seen in (alone, watched.outcomes) for name, test in seen.items() if test.passed}
    flaky = passed.intersection(_failures_to_rerun(suite))
    return without_flaky(with_watch_details(suite, watched), flaky)


def _triage_command(pool: Pool, jobs: Jobs) -> SuiteResult:
    """Run the command twice. The runs go in parallel, unless the second can reuse the first's build."""

    def start(job: Job) -> Future[Report]:
        return pool.submit(lambda worker: worker.for_files.run(job))

    cold = replace(jobs.plain, keep_bytecode=True)
    first = start(cold)
    second = start(cold) if pool.size > 1 and not jobs.plan.runner.compiles else None
    _check_command(first.result(), jobs)
    suite = suite_of(first.result())
    again = (second or start(jobs.plain)).result().outcomes if suite.failing else {}
    return without_flaky(suite, {name for name in suite.failing if name in again and again[name].passed})


def suite_of(report: Report) -> SuiteResult:
    outcomes = report.outcomes.items()
    in_tests = sum(outcome.seconds + outcome.fixture_seconds for name, outcome in outcomes if name != COMMAND_ID)
    return SuiteResult(
        failing={name: outcome for name, outcome in outcomes if outcome.failing},
        passing={name: outcome for name, outcome in outcomes if outcome.passed},
        skipped={name: outcome for name, outcome in outcomes if outcome.outcome == "skipped"},
        order=report.collected,
        touched=frozenset(report.touched),
        has_threads=report.has_threads,
        start_seconds=max(0.0, report.seconds - in_tests),
        fixture_seconds=max((outcome.fixture_seconds for _, outcome in outcomes), default=0.0),
    )


def without_flaky(suite: SuiteResult, flaky: set[str]) -> SuiteResult:
    return replace(
        suite,
        failing={name: outcome for name, outcome in suite.failing.items() if name not in flaky},
        passing={name: outcome for name, outcome in suite.passing.items() if name not in flaky},
        flaky=suite.flaky | flaky,
    )


def watch(sandbox: Sandbox, jobs: Jobs, suite: SuiteResult, changes: Changes) -> Report:
    """Run the failing and the skipped tests, recording what they look up, and some with a deep trace."""
    failing = [name for name, outcome in suite.failing.items() if outcome.outcome != "timeout"]
    skipped = [name for name, outcome in suite.skipped.items() if outcome.message != "expected to fail"]
    if not failing and not skipped:
        return Report({})
    kinds = {(suite.failing[name].error, suite.failing[name].frames[-1:]): name for name in reversed(failing)}
    traced = tuple(dict.fromkeys([*failing[:_FIRST_FAILURES], *list(kinds.values())[::-1]]))[:_TRACED]
    job = replace(jobs.some(suite, changes, [*failing, *skipped]), limits={}, timeout=jobs.plain.timeout)
    return run_whole(sandbox, replace(job, trace=TRACE, trace_total=_WATCHED_TRACE, traced=traced, watch=True))


def with_watch_details(suite: SuiteResult, watched: Report) -> SuiteResult:
    """Return the suite, with what a watched run has added to its failing and skipped tests."""

    def merged(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
        return {name: _with_details(first, watched.outcomes.get(name)) for name, first in outcomes.items()}

    failing, skipped = merged(suite.failing), merged(suite.skipped)
    return replace(suite, failing=failing, skipped=skipped, missed=watched.missed, import_calls=watched.import_calls)


def _with_details(first: Outcome, alone: Outcome | None) -> Outcome:
    """Add what the watched run recorded. Run alone, a test also covers set-up that happens once in a process."""
    if alone is None or alone.outcome != first.outcome:
        return first
    keys = ["missed", "opened", "readers", "names", "homes"]
    if alone.covered:
        keys += ["covered", "by_step", "values"]
    update = {key: getattr(alone, key) for key in keys}
    if first.trace_is_whole and alone.covered:
        once = {path: sorted({*lines} - {*first.covered.get(path, ())}) for path, lines in alone.covered.items()}
        # Other processes are followed only in a watched run, so a new file counts only if a fixture ran it.
        known = {*first.covered, *alone.by_step.get(0, ())}
        once = {path: lines for path, lines in once.items() if path in known}
        update["by_step"] = {**first.by_step, RUN_ONCE: once}
    return first.model_copy(update=update)


def _failures_to_rerun(suite: SuiteResult) -> list[str]:
    return [name for name, outcome in suite.failing.items() if outcome.outcome == "failed"][:_RERUNS]


def _changed_on_rerun(suite: SuiteResult, again: Mapping[str, Outcome]) -> list[str]:
    """Return the failing tests that came out in another way when they ran again."""
    return [
        name for name in _failures_to_rerun(suite) if _signature(again.get(name)) != _signature(suite.failing[name])
    ]


def _watch_and_rerun(
    pool: Pool, jobs: Jobs, suite: SuiteResult, variables: Mapping[str, str] = _NONE
) -> tuple[Report, Mapping[str, Outcome]]:
    watching = pool.submit(lambda worker: watch(worker.for_files, jobs, suite, {}))
    alone = _rerun(pool, jobs, suite, variables)
    return watching.result(), alone


def _rerun(pool: Pool, jobs: Jobs, suite: SuiteResult, variables: Mapping[str, str] = _NONE) -> Mapping[str, Outcome]:
    names = _failures_to_rerun(suite)
    job = replace(jobs.some(suite, {}, names), variables=variables)
    return pool.run(lambda sandbox: run_whole(sandbox, job)).outcomes if names else {}


def _signature(outcome: Outcome | None) -> object:
    """Return something that is equal for runs of a test that came out the same way."""
    if outcome is None:
        return None
    return outcome.outcome, summary(outcome), outcome.frames[-1:]


def _dependency_guesses(suite: SuiteResult, names: list[str]) -> list[tuple[tuple[str, ...], bool]]:
    """Return what these tests may need, least first: the tests to run before them, and whether to import every file."""
    last = max(suite.order.index(name) for name in names)
    before = tuple(name for name in suite.order[:last] if name in suite.passing or name in suite.failing)
    near = tuple(name for name in before if name.partition("::")[0] in {other.partition("::")[0] for other in names})
    guesses = [(near, False), ((), True), (before, False), (before, True)]
    return [guess for guess in dict.fromkeys(guesses) if any(guess)]


def _check_command(report: Report, jobs: Jobs) -> None:
    what, tail, runner = f"`{jobs.task.command}`", _tail(report), jobs.plan.runner
    if report.code in (126, 127):
        raise EnvironmentFault(
            f"{what} cannot run in the sandbox:\n{tail}\nInstall it, or name a `sandbox.image` that has it."
        )
    if report.lacks:
        raise EnvironmentFault(f"{what} needs {report.lacks}, since the tests have no network.")
    if not report.outcomes:
        raise EnvironmentFault(f"{what} was stopped at the limit on {report.stopped} before it ran a test.")
    command, build = report.outcomes[COMMAND_ID], report.outcomes.get(BUILD_ID)
    if build and is_test_or_settings(build.file) and not language_of(build.file).suffixes:
        raise EnvironmentFault(f"{what} stops at {build.file}, which a patch may not change:\n{tail}")
    if runner.program and len(report.outcomes) == 1 and not report.stopped:
        if command.passed and not runner.lints:
            raise InputError(f"{what} found no tests:\n{tail}")
        # A formatter names a file, and no line.
        code = [path for path in jobs.files if runner.lints and not is_test_or_settings(path)]
        if command.failing and not command.frames and not any(path in report.output for path in code):
            raise EnvironmentFault(f"{what} ended with code {report.code}, and named no place in the code:\n{tail}")


def _no_tests(jobs: Jobs) -> InputError:
    has_python = any(path.endswith(".py") for path in jobs.files)
    cause = "`pytest` found no tests, and no other test runner was found" if has_python else "No test runner was found"
    command = suggested_command(jobs.files) or "make test"
    return InputError(f'{cause}.\nName the command that runs the tests, such as: --command "{command}"')


def _tail(report: Report) -> str:
    return "\n".join(f"  {line}" for line in report.output.strip().splitlines()[-8:])


def check_usable(report: Report, job: Job) -> None:
    """Raise if a run of pytest says nothing about the code."""
    what, tail = f"`{' '.join(['pytest', *job.arguments])}`", _tail(report)
    for package, path in report.outside_imports.items():
        raise EnvironmentFault(
            f"The tests import `{package}` from {path}, and not from the repository, so no patch could reach them.\n"
            "Uninstall that copy, or install the project with `pip install -e .`"
        )
    has_import_error = "" in report.outcomes or any(test.outcome == "broken" for test in report.outcomes.values())
    if report.outcomes and (report.code != _USAGE_ERROR or has_import_error):
        if unfinished := [name for name in report.collected if name not in report.outcomes]:
            raise EnvironmentFault(f"{what} kept stopping early, and never ran {unfinished[0]}:\n{tail}")
        return
    unrecognized = report.output.partition("unrecognized arguments")[2].partition("\n")[0].split()
    if report.code == _USAGE_ERROR and unrecognized and set(unrecognized).isdisjoint(job.arguments):
        raise EnvironmentFault(
            f"The project's pytest settings need a plugin that is not installed:\n{tail}\n"
            "Install the project's test dependencies, or take the option out of `addopts` or PYTEST_ADDOPTS."
        )
    if report.code in (_USAGE_ERROR, _NO_TESTS):
        raise InputError(f"{what} found no tests:\n{tail}")
    cause = f"was stopped at the limit on {report.stopped}" if report.stopped else f"ended with code {report.code}"
    raise EnvironmentFault(f"{what} {cause} before it ran a test:\n{tail}\nSee `sandbox.timeout` and `sandbox.memory`.")
