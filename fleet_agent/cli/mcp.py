"""The `mcp` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from fleet_agent.cli import options
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import EnvironmentFault


@click.command()
@click.argument("repo", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.model
@options.conversation
@options.sandbox
@options.sandbox_access
@options.generators
@options.out
def mcp(repo: Path, out: Path | None, **settings: Any) -> None:
    """Start an MCP server with the tools diagnose, fix and verify."""
    if not find_spec("mcp"):
        raise EnvironmentFault("`mcp` needs the mcp extra: pip install '.[mcp]' in the clone.")
    from fleet_agent.mcp_server import serve

    resolve_settings(Task(), TaskOrigin(), settings)  # so that a bad flag is an error now, and not in each call
    serve(repo.resolve(), out and out.absolute(), settings)
