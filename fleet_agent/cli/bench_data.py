"""`bench` on a data set or a folder of task files."""

import shutil
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from fleet_agent.bench.journal import Journal, environment_settings
from fleet_agent.bench.problems import Problem
from fleet_agent.bench.summary import COUNTS, Difference, StrategySummary, Summary, shown_attempts, summarise
from fleet_agent.bench.trials import BenchSolver, Rules, Trial
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.terminal import write_raw
from fleet_agent.cluster.executor import Executor
from fleet_agent.pipeline.machine import Machine
from fleet_agent.runs.messages import counted


def run_data_set(
    data: list[Problem],
    limit: int | None,
    part: slice,
    strategies: list[str],
    settings: dict[str, Any],
    rules: Rules,
    executor: Executor,
    folder: Path,
) -> Summary:
    """Run each strategy on each problem. Unless `rules.replies` is set, the journal is deleted at the end."""
    problems = {f"{number} {_title(problem)}": problem for number, problem in enumerate(data, 1)}
    chosen, is_kept = list(problems)[:limit][part], rules.replies is not None
    if settings["generators"] is None:  # it would hide BenchSolver's default
        del settings["generators"]
    scoring = ("orm" if rules.orm else "tests") + ("+" if rules.keep_going else "") + str(rules.tokens or "")
    conditions = (version("fleet-agent"), data, scoring, sorted(settings.items()), environment_settings())
    journal = Journal(folder, conditions if is_kept else (conditions, strategies, chosen), Trial)
    rules = replace(rules, replies=rules.replies or journal.folder)
    done = journal.read()
    priors_seen: dict[Path, bytes] = {}

    def make_worker(machine: Machine, alone: bool) -> BenchSolver:
        solver = BenchSolver(progress if alone else Progress(alone), settings, rules, machine)
        solver.priors_seen = priors_seen
        return solver

    def remaining(problem: str) -> list[str]:
        return [strategy for strategy in strategies if (problem, strategy) not in done]

    def run_trials(solver: BenchSolver, problem: str) -> None:
        for strategy in remaining(problem):
            trial = done[problem, strategy] = solver.trial(problem, problems[problem], strategy)
            journal.add(trial)
            outcome = f"solved at attempt {trial.solved_at}"
            if trial.solved_at is None:
                outcome = f"unsolved after {counted(trial.attempts, 'attempt')}"
            place = f"{chosen.index(problem) + 1}/{len(chosen)}"
            progress.say(f"{place}  {_title(problems[problem])}  {strategy}: {outcome}, {trial.seconds:.1f} s")

    with Progress(alone=executor.address is None) as progress:
        list(executor.each(list(filter(remaining, chosen)), make_worker, run_trials))
    if not is_kept:
        journal.path.unlink(missing_ok=True)
        shutil.rmtree(journal.folder, ignore_errors=True)
    trials = [done[problem, strategy] for problem in chosen for strategy in strategies]
    return summarise(trials, strategies, settings["attempts"], rules.tokens)


def show_summary(summary: Summary, attempts: int, as_json: bool) -> None:
    if as_json:
        write_raw(summary.model_dump_json(exclude_none=True), sys.stdout)
        return
    columns = [_cells(strategy, attempts) for strategy in summary.strategies.values()]
    table = Table(*(Column(name, overflow="fold") for name in ("", *summary.strategies)))
    for label in dict.fromkeys(label for cells in columns for label in cells):
        table.add_row(label, *(cells.get(label, "") for cells in columns))
    Console().print(table)


def _title(problem: Problem) -> str:
    return f"{problem.parent.name}/{problem.name}" if isinstance(problem, Path) else problem.name


def _cells(strategy: StrategySummary, attempts: int) -> dict[str, str]:
    """Return a strategy's column of the table, by the rows' labels."""
    cells = {"problems": str(strategy.problems)}
    for n in map(str, shown_attempts(attempts)):
        low, high = strategy.solved_at_interval[n]
        cells[f"solved by attempt {n}"] = f"{strategy.solved_at[n]} ({low:.0%}-{high:.0%})"
    gap = strategy.behind_first.get(str(attempts))
    cells["fewer solved than the first"] = _with_interval(gap) if gap else ""
    for n, solved in (strategy.solved_by_tokens or {}).items():
        gap = (strategy.behind_first_by_tokens or {}).get(n)
        cells[f"solved in {n} tokens"] = f"{solved}, fewer by {_with_interval(gap)}" if gap else str(solved)
    cells |= {f"solved in {n} s": str(strategy.solved_by_seconds[n]) for n in ("10", "60")}
    cells |= {key.replace("_", " "): f"{value:g}" for key, value in strategy.picks or ()}
    for key in ("attempts", "seconds", "attempts_per_second", *COUNTS):
        cells[key.replace("_", " ")] = f"{getattr(strategy, key):,}"
    cells["peak memory"] = f"{strategy.peak_memory / 1e9:.2f} GB"
    return cells | {f"time: {where}": f"{spent:.1f} s" for where, spent in strategy.time.items()}


def _with_interval(gap: Difference) -> str:
    return f"{gap.problems} ({gap.interval[0]} to {gap.interval[1]})"
