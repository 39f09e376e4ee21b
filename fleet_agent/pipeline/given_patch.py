"""The steps of `verify` before and after the judge: run the patch's own tests, and compare them with the old ones."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.outcome import Outcome
from fleet_agent.judge import changed_tests
from fleet_agent.judge.changed_tests import Outcomes
from fleet_agent.judge.evidence import source_and_places
from fleet_agent.judge.judge import Case, Patch, Verdict
from fleet_agent.languages.python.support import support_files
from fleet_agent.languages.registry import is_test_or_settings
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.pipeline.gaps import with_gaps
from fleet_agent.pipeline.inspection import Inspection
from fleet_agent.pipeline.job import Job
from fleet_agent.repo.change import Change
from fleet_agent.repo.git import git
from fleet_agent.repo.git_log import UNCOMMITTED
from fleet_agent.runners.pytest import TEST_FILE
from fleet_agent.runs.transcript import transcribe
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.jobs import passes, run_whole
from fleet_agent.suite.triage import TRACE

_MAX_LISTED, _MAX_MESSAGE_LENGTH = 10, 2000


@dataclass(frozen=True)
class GivenPatch:
    """The user's patch, split into its test changes and its source changes."""

    found: Inspection  # of the repository with the test changes only
    patch: Patch  # the source changes. Its doubts say how the test changes weaken the tests
    after: Outcomes
    new_tests: tuple[str, ...]

    @property
    def case(self) -> Case:
        """The judge's input. Only uncommitted work counts as lost, because reverting a commit is deliberate."""
        change = self.found.change
        change = change if change.commit == UNCOMMITTED and self.patch.fixed else Change()
        workspace = self.found.suite.workspace
        files = {workspace.repo / path: workspace.original(path) for path in self.patch.candidate.paths}
        is_users_tree = all((file.read_bytes() if file.is_file() else None) == old for file, old in files.items())
        return Case(self.found.suite, change, is_users_tree=is_users_tree)


def inspect(job: Job) -> GivenPatch:
    """Run the tests with and without the patch's source changes. The job's context has the unpatched files."""
    before = job.context
    while True:  # repeat if the run shows that more of the patch's files are tests
        tests = {path: content for path, content in before.patch.items() if before.workspace.is_protected(path)}
        source = {path: content for path, content in before.patch.items() if path not in tests}
        found = job.inspect(before.with_files(tests))
        job.observer.stage("running the tests with the patch")
        whole = replace(found.suite.jobs.whole(found.baseline.suite, source), trace=TRACE)
        with closing(found.suite.pool.open()) as sandbox:
            report = run_whole(sandbox, whole)
        more = _tests_among(source, job.context, [*found.baseline.suite.outcomes.values(), *report.outcomes.values()])
        if not more:
            given = _compare_tests(job.workspace.baseline, found, tests, source, report)
            return replace(given, patch=replace(given.patch, purpose=_commit_messages(job.task)))
        before.workspace.protect(more)


def conclude(job: Job, given: GivenPatch, verdict: Verdict) -> Conclusion:
    check, candidate, weakenings = verdict.check, given.patch.candidate, tuple(given.patch.doubts)
    failing = tuple(check.results.failing)
    fixed = tuple(name for name in given.found.baseline.suite.failing if name not in failing)
    if check.refusal:
        failing = tuple(name for name, test in given.after.items() if test.failing)
        refusal = f"The patch is refused: {check.refusal}."
        conclusion = Conclusion("unsolved", failing=failing, warnings=(refusal,), doubts=weakenings)
    elif fixed:
        reward = len(fixed) / (len(fixed) + len(failing))
        job.run.add(transcribe(candidate, Evaluation(reward=reward, fixed=fixed, clears=not failing), ()))
        evidence = (source_and_places(candidate), *verdict.evidence)
        conclusion = Conclusion(
            "unsolved" if failing else "solved",
            verified=True,
            fixed=fixed,
            failing=failing,
            doubts=tuple(verdict.doubts),
            finalists=(Finalist(candidate.key, job.context.patch, evidence),),
            kept=(candidate.key,),
        )
    elif failing:
        conclusion = Conclusion("unsolved", failing=failing, doubts=weakenings)
    else:
        suspicions = [doubt for doubt in verdict.doubts if doubt not in weakenings]
        warnings = ("No test fails without the patch, so none confirms it.", *suspicions)
        conclusion = Conclusion("unsolved" if weakenings else "unverified", warnings=warnings, doubts=weakenings)
    if untested := ", ".join((verdict.untested_lines or ())[:_MAX_LISTED]):
        conclusion = replace(
            conclusion, warnings=(*conclusion.warnings, f"No test runs these changed lines: {untested}.")
        )
    flaky = tuple(sorted(check.results.flaky))
    conclusion = replace(conclusion, changes=job.context.patch, new_tests=given.new_tests, flaky=flaky)
    return with_gaps(conclusion, given.found, verdict, job.task)


