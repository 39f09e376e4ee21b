"""A task's tests, with the pool that runs them: all that is asked of them besides judging a candidate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from fleet_agent.config.task import Task
from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.judge import behaviour
from fleet_agent.judge.verification import Verifier
from fleet_agent.repo.workspace import Workspace
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Report
from fleet_agent.suite.jobs import Jobs, appeared, passing_among, run_whole
from fleet_agent.suite.triage import check_usable, triage

_NEW_TEST_SECONDS = 10.0


class Suite:
    """Making one runs the tests on the code as it is. `first` has the results."""

    def __init__(self, task: Task, workspace: Workspace, modules: Mapping[str, str], pool: Pool) -> None:
        self.workspace, self.modules, self._pool = workspace, modules, pool
        held = self._run_holdout(Jobs(task)) if task.holdout else Report({})
        self.jobs = Jobs(task, tuple(filter(None, held.outcomes)), workspace.baseline.originals)
        wanted = [name for name, outcome in held.outcomes.items() if outcome.outcome != "skipped"]
        self.verifier, self.has_holdout = Verifier(self.jobs, workspace, pool, wanted), bool(wanted)
        self.first = triage(pool, self.jobs)
        outcomes = [*held.outcomes.values(), *self.first.failing.values(), *self.first.passing.values()]
        # Whatever pytest collects is a test, unless it is source with a doctest or a linter's check.
        workspace.protect(o.file for o in outcomes if o.file and not o.in_source and o.outcome != "broken")

    def run(self, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> Report:
        return self._pool.run(lambda sandbox: sandbox.run(self.jobs.some(suite, changes, names)))

    def run_new_tests(self, changes: Changes, files: Mapping[str, str]) -> dict[str, Outcome]:
        """Run only these pytest files, which are given by their text."""
        edits = {**changes, **{path: text.encode(errors="replace") for path, text in files.items()}}
        job = replace(self.jobs.plain, edits=edits, files=tuple(files), timeout=_NEW_TEST_SECONDS)
        return dict(self._pool.run(lambda sandbox: run_whole(sandbox, job)).outcomes)

    def passing(self, suite: SuiteResult, changes: Changes, names: Sequence[str]) -> list[str]:
        return passing_among(names, self.run(suite, changes, names))

    def own_fixes(self, baseline: Baseline) -> Changes:
        """Return the files as the command's tools rewrite them, when they are asked for their safe fixes."""
        job = replace(self.jobs.plain, command=self.jobs.plan.fix_script, edits=baseline.changes, rewrites=True)
        return self._pool.run(lambda sandbox: sandbox.run(job)).rewritten if job.command else {}

    def sufficiency(self, first: SuiteResult, now: SuiteResult, only: Sequence[str] = ()) -> Callable[[Changes], bool]:
        """Return a check that with some changes the tests which failed pass, and so do those that run changed files."""
        wanted = [name for name in (*first.failing, *now.failing) if name in now.passing or name in now.failing]
        wanted = list(only) or wanted

        def suffices(changes: Changes) -> bool:
            guards = [name for name, outcome in now.passing.items() if outcome.covered.keys() & changes.keys()]
            guards = list(now.passing) if self.jobs.plain.command else guards
            names = list(dict.fromkeys([*wanted, *guards]))
            report = self._pool.run(lambda sandbox: sandbox.run(self.jobs.some(now, changes, names, wanted[:1])))
            return len(passing_among(names, report)) == len(names) and not appeared(report, now)

        return suffices

    def observe(self, candidates: Sequence[Candidate], suite: SuiteResult) -> dict[Candidate, behaviour.Behaviour]:
        return self._pool.submit(lambda w: behaviour.observe(candidates, suite, self.jobs, w.for_screening)).result()

    def _run_holdout(self, jobs: Jobs) -> Report:
        report = self._pool.run(lambda sandbox: run_whole(sandbox, jobs.held_out({})))
        check_usable(report, jobs.held_out({}))
        return report
