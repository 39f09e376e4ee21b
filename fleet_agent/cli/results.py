"""A result on stdout: for people, or as JSON."""

import shlex
import sys
from collections.abc import Sequence

from fleet_agent.cli.terminal import complain, write, write_raw
from fleet_agent.runs.messages import headline
from fleet_agent.runs.records import Result
from fleet_agent.runs.store import dump

_LISTED = 10
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show(result: Result, as_json: bool) -> None:
    if result.error:
        complain(result.error)
    if as_json:
        # The escape keeps a CI runner from reading a command in the line, and a JSON reader undoes it.
        write_raw(dump(result).decode().rstrip().replace("##", "#\\u0023"), sys.stdout)
    elif result.status != "error" or result.attempts:
        _for_people(result)


def _for_people(result: Result) -> None:
    if result.patch:
        for line in result.patch.read_bytes().decode(errors="replace").rstrip("\n").split("\n"):
            write(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], ""))
        write("")
    write(headline(result), "bold green" if result.exit_code == 0 else "bold yellow")
    _list("Fixed", result.fixed)
    _list("Still failing", result.failing)
    _list("Flaky, and set aside", result.flaky)
    for rank, candidate in enumerate(result.candidates, 1):
        _list(f"Candidate {rank}, {candidate.patch}", candidate.evidence)
    for warning in result.warnings:
        write(f"Warning: {warning}", "yellow")
    if result.branch:
        write(f"Committed to the branch {result.branch}.")
    if result.pull_request:
        write(f"Proposed in {result.pull_request}")
    if result.applied:
        write(f"Applied to {result.root}.")
    elif result.patch and (result.verified or result.status == "unverified"):
        write(f"To apply it: {shlex.join(['git', '-C', str(result.root), 'apply', str(result.patch)])}")
    elif result.patch:
        write(f"The failing patch: {result.patch}")
    if result.status in ("unsolved", "interrupted", "error") and result.attempts:
        more = f" --attempts {2 * result.attempts}" if result.status == "unsolved" else ""
        write(f"To go on: fleet-agent resume {shlex.quote(str(result.run_dir))}{more}")


def _list(title: str, names: Sequence[str]) -> None:
    if names:
        more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
        write(f"{title}:" + "".join(f"\n  {name or 'conftest.py'}" for name in (*names[:_LISTED], *more)))
