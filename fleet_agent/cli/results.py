"""Printing a result to stdout, as text or JSON."""

import shlex
import shutil
import sys
import textwrap
from pathlib import Path

from fleet_agent.agent.tools.stop import blames_the_test
from fleet_agent.cli.terminal import write, write_error, write_raw
from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs.messages import counted, diagnosis
from fleet_agent.runs.records import Result
from fleet_agent.runs.store import dump
from fleet_agent.runs.summary import Section, headline, is_proposed, sections
from fleet_agent.suite.ledger import SCREENED_FOR_AN_ATTEMPT

_MAX_WIDTH = 120
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def show(result: Result, as_json: bool) -> None:
    if result.error:
        write_error(result.error)
    if as_json:
        # The escape keeps a CI runner from reading a command in the line, and a JSON reader undoes it.
        write_raw(dump(result).decode().rstrip().replace("##", "#\\u0023"), sys.stdout)
    elif result.status != "error" or result.attempts:
        _show_text(result)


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
    _write_sections(Section("Flaky, so ignored", result.flaky), Section("Warnings", result.warnings, is_warning=True))


def _show_text(result: Result) -> None:
    """Show the patch first, so that the summary stays on the screen however long the patch is."""
    if result.patch and result.searched:
        for line in shown_patch(result.patch).rstrip("\n").split("\n"):
            write(line.removesuffix("\r"), _DIFF_STYLES.get(line[:1], ""))
        write("")
    write(headline(result), "bold green" if result.exit_code == 0 and result.confidence != "low" else "bold yellow")
    others = [Section(f"Alternative, in {other.patch}", other.evidence) for other in result.candidates[1:]]
    _write_sections(*sections(result), *others)
    if result.searched and (steps := [*_delivery_lines(result), *_how_to_continue(result)]):
        write("\n" + "\n".join(steps))


def _delivery_lines(result: Result) -> list[str]:
    """Return where the patch went, or how to apply it."""
    lines = []
    if result.test_patch:
        lines.append(f"To update the tests instead: {_apply_command(result, result.test_patch)}")
    if result.branch:
        lines.append(f"Committed to the branch {result.branch}.")
    if result.pull_request:
        lines.append(f"Proposed in {result.pull_request}")
    if result.applied:
        lines.append(f"Applied to {result.root}.")
    elif result.patch and result.verified and not result.failing and result.status != "solved":
        lines.append(f"Nothing was applied. If you agree with the patch: {_apply_command(result, result.patch)}")
        lines.append(f"If not, say why: fleet-agent resume {shlex.quote(str(result.run_dir))} --reject '...'")
    elif result.patch and is_proposed(result):
        lines.append(f"To apply it: {_apply_command(result, result.patch)}")
    elif result.patch:
        lines.append(f"The attempt is saved in {result.patch}")
    return lines


def _apply_command(result: Result, patch: Path) -> str:
    return shlex.join(["git", "-C", str(result.root), "apply", str(patch)])


def _how_to_continue(result: Result) -> list[str]:
    """Return the next step for a run that has no complete fix. If a limit ended the run, that is to raise it."""
    has_fix = result.verified and not result.failing
    if result.status not in ("unsolved", "interrupted", "error") or has_fix or not result.run_dir:
        return []
    resume = f"To continue: fleet-agent resume {shlex.quote(str(result.run_dir))}"
    if result.status != "unsolved":
        return [resume]
    if result.limit == "time":
        return [f"The time limit was reached. {resume} --time-limit {max(60, 2 * round(result.seconds))}"]
    if result.limit == "attempts":
        spent = max(result.attempts, result.screened // SCREENED_FOR_AN_ATTEMPT)
        return [f"The attempt limit was reached. {resume} --attempts {2 * spent}"]
    if blames_the_test(result.explanation):
        return ["If the model is right, change that test, or run again with --update-tests to let it do so."]
    model = "a larger model" if result.model else "a model (--server)"
    return [f"Nothing is left to try. Run again with a hint (--prompt), the file to fix (--file), or {model}."]


def _write_sections(*shown: Section) -> None:
    """Write each section that has lines. On a terminal, long lines wrap between words."""
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH) if sys.stdout and sys.stdout.isatty() else None
    wrapper = textwrap.TextWrapper(width or 0, "  ", "    ", break_long_words=False, break_on_hyphens=False)
    for section in shown:
        if section.lines:
            write(f"\n{section.title}", "bold yellow" if section.is_warning else "bold")
        for line in "\n".join(section.lines).splitlines():
            write(wrapper.fill(line) if width else f"  {line}")