def _commit_messages(task: Task) -> str:
    """Return the messages since the task's base, unless its prompt says what the patch is for."""
    if task.prompt or not task.base:
        return ""
    log = git(task.repo, "log", "--no-show-signature", "--reverse", "--format=%B", f"{task.base}..HEAD", "--")
    return log.decode(errors="replace").strip()[:_MAX_MESSAGE_LENGTH]


def _compare_tests(before: Baseline, found: Inspection, tests: Changes, source: Changes, report: Report) -> GivenPatch:
    """Run the old tests too, with and without the patch's other changes, to see whether the new ones are weaker."""
    failing, after = found.baseline.suite.failing, report.outcomes
    origin = Origin("patch", ", ".join(source), "as given", tuple(failing), reasoned=True)
    candidate = Candidate.of_changes(found.baseline, source, origin)
    doubts: list[str] = []
    new_tests: tuple[str, ...] = ()
    if tests:
        old_tests = {path: before.originals.get(path) for path in tests}
        old = _outcomes(found, old_tests)
        old_after = _outcomes(found, {**old_tests, **source}) if source else old
        runs = [old, old_after, found.baseline.suite.outcomes, after]
        unselected = found.suite.others.outcomes([old_tests, {**old_tests, **source}, {}, source], list(tests))
        if unselected:
            runs = [{**other, **selected} for other, selected in zip(unselected, runs, strict=True)]
        doubts = [*changed_tests.weakened(runs, changed_tests.renamed_tests(before, tests))]
        doubts += changed_tests.lost_checks(before, tests, new_before=runs[2])
        new_tests = tuple(name for name in after if name not in old)
    doubts += changed_tests.changed_expectations(candidate)
    fixed = tuple(name for name in failing if passes(name, report))
    wrote_the_tests = bool(tests) and not any(name in old and old[name].failing for name in fixed)
    patch = Patch(candidate, fixed, doubts[:_MAX_LISTED], wrote_the_tests=wrote_the_tests, report=report)
    return GivenPatch(found, patch, after, new_tests)


def _tests_among(source: Changes, context: RepairContext, outcomes: Sequence[Outcome]) -> set[str]:
    """Return the changed files that are tests despite their paths: those that pytest collects, and helpers."""
    tests = [test for test in outcomes if not test.in_source and test.outcome != "broken"]
    collected = set() if context.task.command else {test.file for test in tests}
    before = context.workspace.baseline  # an existing file is classified by its old content
    with_new = replace(before, changes={path: new for path, new in source.items() if path not in before.files})
    files = with_new.files
    modules = {path: path for path in files if path.endswith(".py")}
    users = {*collected, *filter(TEST_FILE.search, files)}
    support = support_files(with_new, modules, users, lambda path: path in users or is_test_or_settings(path))
    return (source.keys() & (collected | support)) - {path for path, _ in context.scope.entries}


def _outcomes(found: Inspection, changes: Changes) -> Outcomes:
    job = found.suite.jobs.whole(found.baseline.suite, changes)
    return found.suite.pool.run(lambda sandbox: run_whole(sandbox, job)).outcomes
