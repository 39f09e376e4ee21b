"""bench."""

import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import click
from rich.console import Console
from rich.table import Table

from fleet_agent.bench import drawing
from fleet_agent.bench.case_trials import CaseTrial
from fleet_agent.bench.cases import read_cases
from fleet_agent.bench.journal import Journal
from fleet_agent.bench.problems import Mode, read_problems
from fleet_agent.bench.summary import COUNTS, Summary, landmarks, summarise
from fleet_agent.bench.trials import CONVERSING, NAMES, BenchSolver, Rules, Trial, check_strategy
from fleet_agent.cli import options
from fleet_agent.cli.bench_cases import run_cases
from fleet_agent.cli.bench_history import run_history
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.terminal import write_raw
from fleet_agent.config.folders import runs_folder
from fleet_agent.config.settings import from_environment
from fleet_agent.config.task import StrategyName
from fleet_agent.pipeline.machine import Machine

_ATTEMPTS, _ATTEMPTS_WITH_TOKENS, _FIXES = 16, 128, 10


class _SeveralStrategies(options.WithPytestArguments):
    """`--strategy a b` means `--strategy a --strategy b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            follows = spread[-2:-1] == ["--strategy"] and not word.startswith("-") and not Path(word).exists()
            spread += ["--strategy", word] if follows or (spread[-2:-1] == ["--strategy"] and word in NAMES) else [word]
        return super().parse_args(ctx, spread)


def _part(ctx: click.Context, parameter: click.Parameter, text: str) -> slice:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("should be I/N, with I from 1 to N")
    return slice(int(found[1]) - 1, None, int(found[2]))


@click.command(short_help="Measure a model on your own history, or run benchmarks.", cls=_SeveralStrategies)
@click.argument("data", required=False, type=click.Path(path_type=Path))
@click.option(
    "--history",
    metavar="REPO",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Score the model on this repository's own recent fixes.",
)
@click.option("--mode", type=click.Choice(["write", "repair"]), default="write", show_default=True)
@click.option("--strategy", "strategies", multiple=True, metavar="NAME...", help=f"{', '.join(NAMES)} or sampling:T.")
@click.option(
    "--attempts",
    type=click.IntRange(1, 10**6),
    envvar="FLEET_AGENT_ATTEMPTS",
    help="Default: 16, and for real and injected bugs that of `fix`.",
)
@click.option("--generators", metavar="NAMES", help="Default: model, or all for real and injected bugs.")
@click.option(
    "--clones", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Local clones, as OWNER/NAME."
)
@click.option(
    "--program",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Another release's fleet-agent, to run on real or injected bugs.",
)
@click.option("--time-limit", metavar="SECONDS", help="For each problem.")
@click.option("--tokens", type=click.IntRange(16), help="Compare conversations, with this many tokens of replies each.")
@click.option("--limit", type=click.IntRange(1), help="Take only the first N problems.")
@click.option("--part", default="1/1", metavar="I/N", callback=_part, help="Take every Nth problem, from the Ith.")
@click.option(
    "--reward", type=click.Choice(["tests", "orm"]), default="tests", help="orm hides the tests from the search."
)
@click.option("--reward-model", metavar="NAME")
@click.option(
    "--share-work", is_flag=True, help="Let strategies reuse each other's tokens. Seconds then do not compare."
)
@click.option("--keep-going", is_flag=True, help="Spend every attempt even after a pass, to compare rates.")
@click.option("--plot", type=click.Path(path_type=Path), help="Draw the curves to this .png or .svg.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Keep the trials here, and reuse those kept."
)
@options.model
@options.conversation
@options.sandbox
@options.priors
@options.cluster
@options.as_json
def bench(
    data: Path | None,
    history: Path | None,
    pytest_args: list[str],
    mode: Mode,
    strategies: tuple[str, ...],
    tokens: int | None,
    limit: int | None,
    part: slice,
    reward: str,
    share_work: bool,
    keep_going: bool,
    plot: Path | None,
    out: Path | None,
    clones: Path | None,
    program: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Run `fix` on your own history, on real or injected bugs, or compare strategies on a data set or on task files.

    Run the same command again to go on after a kill.
    """
    names = list(dict.fromkeys(name for given in strategies for name in given.split(",")))
    for name in names:
        check_strategy(name)
    executor = options.take_executor(settings)
    # This keeps the names of journals from before these flags.
    for key in ("server", "context_tokens", "parallel", "temperature", "thinking_tokens"):
        if settings[key] is None:
            del settings[key]
    folder = out or runs_folder().with_name("benches")
    if history and not data:
        run_history(history, pytest_args, limit or _FIXES, settings, folder, as_json)
        return
    if not data or history or pytest_args:
        raise click.UsageError("Give a data set, or else --history REPO, which alone takes arguments for pytest.")
    if cases := read_cases(data):
        needs_data_set = executor.address or plot or keep_going or share_work or reward == "orm"
        if needs_data_set or not set(names) <= set(get_args(StrategyName)):
            raise click.UsageError(
                "Real and injected bugs run through `fix`, and take only its own strategies and flags."
            )
        terms = (version("fleet-agent"), cases, sorted(settings.items()), _from_variables(), program)
        kept = Journal(folder, terms, CaseTrial)
        run_cases(cases[:limit][part], names or ["fleet"], settings, kept, clones, program, as_json)
        if not out:
            kept.path.unlink(missing_ok=True)
        return
    names = names or ["fleet", "sampling"]
    settings["attempts"] = settings["attempts"] or (_ATTEMPTS_WITH_TOKENS if tokens else _ATTEMPTS)
    if (settings.get("server") and not tokens) or (tokens and not set(names) <= set(CONVERSING)):
        raise click.UsageError("A server needs --tokens, and that takes only fleet-seeds and the strategies of `fix`.")
    if "fleet-seeds" in names and not tokens:
        raise click.UsageError("fleet-seeds is a strategy for conversations: it needs --tokens.")
    if tokens and (keep_going or reward == "orm"):
        raise click.UsageError("--tokens goes with neither --keep-going nor --reward orm.")
    if settings["generators"] is None:  # which keeps the name of a journal from before there was such a flag
        del settings["generators"]
    if executor.address and "reference" in names:
        raise click.UsageError("`reference` runs in one process: it cannot go with --ray.")
    if keep_going and reward == "orm":
        raise click.UsageError("--keep-going needs the tests: it cannot go with --reward orm.")
    if plot:
        drawing.check_drawable(plot)
    everything = read_problems(data, mode)
    problems = {
        f"{n} {p.parent.name + '/' + p.name if isinstance(p, Path) else p.name}": p for n, p in enumerate(everything, 1)
    }
    chosen = list(problems)[:limit][part]
    conditions = (
        version("fleet-agent"),
        everything,
        reward + "+" * keep_going + str(tokens or ""),
        sorted(settings.items()),
        _from_variables(),
    )
    journal = Journal(folder, conditions if out else (conditions, names, chosen), Trial)
    done = journal.read()
    priors_seen: dict[Path, bytes] = {}

    def make_worker(machine: Machine, alone: bool) -> BenchSolver:
        observer = progress if alone else Progress(alone)
        rules = Rules(reward == "orm", keep_going, share_work, tokens, out or journal.path.with_suffix(""))
        solver = BenchSolver(observer, settings, rules, machine)
        solver.priors_seen = priors_seen
        return solver

    def run_trials(solver: BenchSolver, problem: str) -> None:
        for name in (name for name in names if (problem, name) not in done):
            trial = done[problem, name] = solver.trial(problem, problems[problem], name)
            journal.add(trial)
            outcome = f"unsolved after {trial.attempts}" if trial.solved_at is None else f"solved at {trial.solved_at}"
            place = f"{chosen.index(problem) + 1}/{len(chosen)}"
            progress.say(f"{place}  {problem.partition(' ')[2]}  {name}: {outcome}, {trial.seconds:.1f} s")

    with Progress(alone=executor.address is None) as progress:
        list(
            executor.each([p for p in chosen if any((p, name) not in done for name in names)], make_worker, run_trials)
        )
    summary = summarise(
        [done[problem, name] for problem in chosen for name in names], names, settings["attempts"], tokens
    )
    if as_json:
        write_raw(summary.model_dump_json(exclude_none=True), sys.stdout)
    else:
        Console().print(_table(summary, settings["attempts"]))
    if plot:
        drawing.draw_bench(summary, plot)
    if not out:
        journal.path.unlink(missing_ok=True)
        shutil.rmtree(journal.path.with_suffix(""), ignore_errors=True)


