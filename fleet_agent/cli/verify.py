"""The `verify` command."""

from pathlib import Path
from typing import Any, BinaryIO

import click

from fleet_agent.api import Agent
from fleet_agent.cli import options
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.searching import finish, run_with_progress

_EXAMPLES = """
fleet-agent verify
fleet-agent verify --base origin/main --server http://localhost:11434
"""


@click.command(cls=options.WithPytestArguments, epilog=_EXAMPLES)
@click.argument("repo", default=".", type=click.Path(path_type=Path))
@click.option(
    "--patch", type=click.File("rb"), metavar="FILE", help="A diff, or - for stdin. Default: your uncommitted change."
)
@click.option("--base", metavar="REV", help="Check all changes since your branch left this commit.")
@click.option("--prompt", metavar="TEXT", help="What the patch is meant to do. Default: its commit messages.")
@click.option("--command", metavar="TEXT", help="The test command. Default: detected.")
@click.option("--holdout", metavar="TESTS", help="Extra tests that must pass. The model never sees them.")
@options.sandbox
@options.sandbox_access
@options.conversation
@click.option("--model", metavar="NAME", help="A model to review the patch. Default: the server's, or none.")
@options.hardware
@click.option("--time-limit", metavar="SECONDS", help="Stop after this long. Default: 3600.")
@options.min_confidence
@options.out
@options.as_json
@options.verbose
def verify(
    repo: Path,
    pytest_args: list[str],
    patch: BinaryIO | None,
    out: Path | None,
    as_json: bool,
    verbose: bool,
    **settings: Any,
) -> None:
    """Check your own change, or anyone's patch. No file is changed."""
    progress, diff = Progress(verbose=verbose), patch.read() if patch else None
    agent = Agent(progress, **settings)
    finish(
        run_with_progress(progress, lambda: agent.verify(repo, pytest_args, patch=diff, out=out), str(repo)), as_json
    )
