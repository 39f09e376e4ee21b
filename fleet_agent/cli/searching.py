"""The `solve`, `fix` and `resume` commands."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click

from fleet_agent.api import Agent
from fleet_agent.cli import options, watching
from fleet_agent.cli.help import GroupedOptions
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.results import show
from fleet_agent.cli.terminal import write
from fleet_agent.cluster.executor import Executor
from fleet_agent.errors import FleetError
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.machine import Machine
from fleet_agent.pipeline.solver import Interrupted
from fleet_agent.runs.records import Result, failure, interruption
from fleet_agent.runs.store import find_run

_WORST_FIRST = (130, 3, 2, 1, 4, 0)
_FIX_EXAMPLES = """
fleet-agent fix --server http://localhost:11434 --model qwen3.5:9b
fleet-agent fix --apply -- tests/test_cart.py
fleet-agent fix --prompt "mean([]) crashes. It should give None."
fleet-agent fix --command "ruff check . && mypy ."
"""


@click.command(
    cls=GroupedOptions, epilog="fleet-agent init\nfleet-agent solve task.yaml --server http://localhost:11434"
)
@click.argument("tasks", metavar="TASK.yaml...", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.search
@options.base
@options.reward_model
@options.delivery
@options.verbose
@options.cluster
def solve(
    tasks: Sequence[Path],
    out: Path | None,
    as_json: bool,
    apply: bool,
    branch: str | None,
    verbose: bool,
    **settings: Any,
) -> None:
    """Solve tasks described in YAML or JSON files."""
    if branch and len(tasks) > 1:
        raise click.UsageError("--branch can be used with only one task.")
    executor = options.take_executor(settings)
    _search_each(
        tasks,
        lambda agent, path: agent.solve(path, out=out, apply=apply, branch=branch, **settings),
        executor,
        as_json,
        verbose,
    )


@click.command(cls=options.WithPytestArguments, epilog=_FIX_EXAMPLES)
@options.repository
@options.search
@options.base
@options.delivery
@options.verbose
@click.option("--watch", is_flag=True, help="Run again whenever a file changes.")
@options.cluster
def fix(
    repo: Path,
    pytest_args: list[str],
    out: Path | None,
    as_json: bool,
    apply: bool,
    branch: str | None,
    verbose: bool,
    watch: bool,
    **settings: Any,
) -> None:
    """Find a patch that makes the failing tests pass."""
    executor = options.take_executor(settings)
    if watch and (branch or executor.address):
        raise click.UsageError("--watch cannot be used with --branch or --ray.")
    if watch:
        _watch(repo, pytest_args, settings, out, apply, as_json, verbose)
    _search_each(
        [repo],
        lambda agent, path: agent.fix(path, pytest_args, out=out, apply=apply, branch=branch, **settings),
        executor,
        as_json,
        verbose,
    )


@click.command(cls=GroupedOptions, epilog='fleet-agent resume --reject "It drops the accents."')
@click.argument("run", required=False)
@click.option("--reject", metavar="WHY", help="Reject the last patch, and tell the model why.")
@click.option("--also", metavar="TEXT", help="Ask for a further change on top of the last patch, applied or not.")
@click.option("--no-apply", is_flag=True, help="Do not apply the patch, even if the run started with --apply.")
@options.budget
@click.option("--model", metavar="NAME", help="The name of the model on --server.")
@options.conversation
@options.out
@options.as_json
@options.delivery
@options.verbose
def resume(
    run: str | None,
    reject: str | None,
    also: str | None,
    no_apply: bool,
    out: Path | None,
    as_json: bool,
    apply: bool,
    branch: str | None,
    verbose: bool,
    **settings: Any,
) -> None:
    """Continue a run, or ask for changes to its patch.

    RUN is a folder or an id. Default: the latest run.
    """
    progress = Progress(verbose=verbose)

    def work() -> Result:
        folder = find_run(run, out).folder
        return Agent(progress).resume(
            folder, reject=reject, also=also, apply=False if no_apply else apply or None, branch=branch, **settings
        )

    finish(run_with_progress(progress, work, run or ""), as_json)


def _watch(
    repo: Path,
    pytest_args: list[str],
    settings: dict[str, Any],
    out: Path | None,
    apply: bool,
    as_json: bool,
    verbose: bool,
) -> None:
    """Run `fix` after every change. Bad input ends this only at the start, since a later change may correct it."""
    progress, task = Progress(verbose=verbose), intake.repo_context(repo, pytest_args, settings).task
    agent = Agent(progress, **settings)

    def search() -> Result:
        work = partial(agent.fix, repo, pytest_args, out=out, apply=apply, is_hint=True, is_watching=True)
        result = run_with_progress(progress, work, str(task.repo))
        show(result, as_json)
        return result

    raise SystemExit(watching.watch(task.repo, list(task.sandbox.include), out, progress, search).exit_code)


def _search_each(
    paths: Sequence[Path], work: Callable[[Agent, Path], Result], executor: Executor, as_json: bool, verbose: bool
) -> None:
    displays: list[Progress] = []
    priors_seen: dict[Path, bytes] = {}

    def make_worker(machine: Machine, alone: bool) -> tuple[Agent, Progress]:
        displays.append(progress := Progress(alone, verbose))
        agent = Agent(progress, machine=machine)
        agent.solver.priors_seen = priors_seen
        return agent, progress

    def search(worker: tuple[Agent, Progress], path: Path) -> Result:
        agent, progress = worker
        if len(paths) > 1:
            progress.begin(str(path))
        return run_with_progress(progress, lambda: work(agent, path), str(path))

    codes = []
    try:
        with closing(executor.each(paths, make_worker, search)) as results:
            for result in results:
                if len(paths) > 1 and not as_json:
                    write(f"== {result.task}", "bold")
                show(result, as_json)
                codes.append(result.exit_code)
                if result.status == "interrupted" and len(displays) == 1:  # in parallel, the others still report
                    break
    except FleetError as error:  # a cluster failure. A task's own error is in its result
        for path in paths[len(codes) :]:
            show(failure(error).model_copy(update={"task": str(path)}), as_json)
        codes.append(error.exit_code)
    raise SystemExit(min(codes, key=_WORST_FIRST.index))


def run_with_progress(progress: Progress, work: Callable[[], Result], name: str) -> Result:
    """Do the work under a progress display, and return a result however it ends."""
    try:
        with progress:
            result = work()
        return result.model_copy(update={"task": result.task or name})
    except Interrupted as error:
        return error.result
    except KeyboardInterrupt:
        return interruption().model_copy(update={"task": name})
    except (FleetError, OSError) as error:
        return failure(error).model_copy(update={"task": name})


def finish(result: Result, as_json: bool) -> None:
    show(result, as_json)
    raise SystemExit(result.exit_code)
