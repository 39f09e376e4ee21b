"""The Python API. An expected failure returns a result with the status `error`, and raises no exception."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from fleet_agent.config.task import Task
from fleet_agent.delivery.commits import replaceable_tip
from fleet_agent.delivery.deliver import Delivery
from fleet_agent.errors import FleetError, InputError
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.intake import PathLike
from fleet_agent.pipeline.machine import Machine
from fleet_agent.pipeline.solver import Interrupted, Solver
from fleet_agent.repo.git import toplevel
from fleet_agent.repo.git_log import branch_of
from fleet_agent.runs.messages import counted
from fleet_agent.runs.observer import Lines, Observer
from fleet_agent.runs.records import Result, failure, interruption
from fleet_agent.runs.store import Run, find_run

TaskLike = PathLike | Task | Mapping[str, Any]


class Agent:
    """Keeps a model loaded between calls and, in a `with` block, a sandbox ready. It makes one call at a time.

    `progress` is given each line that the command would show. `settings` are task keys, for every call.
    """

    def __init__(
        self,
        progress: Callable[[str], object] | Observer | None = None,
        *,
        machine: Machine | None = None,
        **settings: Any,
    ) -> None:
        observer = progress if isinstance(progress, Observer) else Lines(progress) if progress else None
        self.solver, self._settings = Solver(observer, machine=machine), settings

    def __enter__(self) -> Self:
        self.solver.machine.keeps_a_spare = True
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the sandbox and unload the model."""
        self.solver.close()

    def cancel(self) -> None:
        """From another thread, end the call that is in progress. It returns with the status `interrupted`."""
        self.solver.cancel()

    def solve(
        self,
        task: TaskLike,
        *,
        out: PathLike | None = None,
        apply: bool = False,
        branch: str | None = None,
        **settings: Any,
    ) -> Result:
        """Search for a patch for a task file, or a dict of task keys. `settings` override the task's keys."""
        delivery = _delivery(out, apply, branch)
        return self._as_result(lambda: self.solver.solve(intake.task_context(task, self._merged(settings)), delivery))

    def fix(
        self,
        repo: PathLike = ".",
        pytest_args: Sequence[str] = (),
        *,
        out: PathLike | None = None,
        apply: bool = False,
        branch: str | None = None,
        is_hint: bool = False,
        is_watching: bool = False,
        **settings: Any,
    ) -> Result:
        """Search for a patch for the failing tests. If none fails, `prompt` is a report to fix, unless `is_hint`.

        With `is_watching`, `apply` holds back a patch that reverts uncommitted work, or predates the latest edit.
        """
        delivery, given = replace(_delivery(out, apply, branch), is_watching=is_watching), self._merged(settings)
        read = intake.repo_context if is_hint else intake.fix_context
        return self._as_result(lambda: self.solver.solve(read(repo, pytest_args, given), delivery))

    def diagnose(self, repo: PathLike = ".", pytest_args: Sequence[str] = (), **settings: Any) -> Result:
        """Say why a repository's tests fail, with no model and no stored run."""
        given = self._merged(settings)
        return self._as_result(lambda: self.solver.diagnose(intake.repo_context(repo, pytest_args, given)))

    def verify(
        self,
        repo: PathLike = ".",
        pytest_args: Sequence[str] = (),
        *,
        patch: PathLike | bytes | None = None,
        out: PathLike | None = None,
        **settings: Any,
    ) -> Result:
        """Check a patch: a file, its bytes, or by default the uncommitted change."""
        delivery, given = _delivery(out), self._merged(settings)
        return self._as_result(
            lambda: self.solver.solve(intake.patch_context(repo, pytest_args, given, patch), delivery)
        )

    def resume(
        self,
        run: PathLike,
        *,
        reject: str | None = None,
        also: str | None = None,
        apply: bool | None = None,
        branch: str | None = None,
        **settings: Any,
    ) -> Result:
        """Continue a run. Its budget and its server's settings may change. `reject` rules out its last patch.

        `also` is a further request on that patch, and starts a new run. `apply` and `branch` default to the run's own.
        """

        def work() -> Result:
            stored = find_run(str(run), _out_folder(None))
            may_change = (*intake.OF_THE_SERVER, *settings)
            changes = {key: value for key, value in self._merged(settings).items() if key in may_change}
            delivery = _stored_delivery(stored, apply, branch)
            if also is not None:
                if reject is not None:
                    raise InputError("Use either --also, to build on the last patch, or --reject, to rule it out.")
                return self.solver.solve(intake.follow_up_context(stored, changes, also), delivery)
            context = intake.run_context(stored, changes, needs_more=reject is not None)
            self.solver.observer.say(f"resuming {stored.folder} after {counted(len(stored.attempts), 'attempt')}")
            return self.solver.solve(context, delivery, stored, reject)

        return self._as_result(work)

    def _merged(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return self._settings | {key: value for key, value in settings.items() if value is not None}

    def _as_result(self, work: Callable[[], Result]) -> Result:
        try:
            with self.solver.call():
                return work()
        except (FleetError, OSError, KeyboardInterrupt) as error:
            if self.solver.meter.is_cancelled:
                return error.result if isinstance(error, Interrupted) else interruption()
            if isinstance(error, KeyboardInterrupt):
                raise
            return failure(error)


def solve(task: TaskLike, **options: Any) -> Result:
    """`Agent.solve`, for one call."""
    return Agent().solve(task, **options)


def fix(repo: PathLike = ".", pytest_args: Sequence[str] = (), **options: Any) -> Result:
    """`Agent.fix`, for one call."""
    return Agent().fix(repo, pytest_args, **options)


def diagnose(repo: PathLike = ".", pytest_args: Sequence[str] = (), **options: Any) -> Result:
    """`Agent.diagnose`, for one call."""
    return Agent().diagnose(repo, pytest_args, **options)


def verify(repo: PathLike = ".", pytest_args: Sequence[str] = (), **options: Any) -> Result:
    """`Agent.verify`, for one call."""
    return Agent().verify(repo, pytest_args, **options)


def resume(run: PathLike, **options: Any) -> Result:
    """`Agent.resume`, for one call."""
    return Agent().resume(run, **options)


def _stored_delivery(run: Run, apply: bool | None, branch: str | None) -> Delivery:
    """Return the run's own delivery, unless the arguments name another. A branch that it has made is updated."""
    header, repo, replaced = run.header, run.header.task.repo, ""
    if header.branch and branch in (None, header.branch) and repo.is_dir() and toplevel(repo):
        replaced = replaceable_tip(repo, header.branch)
        if branch_of(repo) != header.branch:  # a branch that the user has checked out is not updated by default
            branch = header.branch
    return Delivery(run.folder.parent, header.apply if apply is None else apply, branch, replaced)


def _delivery(out: PathLike | None, apply: bool = False, branch: str | None = None) -> Delivery:
    return Delivery(_out_folder(out), apply, branch)


def _out_folder(out: PathLike | None) -> Path | None:
    out = out or os.environ.get("FLEET_AGENT_OUT")
    return Path(out) if out else None
