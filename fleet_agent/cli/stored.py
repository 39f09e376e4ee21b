"""The `report`, `export` and `runs` commands."""

import json
import sys
import time
from pathlib import Path

import click

from fleet_agent.cli import options
from fleet_agent.cli.terminal import note, write, write_raw
from fleet_agent.config.folders import write_atomically
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.runs.export import KINDS
from fleet_agent.runs.messages import counted
from fleet_agent.runs.report import write_report
from fleet_agent.runs.store import Run, find_run, stored_runs

_NEEDS = {
    "supervised": "a verified patch that a model wrote",
    "preference": "a verified patch that a model wrote, and a failing reply to the same prompt",
    "attributions": "an attempt by a built-in model, or by a server that gives log-probabilities",
}


@click.command()
@click.argument("run", required=False)
@options.out
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. Default: report.html in the run folder.",
)
def report(run: str | None, out: Path | None, output: Path | None) -> None:
    """Write a run as an HTML page. Default: the latest run."""
    write(str(write_report(find_run(run, out), output)))


@click.command()
@click.argument("names", metavar="[RUN]...", nargs=-1)
@click.option(
    "--kind",
    type=click.Choice(list(KINDS)),
    default="supervised",
    help="The kind of training data. Default: supervised.",
)
@click.option("--all", "everything", is_flag=True, help="Export every stored run.")
@options.out
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="The file to write. Default: stdout."
)
def export(names: tuple[str, ...], kind: str, everything: bool, out: Path | None, output: Path | None) -> None:
    """Export runs as training data, in JSON lines. Default: the latest run."""
    chosen = [find_run(name, out) for name in names or ([] if everything else [None])]
    chosen += map(Run, stored_runs(out) if everything else ())
    by_folder = {run.folder: run for run in chosen}
    lines = [json.dumps(row) for run in by_folder.values() for row in KINDS[kind](run)]
    if output:
        try:
            write_atomically(output, "".join(f"{line}\n" for line in lines).encode(), 0o600)
        except OSError as error:
            raise EnvironmentFault(f"Cannot write to {output}: {error.strerror}. Name another file.") from error
    elif lines:
        write_raw("\n".join(lines), sys.stdout)
    note(f"{counted(len(lines), f'{kind} row')} from {counted(len(by_folder), 'run')}")
    if not lines:
        note(f"A row needs {_NEEDS[kind]}.")


@click.group(invoke_without_command=True)
@options.out
@options.as_json
@click.pass_context
def runs(context: click.Context, out: Path | None, as_json: bool) -> None:
    """List stored runs, oldest first."""
    if context.invoked_subcommand:
        return
    folders = stored_runs(out)
    if not folders:
        note("There are no stored runs yet.")
    for folder in folders:
        try:
            run = Run(folder)
            status: str = result.status if (result := run.result) else "unfinished"
            attempts, task = len(run.attempts), run.header.origin
        except InputError as error:
            status, attempts, task = "unreadable", 0, str(error)
        if as_json:
            row = {"id": folder.name, "run_dir": str(folder), "status": status, "attempts": attempts, "task": task}
            write_raw(json.dumps(row), sys.stdout)
        else:
            write(f"{folder.name}  {status:14} {attempts:4} attempts  {task}")


@runs.command()
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep the latest N runs.")
@click.option("--older-than", type=click.FloatRange(0), metavar="DAYS", help="Delete only runs older than this.")
@options.out
@click.pass_context
def prune(context: click.Context, keep: int | None, older_than: float | None, out: Path | None) -> None:
    """Delete old runs and their patches. A run that is still running is kept."""
    if keep is None and older_than is None:
        raise click.UsageError("Say what to keep, with --keep or --older-than.")
    folders = stored_runs(out or (context.parent and context.parent.params["out"]) or None)
    for folder in folders[: max(0, len(folders) - (keep or 0))]:
        if time.time() - folder.stat().st_mtime >= (older_than or 0) * 86400:
            try:
                Run(folder).remove()
                write(f"deleted {folder.name}")
            except InputError as error:
                write(f"kept {folder.name}: {error}")
