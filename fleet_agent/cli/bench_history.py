"""`bench --history`: scoring a model on a repository's own fixes."""

import json
import re
import statistics
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from fleet_agent.bench.case_trials import CaseTrial, run_case
from fleet_agent.bench.history import recent_fixes
from fleet_agent.bench.journal import Journal
from fleet_agent.cli.bench_cases import as_flags
from fleet_agent.cli.terminal import note, printable, write, write_raw
from fleet_agent.config.folders import write_atomically
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import EnvironmentFault

_DEFAULTS = {"time_limit": "600"}
_PINNED = {"generators", "context_tokens", "device", "precision", "attempts"}


def run_history(
    repo: Path, pytest_args: list[str], limit: int, settings: Mapping[str, Any], out: Path, as_json: bool
) -> None:
    """Run `fix` on recent fixes, and show a row for every model that has been tried on this repository."""
    journal = Journal(out, (str(repo), pytest_args), CaseTrial)
    # Pin today's settings, since an older commit's pyproject.toml may say something else.
    task = resolve_settings(Task(tests=[]), TaskOrigin(), {**settings, "repo": repo})
    settings = {**settings, **task.model_dump(include=_PINNED, exclude_defaults=True)}
    flags = as_flags(_DEFAULTS, settings | task.model_dump(include={"model", "generators"}))
    folder, name = journal.folder, _row_name(task, settings)
    cases = []
    for case in recent_fixes(repo, pytest_args, limit, folder / "fixes.json", note):
        cases.append(case.id)
        if (case.id, name) not in journal.read():
            note(f"{len(cases)}/{limit}  {case.id}: running fix with {name}")
            done = run_case(case, repo, "fleet", flags, folder / "runs", None)
            if done.error and is_about_the_model(done.error):  # that is a fault in the setup, and not a score
                raise EnvironmentFault(f"{case.id}: {done.error}\nRun the same command again to continue.")
            if task.server and done.model and done.verdict == "unsolved" and not (done.tokens or done.error):
                raise EnvironmentFault(
                    f"{case.id}: {task.server} sent nothing in time. Check it, or raise --time-limit."
                )
            journal.add(done.model_copy(update={"strategy": name}))
            if done.patch:
                write_atomically(folder / f"{case.id}.{len(journal.read())}.diff", done.patch.encode(errors="replace"))
            outcome = f"{done.error or _verdict(done)}, {done.seconds:.0f} s. {done.difference or ''}".rstrip()
            note(f"{len(cases)}/{limit}  {case.id}: {outcome}")
    by_model: dict[str, list[CaseTrial]] = {}
    for (problem, model), done in journal.read().items():
        if problem in cases:
            by_model.setdefault(model, []).append(done)
    rows = {model: _totals(trials) for model, trials in by_model.items()}
    if as_json:
        write_raw(json.dumps({"models": rows, "patches": str(folder)}), sys.stdout)
        return
    table = Table(
        Column("model", overflow="fold", min_width=20), *(key.replace("_", "\n") for key in rows[name]), box=None
    )
    for model, row in rows.items():
        table.add_row(printable(model), *(f"{value:,}" for value in row.values()))
    Console(markup=False).print(table)
    write(f"The patches are in {folder}")


def is_about_the_model(error: str) -> bool:
    """Return whether an error's first line has the word "model". Names such as `shop.models` do not count."""
    return bool(re.search(r"(?<![\w./])model(?![\w/]|\.\w)", error.partition("\n")[0]))


def _row_name(task: Task, settings: Mapping[str, Any]) -> str:
    """Return the model's name, with each other setting that was given."""
    model = task.model if task.converses else "no model"
    if task.server and model != "no model":
        from fleet_agent.models.servers.connect import connect
        from fleet_agent.models.servers.server import ServerOptions

        model = connect(task.server, ServerOptions.of(task), note).name
    return " ".join([model, *as_flags({}, {**settings, "model": None, "server": None})])


def _verdict(done: CaseTrial) -> str:
    if done.verdict == "right" and done.difference is None:
        return "not compared"
    return {"only passes": "wrong"}.get(done.verdict, done.verdict)


def _totals(trials: Sequence[CaseTrial]) -> dict[str, int]:
    verdicts = Counter(map(_verdict, trials))
    return {
        "right": verdicts["right"],
        "not_compared": verdicts["not compared"],
        "wrong": verdicts["wrong"],
        "unsolved": verdicts["unsolved"],
        "median_seconds": round(statistics.median(done.seconds for done in trials)),
        "tokens": sum(done.tokens for done in trials),
    }
