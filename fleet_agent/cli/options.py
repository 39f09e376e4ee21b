"""The flags and the error handling that the commands share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from fleet_agent.cli.help import GroupedOptions
from fleet_agent.cli.terminal import write_error
from fleet_agent.cluster.executor import Executor
from fleet_agent.config.task import Precision, SandboxKind, StrategyName
from fleet_agent.errors import FleetError
from fleet_agent.runs.records import EXIT_CODES

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FleetError as error:
            write_error(str(error))
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(EXIT_CODES["interrupted"])


class WithPytestArguments(GroupedOptions):
    """A command that passes everything after `--` to the test runner, even if no repository comes before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["pytest_args"] = args[cut + 1 :]
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PYTEST_ARGS]"]


def take_executor(settings: dict[str, Any]) -> Executor:
    """Remove the Ray flags from the settings, and return the executor that they describe."""
    return Executor(settings.pop("ray"), settings.pop("workers"), settings.pop("sandbox_workers"))


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


hardware = together(
    click.option("--device", metavar="NAME", help="cpu, cuda, cuda:N or mps. Default: the GPU, if there is one."),
    click.option(
        "--precision", type=click.Choice(get_args(Precision)), help="The weights' number format. Default: auto."
    ),
)
model = together(
    click.option(
        "--model",
        metavar="NAME",
        help="A model on the server, a Hugging Face name, a folder or a GGUF file. Default: auto.",
    ),
    hardware,
)
conversation = together(
    click.option(
        "--server",
        metavar="URL",
        help="Ollama, llama-server, vLLM or any OpenAI-compatible API. Default: a built-in model.",
    ),
    click.option("--context-tokens", metavar="N", help="Maximum length of a conversation. Default: up to 32768."),
    click.option("--parallel", metavar="N", help="Maximum concurrent requests. Default: up to 4."),
    click.option("--thinking-tokens", metavar="N", help="Maximum thinking per reply. 0 turns it off. Default: 2048."),
    click.option("--temperature", metavar="T", help="Sampling temperature. Default: the model's own."),
)
budget = together(
    click.option("--attempts", metavar="N", help="Maximum number of patches to test. Default: 400, or 32 for solve."),
    click.option(
        "--time-limit", metavar="SECONDS", help="Stop after this long, and keep the best patch. Default: 3600."
    ),
)
sandbox = click.option(
    "--sandbox", type=click.Choice(get_args(SandboxKind)), help="Default: docker if it is running, otherwise local."
)


def _text_or_stdin(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text != "-":
        return text
    piped = sys.stdin.buffer.read().decode(errors="replace")
    if not piped.strip():
        raise click.BadParameter("stdin is empty. Did the command before the pipe fail?")
    return piped


def _repeatable(*names: str, metavar: str, help: str) -> Decorator:
    """Return an option that may be given several times, and is None if it is not given."""
    return click.option(*names, multiple=True, metavar=metavar, callback=lambda _, __, v: list(v) or None, help=help)


sandbox_access = together(
    _repeatable(
        "--env",
        metavar="NAME[=VALUE]",
        help="An environment variable for the tests. Its value is never stored or shown.",
    ),
    _repeatable("--include", metavar="GLOB", help="Git-ignored files that the tests need. They are never edited."),
    _repeatable(
        "--port", "ports", metavar="N", help="Let the tests reach this port on localhost. Uses the local sandbox."
    ),
    click.option("--network", metavar="NAME", help="Let the tests reach this Docker network."),
)
base = click.option("--base", metavar="REV", help="The last good commit. Default: detected.")
out = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="FLEET_AGENT_OUT",
    help="Where runs are stored. Default on Linux: ~/.local/state/fleet-agent/runs.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print each result as one line of JSON.")
verbose = click.option("--verbose", is_flag=True, help="Show each request and tool call as it happens.")
delivery = together(
    click.option("--apply", is_flag=True, help="Write the patch into the repository, if it is solved or unverified."),
    click.option("--branch", metavar="NAME", help="Commit the patch to a new branch. Your files do not change."),
)
reward_model = click.option(
    "--reward-model", metavar="NAME", help="The model that ranks patches when there are no tests: a name, self or auto."
)
priors = click.option(
    "--priors", metavar="FILE", help="A file in which the built-in model remembers what worked in earlier runs."
)
generators = click.option(
    "--generators",
    metavar="NAMES",
    help="Sources of patches, with commas between: names, history, templates, conversation, model. Default: all.",
)
min_confidence = click.option(
    "--min-confidence",
    type=click.Choice(["low", "medium", "high"]),
    help="The lowest confidence that counts as solved. Default: medium.",
)
search = together(
    model,
    conversation,
    budget,
    sandbox,
    sandbox_access,
    click.option(
        "--strategy", type=click.Choice(get_args(StrategyName)), help="How later attempts are chosen. Default: fleet."
    ),
    generators,
    min_confidence,
    click.option(
        "--update-tests", is_flag=True, default=None, help="Update out-of-date tests instead of changing the code."
    ),
    priors,
    out,
    as_json,
)
cluster = together(
    click.option("--ray", metavar="local|ADDRESS", help="Run models and sandboxes on Ray. Needs the ray extra."),
    click.option(
        "--workers", type=click.IntRange(1, 4096), metavar="N", help="Model workers. Default: one per GPU or node."
    ),
    click.option(
        "--sandbox-workers",
        type=click.IntRange(1),
        metavar="N",
        help="Sandbox processes. Default: one per node or task.",
    ),
)
repository = together(
    click.argument("repo", default=".", type=click.Path(path_type=Path)),
    click.option("--command", metavar="TEXT", help="The test or lint command. Default: detected."),
    _repeatable(
        "--file", "files", metavar="PATH[::NAME]", help="A file or function that may change. Default: any source file."
    ),
    click.option("--prompt", metavar="TEXT", callback=_text_or_stdin, help="A bug report or a hint. Use - for stdin."),
    click.option(
        "--holdout", metavar="TESTS", help="Tests that the model never sees, and that the patch must also pass."
    ),
)
