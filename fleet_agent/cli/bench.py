"""The `bench` command: its flags, and which of the three kinds of benchmark they ask for."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

import click

from fleet_agent.bench import plots
from fleet_agent.bench.case_trials import CaseTrial
from fleet_agent.bench.cases import read_cases
from fleet_agent.bench.journal import Journal, environment_settings
from fleet_agent.bench.problems import Mode, read_problems
from fleet_agent.bench.trials import CONVERSATION_STRATEGIES, STRATEGY_NAMES, Rules, check_strategy
from fleet_agent.cli import options
from fleet_agent.cli.bench_cases import names_a_server, run_cases
from fleet_agent.cli.bench_data import run_data_set, show_summary
from fleet_agent.cli.bench_history import run_history
from fleet_agent.config.folders import runs_folder
from fleet_agent.config.task import StrategyName

_ATTEMPTS, _ATTEMPTS_WITH_TOKENS, _HISTORY_FIXES = 16, 128, 10
_EXAMPLES = """
fleet-agent bench --history . --server http://localhost:11434
fleet-agent bench benchmarks/real-bugs.json --server http://localhost:11434
fleet-agent bench humaneval.jsonl --strategy fleet sampling --limit 10
"""


class _SeveralStrategies(options.WithPytestArguments):
    """A command in which `--strategy a b` means `--strategy a --strategy b`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for word in args:
            follows_a_strategy = expanded[-2:-1] == ["--strategy"] and not word.startswith("-")
            if follows_a_strategy and (word in STRATEGY_NAMES or not Path(word).exists()):
                expanded.append("--strategy")
            expanded.append(word)
        return super().parse_args(ctx, expanded)


def _part(ctx: click.Context, parameter: click.Parameter, text: str) -> slice:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("should be I/N, with I from 1 to N")
    return slice(int(found[1]) - 1, None, int(found[2]))


@click.command(
    short_help="Measure a model on your own history, or run benchmarks.", cls=_SeveralStrategies, epilog=_EXAMPLES
)
@click.argument("data", required=False, type=click.Path(path_type=Path))
@click.option(
    "--history",
    metavar="REPO",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Score the model on this repository's own recent fixes.",
)
@click.option(
    "--mode",
    type=click.Choice(["write", "repair"]),
    default="write",
    help="Write each function, or repair its buggy version. Default: write.",
)
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    metavar="NAME...",
    help=f"The strategies to compare: {', '.join(STRATEGY_NAMES)} or sampling:TEMPERATURE.",
)
@click.option(
    "--attempts",
    type=click.IntRange(1, 10**6),
    metavar="N",
    envvar="FLEET_AGENT_ATTEMPTS",
    help="Maximum number of patches to test per problem. Default: 16 for a data set, otherwise 400.",
)
@click.option("--generators", metavar="NAMES", help="Sources of patches. Default: model for a data set, otherwise all.")
@click.option(
    "--clones",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of clones, as OWNER/NAME. Default: clone from GitHub.",
)
@click.option(
    "--program",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run this other release of fleet-agent on the list of bugs.",
)
@click.option("--time-limit", metavar="SECONDS", help="The time limit for each problem.")
@click.option(
    "--tokens", type=click.IntRange(16), metavar="N", help="Compare conversations, with N reply tokens per problem."
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Run only the first N problems.")
@click.option(
    "--part", default="1/1", metavar="I/N", callback=_part, help="Split the problems into N parts, and run part I."
)
@click.option(
    "--reward",
    type=click.Choice(["tests", "orm"]),
    default="tests",
    help="What scores an attempt. orm hides the tests and uses a reward model. Default: tests.",
)
@options.reward_model
@click.option(
    "--share-work", is_flag=True, help="Let strategies reuse each other's tokens. Their times are then not comparable."
)
@click.option("--keep-going", is_flag=True, help="Use all attempts even after a pass, to compare speed.")
@click.option("--plot", type=click.Path(path_type=Path), help="Plot the results to this .png, .svg or .pdf file.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="Keep results here, and skip those already there."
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
    """Measure how many bugs a model or a search strategy fixes.

    DATA is a list of bugs in real repositories, a data set such as HumanEval, or a folder of task files.
    If a benchmark is interrupted, run the same command again to continue.
    """
    if bool(data) == bool(history):
        raise click.UsageError("Give either DATA or --history REPO.")
    if data and pytest_args:
        raise click.UsageError("Arguments after -- can be used only with --history.")
    names = list(dict.fromkeys(name for given in strategies for name in given.split(",")))
    for name in names:
        check_strategy(name)
    executor, rules = options.take_executor(settings), Rules(reward == "orm", keep_going, share_work, tokens, out)
    # The settings are part of a journal's name, and the earliest journals did not have these.
    for key in ("server", "context_tokens", "parallel", "temperature", "thinking_tokens"):
        if settings[key] is None:
            del settings[key]
    folder = out or runs_folder().with_name("benches")
    cases = read_cases(data) if data else None

    if data and not cases:
        names = names or ["fleet", "sampling"]
        _check_data_set_flags(names, rules, names_a_server(settings), bool(executor.address))
        if plot:
            plots.check_path(plot)
        settings["attempts"] = settings["attempts"] or (_ATTEMPTS_WITH_TOKENS if tokens else _ATTEMPTS)
        summary = run_data_set(read_problems(data, mode), limit, part, names, settings, rules, executor, folder)
        show_summary(summary, settings["attempts"], as_json)
        if plot:
            plots.plot_bench(summary, plot)
        return

    if executor.address or plot or tokens or keep_going or share_work or rules.orm:
        raise click.UsageError("--ray, --plot, --tokens, --keep-going, --share-work and --reward orm need a data set.")
    if unsupported := set(names) - set(get_args(StrategyName) if cases else ["fleet"]):
        raise click.UsageError(f"--strategy {min(unsupported)} needs a data set.")
    if history:
        run_history(history, pytest_args, limit or _HISTORY_FIXES, settings, folder, as_json)
    elif cases:
        conditions = (version("fleet-agent"), cases, sorted(settings.items()), environment_settings(), program)
        journal = Journal(folder, conditions, CaseTrial)
        run_cases(cases[:limit][part], names or ["fleet"], settings, journal, clones, program, as_json)
        if not out:
            journal.path.unlink(missing_ok=True)


def _check_data_set_flags(strategies: list[str], rules: Rules, has_server: bool, has_ray: bool) -> None:
    if has_server and not rules.tokens:
        raise click.UsageError("With a data set, a server (--server or FLEET_AGENT_SERVER) needs --tokens N.")
    if "fleet-seeds" in strategies and not rules.tokens:
        raise click.UsageError("--strategy fleet-seeds needs --tokens N.")
    if rules.tokens and not set(strategies) <= set(CONVERSATION_STRATEGIES):
        raise click.UsageError(f"--tokens works only with these strategies: {', '.join(CONVERSATION_STRATEGIES)}.")
    if rules.tokens and (rules.keep_going or rules.orm):
        raise click.UsageError("--tokens cannot be used with --keep-going or --reward orm.")
    if has_ray and "reference" in strategies:
        raise click.UsageError("--strategy reference cannot be used with --ray.")
    if rules.keep_going and rules.orm:
        raise click.UsageError("--keep-going needs the tests, so it cannot be used with --reward orm.")
