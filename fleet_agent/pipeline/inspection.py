"""The first stage: find the failures, set aside those that the sandbox causes, and diagnose the rest."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import COMMAND_ID, Outcome, SuiteResult
from fleet_agent.diagnosis import failures
from fleet_agent.diagnosis.causes import Cause, diagnose
from fleet_agent.diagnosis.regression import find_change
from fleet_agent.diagnosis.sandbox_faults.blockers import Blockers, reads_variable
from fleet_agent.diagnosis.sandbox_faults.django_tests import check_runner
from fleet_agent.diagnosis.sandbox_faults.extensions import check_extensions
from fleet_agent.diagnosis.upgrades import find_upgrades
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.languages.python.support import support_files
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.repo.change import Change
from fleet_agent.runs.messages import first_few
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.variables import withheld
from fleet_agent.suite.ignored_inputs import check_ignored_inputs
from fleet_agent.suite.missing_env import depending
from fleet_agent.suite.repeats import only_flaky
from fleet_agent.suite.reruns import red_run
from fleet_agent.suite.suite import Suite

_MAX_LISTED = 5
_QUICK_SECONDS = 10.0  # a passing suite that took less is run again in full


@dataclass(frozen=True)
class Inspection:
    suite: Suite
    baseline: Baseline
    change: Change
    diagnosis: list[Cause]
    suggested_flags: Sequence[str] = ()  # if no test fails: flags for variables and files that the sandbox lacked

    @property
    def skipped(self) -> list[str]:
        results = self.baseline.suite
        return [*results.blocked, *(name for name, o in results.skipped.items() if o.message != "expected to fail")]

    @property
    def warnings(self) -> list[str]:
        found = [f"Set aside: {line}" for line in _grouped_by_cause(self.baseline.suite.blocked)]
        if self.suggested_flags:
            flags = " ".join(self.suggested_flags[:_MAX_LISTED])
            found.append(f"The tests ran without some of your variables or files. If they fail for you, try: {flags}")
        return found

    def findings_in_tests(self, failing: Iterable[Outcome]) -> list[str]:
        """Return a warning if some of these failures are findings in files that a model may not change."""
        files = {outcome.file for outcome in failing if outcome.is_finding}
        if paths := sorted(filter(self.suite.workspace.is_protected, files))[:_MAX_LISTED]:
            return [f"Only the tool's own safe fixes may change the tests with findings: {', '.join(paths)}."]
        return []


def inspect(context: RepairContext, pool: Pool, sandbox: str, say: Callable[[str], None]) -> Inspection:
    """Run the tests and diagnose the failures. Raises EnvironmentFault if the sandbox is the cause of them."""
    task, workspace = context.task, context.workspace
    if "PYTEST_ADDOPTS" in withheld(task.sandbox.env) and not task.command:
        raise EnvironmentFault(
            "PYTEST_ADDOPTS seems to contain a secret, so the sandbox withholds it, and would run different tests.\n"
            "Pass it with --env PYTEST_ADDOPTS, or unset it."
        )
    check_extensions(workspace, task.command or "", context.patch)
    say(f"running the tests: {task.command}" if task.command else "running the tests")
    blockers = Blockers(workspace, withheld(task.sandbox.env), sandbox, bool(task.sandbox.timeout), context.patch)
    suite = _first_runs(context, pool, blockers.likely_placeholders(), say)
    results = _without_blocked(suite, blockers, pool)
    _check_something_ran(suite.first, results)
    check_ignored_inputs(suite, results, blockers.is_named)
    baseline = replace(workspace.baseline, suite=results)
    if not results.failing:
        return Inspection(suite, baseline, Change(), [], blockers.suggested_flags(results))
    tests = {
        outcome.file for outcome in (*results.failing.values(), *results.passing.values()) if not outcome.in_source
    }
    named = {path for path, _ in context.scope.entries}
    workspace.protect(support_files(baseline, context.modules, tests, workspace.is_protected) - named)
    # A linter finding in new code is not a regression, so older commits are not tested for it.
    only_findings = all(outcome.is_finding for outcome in results.failing.values())
    passes = (lambda changes, names: ()) if only_findings else partial(suite.passing, results)
    base = context.base()
    change = find_change(workspace, baseline, base, passes)
    if not change.regressed:
        change = replace(change, upgrades=find_upgrades(workspace, baseline, base))
    _check_dependencies(context, results, change)
    pool.check_deadline()
    sites = context.locator.sites(baseline, change)
    causes = diagnose(results, sites, change, workspace.is_editable, context.visible(baseline).mask)
    return Inspection(suite, baseline, change, causes)


def _first_runs(
    context: RepairContext, pool: Pool, placeholders: Mapping[str, str], say: Callable[[str], None]
) -> Suite:
    """Run the suite. If it passes, run it again with another hash seed."""
    began, suite = time.monotonic(), _run(context, pool, placeholders)
    if suite.first.failing:
        return suite
    is_quick = time.monotonic() - began < _QUICK_SECONDS
    if red := red_run(suite.first, context.workspace, suite.jobs, pool, whole=is_quick):
        say("running the tests again under another hash seed, since one of them failed there")
        pool.start_over(red.seed)
        suite = _run(context, pool, placeholders)
        if red.failed and not suite.first.failing:
            raise only_flaky(red.failed)
    return suite


def _run(context: RepairContext, pool: Pool, placeholders: Mapping[str, str]) -> Suite:
    task, workspace = context.task, context.workspace
    is_whole = not (task.tests or task.command or task.holdout)
    try:
        suite = Suite(task, workspace, context.modules, pool, placeholders)
    except InputError:  # pytest found no tests
        check_runner(workspace, SuiteResult(), is_whole)
        raise
    if not task.command:
        check_runner(workspace, suite.first, is_whole)
    return suite


def _without_blocked(suite: Suite, blockers: Blockers, pool: Pool) -> SuiteResult:
    first = suite.first
    causes = {}
    for name, test in {**first.failing, **first.skipped}.items():
        pool.check_deadline()
        causes[name] = blockers.explain(test, first)
    results = _set_aside(first, causes)
    variables = depending(results, blockers.placeholders(results), suite.jobs, pool)
    return _set_aside(results, {name: reads_variable(variable) for name, variable in variables.items()})


def _set_aside(suite: SuiteResult, causes: Mapping[str, str]) -> SuiteResult:
    """Move the tests that have a cause to `blocked`."""
    blocked = {**suite.blocked, **{name: cause for name, cause in causes.items() if cause}}
    return replace(
        suite,
        failing={name: test for name, test in suite.failing.items() if name not in blocked},
        skipped={name: test for name, test in suite.skipped.items() if name not in blocked},
        earlier=tuple(name for name in suite.earlier if name not in blocked),
        blocked=blocked,
    )


def _check_something_ran(first: SuiteResult, results: SuiteResult) -> None:
    if results.failing:
        return
    if results.blocked:
        verb = "fails" if first.failing else "is skipped"
        if first.failing and first.skipped:
            verb = "fails or is skipped"
        causes = "".join(f"\n  {line}" for line in _grouped_by_cause(results.blocked))
        raise EnvironmentFault(
            f"A test {verb} because the sandbox lacks something. That is not a bug in your code:{causes}"
        )
    reasons = {name: test.message for name, test in results.skipped.items() if test.message != "expected to fail"}
    if reasons and results.passing.keys() <= {COMMAND_ID} and not results.flaky:
        causes = "".join(f"\n  {line}" for line in _grouped_by_cause(reasons))
        raise EnvironmentFault(f"Every test was skipped in the sandbox, so nothing was checked:{causes}")


def _grouped_by_cause(causes: Mapping[str, str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name, cause in causes.items():
        groups.setdefault(cause, []).append(name or "conftest.py")
    return [f"{first_few(names, 1)}: {cause}." for cause, names in groups.items()][:_MAX_LISTED]


def _check_dependencies(context: RepairContext, results: SuiteResult, change: Change) -> None:
    """Raise if a test needs a package that is not installed. A missing module of the project's own is a bug."""
    paths = [*change.old, *(path for path in context.patch if path.endswith(".py"))]
    own = [*context.modules, *(path.removesuffix(".py").replace("/", ".") for path in paths)]
    for name, outcome in results.failing.items():
        module = failures.missing_module(outcome) or ""
        if module and _is_planned_module(module, outcome, context):
            continue
        if dependency := failures.missing_dependency(outcome, own, context.needs.names):
            message = (
                f"{name or 'conftest.py'} needs {dependency}, which is not installed where the tests run.\n"
                "Install it in the project's environment, declare it for Docker in pyproject.toml or "
                "`sandbox.setup`, or skip that test with pytest's --ignore."
            )
            if module:
                message += f" If {module} is your own and is not written yet, name {module}.py as a file to change."
            raise EnvironmentFault(message)


def _is_planned_module(module: str, test: Outcome, context: RepairContext) -> bool:
    """Return whether the missing module is one to write: undeclared, imported only by tests, and named by them."""
    is_asked_by_test = all(context.workspace.is_protected(path) for path, _ in test.frames)
    is_named = module in re.split(r"test_|_test|\W", test.file) or f"{module}.py" in context.task.prompt
    return is_asked_by_test and is_named and module.lower() not in context.needs.names
