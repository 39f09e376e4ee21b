"""The `doctor` command."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from fleet_agent.cli import options
from fleet_agent.cli.help import GroupedOptions
from fleet_agent.cli.terminal import note, write, write_raw
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import EnvironmentFault
from fleet_agent.pipeline.machine_checks import examine

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command(cls=GroupedOptions, epilog="fleet-agent doctor --server http://localhost:11434 --model qwen3.5:9b")
@options.model
@options.conversation
@options.sandbox
@options.out
@options.as_json
def doctor(out: Path | None, as_json: bool, **settings: Any) -> None:
    """Check the sandbox and the model, and say how to fix problems."""
    findings = []
    for finding in examine(resolve_settings(Task(), TaskOrigin(), settings), out, note):
        findings.append(finding)
        if not as_json:
            detail = finding.detail.replace("\nRun `fleet-agent doctor` to see what is wrong.", "")
            write(
                f"{finding.state:8} {finding.name:17} " + detail.replace("\n", "\n" + " " * 27), _STYLES[finding.state]
            )
    ready = all(finding.state != "failed" for finding in findings)
    if as_json:
        write_raw(json.dumps({"ready": ready, "checks": list(map(asdict, findings))}), sys.stdout)
    raise SystemExit(0 if ready else EnvironmentFault.exit_code)
