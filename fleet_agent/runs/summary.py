"""A result as a short pull request. The terminal, the CI summary, the commit message and the report all show this."""

import re
from dataclasses import dataclass
from pathlib import Path

from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs.messages import counted, shortened
from fleet_agent.runs.records import Result

_CAUSES, _PLACES = 3, 5
_LONGEST_ID = 160  # characters. A test's parameters may fill pages
_FILE_HEADER = re.compile(r"diff --git a/(?P<path>.+) b/(?P=path)\n(index .*\n)?(--- .*\n\+\+\+ .*\n)?")


@dataclass(frozen=True)
class Section:
    title: str
    lines: list[str]
    is_warning: bool = False


def headline(result: Result) -> str:
    """Return the verdict, on one line."""
    if result.status == "nothing_to_fix":
        skipped = f", and {counted(len(result.skipped), 'test')} did not run" if result.skipped else ""
        return f"Nothing to fix: no test fails{skipped}."
    spent = f"{result.seconds:.0f} s"
    if result.searched:
        quick = f", {counted(result.screened, 'quick check')}" if result.screened else ""
        spent = f"{counted(result.attempts, 'attempt')}{quick} and {spent}"
    if result.status == "solved":
        confidence = "LOW, so read the warnings" if result.confidence == "low" else result.confidence
        return f"Solved in {spent}." + (f" Confidence: {confidence}." if confidence else "")
    if result.status == "unverified":
        choice = f" It is the best of {spent}, judged by {result.judge}." if result.searched else ""
        return f"Unverified: no test confirms this patch.{choice}"
    word = {"unsolved": "Unsolved", "interrupted": "Interrupted", "error": "Stopped"}[result.status]
    return f"{word} after {spent}. {_state_of_patch(result)}".rstrip()


def sections(result: Result) -> list[Section]:
    """Return the cause, the fix, the files, and what was and was not checked. Empty sections are left out."""
    explanation = [line for line in result.explanation.splitlines() if line.strip()]
    evidence = result.candidates[0].evidence if result.candidates else []
    steps = len(result.kept)  # the evidence starts with where each step came from
    if is_proposed(result):
        fix = Section("Fix", [*explanation, *evidence[:steps]])
    else:
        fix = Section("The model says", explanation)
    found = [
        Section("Cause", _causes(result)),
        fix,
        Section("Files", shortened(_files(result.patch)) if result.patch and is_proposed(result) else []),
        Section("Checked", [*_checked(result), *evidence[steps:]]),
        Section("Not checked", [*result.not_run, *result.unchecked, *_tests(result.flaky, "Flaky, so ignored: ")]),
        Section("Edits left out", shortened([f"{edit.path}: {edit.reason}" for edit in result.left_out])),
        Section("Still failing", _tests(result.failing)),
        Section("Tried without success", _ruled_out(result)),
        Section("Warnings", [text for text in result.warnings if text not in result.not_run], is_warning=True),
    ]
    return [section for section in found if section.lines]


def is_proposed(result: Result) -> bool:
    """Return whether the result's patch is offered as a fix, and is not only the closest attempt."""
    return result.verified or result.status == "unverified"


def patch_title(result: Result) -> str:
    return "Patch" if is_proposed(result) else "Closest attempt (not a verified fix)"


def patch_by_file(patch: Path) -> list[tuple[str, list[str]]]:
    """Return each file's name, and the lines of its diff."""
    text = shown_patch(patch).replace("\r\n", "\n") if patch.exists() else ""
    files = []
    for part in filter(None, re.split(r"(?m)^(?=diff --git )", text)):
        header = _FILE_HEADER.match(part)
        name, rest = (header["path"], part[header.end() :]) if header else ("", part)
        files.append((name, rest.rstrip("\n").split("\n")))
    return files


def _state_of_patch(result: Result) -> str:
    if result.verified and result.failing:
        return "The patch fixes some tests and breaks none."
    if result.verified and result.confidence == "low":
        return "The patch passes, but it is DOUBTFUL: read the warnings."
    if result.verified:
        return "The patch passes."
    if not result.patch or not result.searched:
        return ""
    if not result.failing:
        return "The patch passes the failing tests, but its final check did not finish."
    return "The closest attempt is saved, but it is not a verified fix."


def _causes(result: Result) -> list[str]:
    lines = []
    for cause in result.diagnosis[:_CAUSES]:
        place = f"{cause.file}:{cause.line}: " if cause.file else ""
        lines.append(place + cause.error.partition("\n")[0])
    if result.diagnosis[_CAUSES:]:
        lines.append(f"and {counted(len(result.diagnosis) - _CAUSES, 'more cause')}")
    commits = dict.fromkeys(cause.commit for cause in result.diagnosis if cause.commit)
    return [*lines, *(f"Introduced by {commit}" for commit in commits)]


def _files(patch: Path) -> list[str]:
    described = []
    for name, lines in patch_by_file(patch):
        hunks = "\n".join(lines).partition("@@")[2]  # the header of a new or deleted file is still before them
        added, removed = hunks.count("\n+"), hunks.count("\n-")
        described.append(f"{name or lines[0].removeprefix('diff --git ')} (+{added} -{removed})")
    return described


def _checked(result: Result) -> list[str]:
    fixed = [name for name in result.fixed if name not in result.new_tests]
    lines = [*_tests(fixed, "Now passes: "), *_tests(result.new_tests, "New test: ")]
    if result.tests_run and (is_proposed(result) or not result.searched):
        outcome = ", and none broke" if is_proposed(result) else ""
        lines.append(f"{counted(result.tests_run, 'test')} ran with the patch in a fresh sandbox{outcome}.")
    elif result.verified:
        lines.append("The command ran with the patch in a fresh sandbox, and nothing broke.")
    if result.reviewed:
        lines.append("The model reviewed the patch and accepted it.")
    return lines


def _ruled_out(result: Result) -> list[str]:
    """Return what was tried, if tests still fail: the places where most edits failed, and unusable replies."""
    if not result.failing:
        return []
    lines = [f"{counted(count, 'edit')} of {site}" for site, count in list(result.ruled_out.items())[:_PLACES]]
    if result.searched and result.tokens.reply and not result.attempts and not result.explanation:
        lines.append("The model made no edit that could be tested. `fleet-agent report` shows its replies.")
    return lines


def _tests(names: list[str], label: str = "") -> list[str]:
    cut = [name if len(name) <= _LONGEST_ID else name[:_LONGEST_ID] + "..." for name in names]
    return shortened([label + (name or "conftest.py") for name in cut])
