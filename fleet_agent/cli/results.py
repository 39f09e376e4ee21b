"""A result on stdout: for people, or as JSON."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.cli.terminal import complain, write, write_raw
from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs.messages import counted, diagnosis, headline, ruled_out
from fleet_agent.runs.records import Result
from fleet_agent.runs.store import dump
from fleet_agent.suite.ledger import SCREENED_FOR_AN_ATTEMPT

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


def show_diagnosis(result: Result, as_json: bool) -> None:
    if as_json or result.status not in ("unsolved", "nothing_to_fix"):
        show(result, as_json)
        return
    if result.diagnosis:
        write(diagnosis(result.diagnosis) + "\n")
        write(
            f"{counted(len(result.failing), 'failing test')}, {counted(len(result.diagnosis), 'cause')}.", "bold yellow"
        )
    else:
        write(headline(result), "bold green")
    _list("Flaky, and set aside", result.flaky)
    for warning in result.warnings:
        write(f"Warning: {warning}", "yellow")


def _for_people(result: Result) -> None:
    """The diagnosis has been shown with the progress."""
    if result.patch and result.searched:
        for line in shown_patch(result.patch).rstrip("\n").split("\n"):
            write(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], ""))
        write("")
    write(headline(result), "bold green" if result.exit_code == 0 and result.confidence != "low" else "bold yellow")
    if result.explanation:
        write(f"The model says: {result.explanation}")
    _list("Fixed", result.fixed)
    _list("Edits left out", [f"{edit.path}: {edit.reason}" for edit in result.left_out])
    _list("New tests", result.new_tests)
    _list("Still failing", result.failing)
    _list("Ruled out", ruled_out(result))
    _list("Flaky, and set aside", result.flaky)
    for rank, candidate in enumerate(result.candidates, 1):
        if rank == 1 and result.verified:
            _list("Evidence", candidate.evidence)
        else:
            _list(f"Candidate {rank}, {candidate.patch}", candidate.evidence)
    _list("Not checked", result.unchecked)
    for warning in result.warnings:
        write(f"Warning: {warning}", "yellow")
    if not result.searched:
        return
    if result.test_patch:
        write(f"To update the tests instead: {_applying(result, result.test_patch)}")
    if result.branch:
        write(f"Committed to the branch {result.branch}.")
    if result.pull_request:
        write(f"Proposed in {result.pull_request}")
    if result.applied:
        write(f"Applied to {result.root}.")
    elif result.patch and result.verified and not result.failing and result.status != "solved":
        write(f"Nothing was applied. If you agree with the patch: {_applying(result, result.patch)}")
        write(f"If not, say why: fleet-agent resume {shlex.quote(str(result.run_dir))} --reject '...'")
    elif result.patch and (result.verified or result.status == "unverified"):
        write(f"To apply it: {_applying(result, result.patch)}")
    elif result.patch:
        write(f"The failing patch: {result.patch}")
    if (
        result.status in ("unsolved", "interrupted", "error")
        and result.run_dir
        and not (result.verified and not result.failing)
    ):
        write(_next_step(result))


def _applying(result: Result, patch: Path) -> str:
    return shlex.join(["git", "-C", str(result.root), "apply", str(patch)])


def _next_step(result: Result) -> str:
    """Return advice on what to do next. If a limit ended the run, that is to raise it."""
    resume = f"To go on: fleet-agent resume {shlex.quote(str(result.run_dir))}"
    if result.status != "unsolved":
        return resume
    if result.limit == "time":
        return f"{resume} --time-limit {max(60, 2 * round(result.seconds))}"
    if result.limit == "attempts":
        spent = max(result.attempts, result.screened // SCREENED_FOR_AN_ATTEMPT)
        return f"{resume} --attempts {2 * spent}"
    if blames_the_test(result.explanation or ""):
        return "If the model is right, change that test, or run again with --update-tests to let it do so."
    model = "a larger model" if result.model else "a model"
    return f"Nothing is left to try. It may help to name the files at fault, to describe the fault, or to use {model}."


def _list(title: str, names: Sequence[str]) -> None:
    if names:
        more = [f"and {len(names) - _LISTED} more"] if len(names) > _LISTED else []
        write(f"{title}:" + "".join(f"\n  {name or 'conftest.py'}" for name in (*names[:_LISTED], *more)))