def _from_variables() -> list[Any]:
    """Return the settings that variables give, for naming a journal."""
    return [layer.model_dump(exclude_unset=True) for layer in from_environment()]


def _table(summary: Summary, budget: int) -> Table:
    rows: dict[str, dict[str, str]] = {}
    for name, s in summary.strategies.items():
        cells = {"problems": str(s.problems)}
        for n in map(str, landmarks(budget)):
            cells[f"solved by attempt {n}"] = "{} ({:.0%}-{:.0%})".format(s.solved_at[n], *s.solved_at_interval[n])
        gap = s.behind_first.get(str(budget))
        cells["behind the first"] = "{} ({} to {})".format(gap.problems, *gap.interval) if gap else ""
        for n, solved in (s.solved_by_tokens or {}).items():
            gap = (s.behind_first_by_tokens or {}).get(n)
            cells[f"solved in {n} tokens"] = f"{solved}" + (
                ", {} behind ({} to {})".format(gap.problems, *gap.interval) if gap else ""
            )
        cells |= {f"solved in {n} s": str(s.solved_by_seconds[n]) for n in ("10", "60")}
        cells |= {key.replace("_", " "): f"{value:g}" for key, value in s.picks or ()}
        for key in ("attempts", "seconds", "attempts_per_second", *COUNTS):
            cells[key.replace("_", " ")] = f"{getattr(s, key):,}"
        cells["peak memory"] = f"{s.peak_memory / 1e9:.2f} GB"
        cells |= {f"time: {where}": f"{spent:.1f} s" for where, spent in s.time.items()}
        for label, cell in cells.items():
            rows.setdefault(label, {})[name] = cell
    table = Table("", *summary.strategies)
    for label, row in rows.items():
        table.add_row(label, *(row.get(name, "") for name in summary.strategies))
    return table
