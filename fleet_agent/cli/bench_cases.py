"""`bench` on a list of real or injected bugs."""

import json
import os
import statistics
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from fleet_agent.bench.case_trials import CaseTrial, run_case
from fleet_agent.bench.cases import Case, find_clone
from fleet_agent.bench.journal import Journal
from fleet_agent.cli.terminal import note, write, write_raw
from fleet_agent.config.folders import write_atomically

_DEFAULTS = {"model": "HuggingFaceTB/SmolLM2-360M-Instruct", "time_limit": "180"}


def run_cases(
    cases: Sequence[Case],
    strategies: Sequence[str],
    settings: Mapping[str, Any],
    journal: Journal[CaseTrial],
    clones: Path | None,
    program: Path | None,
    as_json: bool,
) -> None:
    flags = as_flags({"time_limit": _DEFAULTS["time_limit"]} if names_a_server(settings) else _DEFAULTS, settings)
    folder = journal.folder
    for number, case in enumerate(cases, 1):
        # Read again each time, since another process may share the journal.
        for strategy in (name for name in strategies if (case.id, name) not in journal.read()):
            done = run_case(case, find_clone(case, clones), strategy, flags, folder / "runs", program)
            if done.patch:
                write_atomically(folder / f"{case.id}.{strategy}.diff", done.patch.encode(errors="replace"))
            journal.add(done)
            note(f"{number}/{len(cases)}  {case.id}  {strategy}: {done.error or done.verdict}, {done.seconds:.0f} s")
    known = journal.read()
    trials = {name: [known[case.id, name] for case in cases] for name in strategies}
    if as_json:
        found = {name: _totals(group) | {"cases": [t.model_dump() for t in group]} for name, group in trials.items()}
        write_raw(json.dumps({"strategies": found, "patches": str(folder)}), sys.stdout)
        return
    for name, group in trials.items():
        Console().print(_table(name, group))
        write(", ".join(f"{key.replace('_', ' ')}: {value}" for key, value in _totals(group).items()))
    write(f"The patches are in {folder}")


def names_a_server(settings: Mapping[str, Any]) -> bool:
    return bool(settings.get("server") or os.environ.get("FLEET_AGENT_SERVER"))


def as_flags(defaults: Mapping[str, Any], settings: Mapping[str, Any]) -> list[str]:
    """Return the settings as command-line flags for `fix`."""
    given = {**defaults, **{key: value for key, value in settings.items() if value is not None}}
    words = {key: ",".join(value) if isinstance(value, list) else str(value) for key, value in given.items()}
    return [word for key, value in words.items() for word in (f"--{key.replace('_', '-')}", value)]


def _totals(trials: Sequence[CaseTrial]) -> dict[str, Any]:
    verdicts = Counter(done.verdict for done in trials)
    right = [done for done in trials if done.verdict == "right"]
    return {
        "right": verdicts["right"],
        "only_passes": verdicts["only passes"],
        "unsolved": verdicts["unsolved"],
        "high": sum(done.confidence == "high" for done in trials),
        "high_and_right": sum(done.confidence == "high" for done in right),
        "undoes": sum(done.undoes for done in trials),
        "median_seconds_when_right": round(statistics.median(done.seconds for done in right), 1) if right else None,
    }


def _table(strategy: str, trials: Sequence[CaseTrial]) -> Table:
    table = Table(strategy, "verdict", "confidence", "seconds", "suspect rank", "generator")
    for done in trials:
        facts = (done.confidence, f"{done.seconds:.0f}", done.rank, ", ".join(done.generators))
        table.add_row(done.problem, done.verdict, *(str(fact or "") for fact in facts))
    return table
