"""bench --history."""

import json
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from fleet_agent.bench.case_trials import CaseTrial, trial
from fleet_agent.bench.history import recent_fixes
from fleet_agent.bench.journal import Journal
from fleet_agent.cli.bench_cases import flags_of
from fleet_agent.cli.terminal import printable, write, write_raw
from fleet_agent.config.folders import write_atomically
from fleet_agent.config.settings import resolve_settings
from fleet_agent.config.task import Task
from fleet_agent.config.task_file import TaskOrigin
from fleet_agent.errors import EnvironmentFault

_DEFAULTS = {"time_limit": "600"}
_SETTLED = {"generators", "context_tokens", "device", "precision", "attempts"}


def run_history(
    repo: Path, pytest_args: list[str], most: int, settings: Mapping[str, Any], out: Path, as_json: bool
) -> None:
    """Trials of one repository share a journal, so that the table has every model that has been tried on it."""

    def say(text: str) -> None:
        write(text, "dim", sys.stderr)

    journal = Journal(out, (str(repo), pytest_args), CaseTrial)
    # Settled here, since an older commit's pyproject.toml may say something else.
    task = resolve_settings(Task(tests=[]), TaskOrigin(), {**settings, "repo": repo})
    settings = {**settings, **task.model_dump(include=_SETTLED, exclude_defaults=True)}
    flags = flags_of(_DEFAULTS, settings | task.model_dump(include={"model", "generators"}))
    folder, name = journal.path.with_suffix(""), _name(task, settings, say)
    cases = []
    for case in recent_fixes(repo, pytest_args, most, folder / "fixes.json", say):
        cases.append(case.id)
        if (case.id, name) not in journal.read():
            say(f"{len(cases)}/{most}  {case.id}: running fix with {name}")
            done = trial(case, repo, "fleet", flags, folder / "runs", None)
            if done.error and "model" in done.error.partition("\n")[0]:  # which says nothing of what the model can do
                raise EnvironmentFault(f"{case.id}: {done.error}\nRun the same command again to continue.")
            if task.server and done.model and done.verdict == "unsolved" and not (done.tokens or done.error):
                raise EnvironmentFault(
                    f"{case.id}: {task.server} sent nothing in time. Check it, or raise --time-limit."
                )
            journal.add(done.model_copy(update={"strategy": name}))
            if done.patch:
                write_atomically(folder / f"{case.id}.{len(journal.read())}.diff", done.patch.encode(errors="replace"))
            outcome = f"{done.error or _verdict(done)}, {done.seconds:.0f} s. {done.difference or ''}"
            say(f"{len(cases)}/{most}  {case.id}: {outcome}")
    by_model: dict[str, list[CaseTrial]] = {}
    for (problem, model), done in journal.read().items():
        by_model.setdefault(model, []).extend([done] * (problem in cases))
    rows = {model: _totals(trials) for model, trials in by_model.items() if trials}
    if as_json:
        write_raw(json.dumps({"models": rows, "patches": str(folder)}), sys.stdout)
        return
    table = Table(
        Column("model", overflow="fold", min_width=20), *(key.replace("_", " ") for key in rows[name]), box=None
    )
    for model, row in rows.items():
        table.add_row(printable(model), *(f"{value:,}" for value in row.values()))
    Console(markup=False).print(table)
    write(f"The patches, to read, are in {folder}")


def _name(task: Task, settings: Mapping[str, Any], say: Callable[[str], None]) -> str:
    """Return the model's name, with each other setting that was given."""
    model = task.model if task.converses else "no model"
    if task.server and model != "no model":
        from fleet_agent.models.servers.connect import connect
        from fleet_agent.models.servers.server import ServerOptions

        model = connect(task.server, ServerOptions.of(task), say).name
    return " ".join([model, *flags_of({}, {**settings, "model": None, "server": None})])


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
