"""The `mcp` command."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from fleet_agent.cli import options
from fleet_agent.cli.help import GroupedOptions
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import EnvironmentFault


@click.command(cls=GroupedOptions, epilog="fleet-agent mcp --server http://localhost:11434")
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
        install = shlex.join([sys.executable, "-m", "pip", "install", "mcp>=2.4,<3"])  # the extra would add torch too
        raise EnvironmentFault(f"This command needs the `mcp` package. Install it with: {install}")
    from fleet_agent.mcp_server import serve

    resolve_settings(Task(), TaskOrigin(), settings)  # so that a bad flag is an error now, and not in each call
    serve(repo.resolve(), out and out.absolute(), settings)
