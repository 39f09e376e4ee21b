"""The `diagnose` command."""

from pathlib import Path
from typing import Any

import click

from fleet_agent.api import Agent
from fleet_agent.cli import options
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.results import show_diagnosis
from fleet_agent.cli.searching import run_with_progress


@click.command(cls=options.WithPytestArguments)
@click.argument("repo", default=".", type=click.Path(path_type=Path))
@click.option("--command", metavar="TEXT", help="The test or lint command. Default: detected.")
@options.base
@options.sandbox
@options.sandbox_access
@click.option("--time-limit", metavar="SECONDS", help="Stop after this long. Default: 3600.")
@options.as_json
def diagnose(repo: Path, pytest_args: list[str], as_json: bool, **settings: Any) -> None:
    """Explain why the tests fail, without a model. Exits 1 if a test fails."""
    progress = Progress()
    progress.stage("running the tests")
    result = run_with_progress(progress, lambda: Agent(progress).diagnose(repo, pytest_args, **settings), str(repo))
    show_diagnosis(result, as_json)
    raise SystemExit(result.exit_code)
