"""The `calibrate` command."""

import json
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from fleet_agent.bench import plots
from fleet_agent.cli import options
from fleet_agent.cli.progress import Progress
from fleet_agent.cli.terminal import write, write_raw
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import InputError
from fleet_agent.languages.python.spans import spans_of
from fleet_agent.models.local.installed import check_installed
from fleet_agent.pipeline import intake
from fleet_agent.pipeline.context import RepairContext


@click.command()
@click.argument("tasks", metavar="[TASK.yaml]...", nargs=-1, type=click.Path(path_type=Path))
@options.model
@click.option("--plot", type=click.Path(path_type=Path), help="Plot the diagnostics to this .png, .svg or .pdf file.")
@options.as_json
def calibrate(tasks: Sequence[Path], plot: Path | None, as_json: bool, **settings: Any) -> None:
    """Compute a built-in model's search settings. A run does this by itself on first use.

    With task files, their code is the sample.
    """
    if plot:
        plots.check_path(plot)
    contexts = [intake.task_context(path, settings) for path in tasks]
    task = contexts[0].task if contexts else resolve_settings(Task(), TaskOrigin(), settings)
    texts = [text for context in contexts for text in _functions(context)]
    if tasks and not texts:
        raise InputError(
            "These tasks contain no Python function to calibrate on. Leave them out to use the built-in sample."
        )

    check_installed()
    from fleet_agent.models.local import loading, profiles

    sample = profiles.Sample(texts)
    with Progress() as progress:
        model = loading.load(task.model, task.device, task.precision, progress.say, sample=sample)
    found, path = model.calibration, profiles.path_of(model.identity)
    if as_json:
        write_raw(json.dumps({**model.identity.model_dump(), **asdict(found), "file": str(path)}), sys.stdout)
    else:
        write(f"layer                   {found.layer}")
        write("thresholds              entropy {:.3f}, varentropy {:.3f}".format(*found.thresholds))
        write(f"resampling temperature  {found.temperature}")
        write(f"similarity threshold    {found.similarity}")
        write(f"Stored in {path}")
    if plot:
        plots.plot_calibration(found, sample.diagnostics, plot)


def _functions(context: RepairContext) -> list[str]:
    workspace = context.workspace
    paths = [path for path, _ in context.scope.entries] or filter(workspace.is_editable, context.modules.values())
    spans = [span for path in dict.fromkeys(paths) for span in spans_of(workspace.baseline.source(path))]
    return [textwrap.dedent(span.head + span.old) for span in spans if span.kind == "function" and not span.blank]
