"""Formatting a run's records as text, for the terminal, the report and pull requests."""

import textwrap
from collections.abc import Sequence

from fleet_agent.diagnosis.causes import Cause
from fleet_agent.runs.records import Attempt, Result

_CAUSES, _SUSPECTS, _HUNK_LINES, _PLACES = 8, 3, 12, 5
_PLAINER = {"splice": "model edit"}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def headline(result: Result) -> str:
    if result.status == "nothing_to_fix":
        skipped = f", and {counted(len(result.skipped), 'test')} did not run" if result.skipped else ""
        return f"Nothing to fix: no test fails{skipped}."
    quick = f", {counted(result.screened, 'quick check')}" if result.screened else ""
    spent = f"{counted(result.attempts, 'attempt')}{quick} and " * result.searched + f"{result.seconds:.0f} s"
    ran = f"{counted(result.tests_run, 'test')} ran" if result.tests_run else "The tests ran"
    if result.status == "solved":
        confidence = {"high": " Confidence: high.", "medium": " Confidence: medium.", None: ""}
        confidence["low"] = " Confidence: LOW, so read the warnings."
        return f"Solved in {spent}. {ran} with the patch in a fresh sandbox.{confidence[result.confidence]}"
    if result.status == "unverified":
        choice = (
            f"It is the best of {spent}, judged by {result.judge}." if result.searched else f"{ran}, and none broke."
        )
        return f"Unverified: no test confirms this patch. {choice}"
    kept = ("The nearest attempt is kept, and it FAILS." if result.patch else "") if result.searched else f"{ran}."
    if result.verified and result.failing:
        kept = "The patch fixes some tests and breaks none."
    elif result.patch and result.searched and not result.verified and not result.failing:
        kept = "The patch passes the failing tests, but its final check did not finish."
    elif result.verified:
        kept = "The patch passes" + (", but it is DOUBTFUL: read the warnings." if result.confidence == "low" else ".")
    word = {"unsolved": "Unsolved", "interrupted": "Interrupted", "error": "Stopped"}[result.status]
    return f"{word} after {spent}. {kept}".rstrip()


def diagnosis(causes: Sequence[Cause]) -> str:
    """Return a paragraph for each cause."""
    paragraphs = []
    for cause in causes[:_CAUSES]:
        more = f" and {len(cause.tests) - 1} more" if cause.tests[1:] else ""
        lines = [cause.error, f"in: {cause.tests[0] or 'conftest.py'}{more}"]
        if cause.suspects:
            lines.append(f"suspects: {', '.join(cause.suspects[:_SUSPECTS])}")
        if cause.commit:
            shown = cause.hunk in (other.hunk for other in causes[: causes.index(cause)])
            hunk = [] if shown else (cause.hunk or "").split("\n")
            lines += [f"brought by: {cause.commit}", *(f"  {line}" for line in hunk[:_HUNK_LINES])]
        place = f"{cause.file}:{cause.line}: " if cause.file else ""
        paragraphs.append(place + textwrap.indent("\n".join(lines), "  ").lstrip())
    if causes[_CAUSES:]:
        paragraphs.append(f"and {counted(len(causes) - _CAUSES, 'more cause')}")
    return "\n\n".join(paragraphs)


def ruled_out(result: Result) -> list[str]:
    """Return the places where most edits failed, for a run that leaves tests failing."""
    places = list(result.ruled_out.items())[:_PLACES] if result.failing else []
    return [f"{counted(count, 'edit')} of {site}" for site, count in places]


def describe(attempt: Attempt) -> str:
    """Return how the attempt came about, on one line."""
    fork = attempt.fork
    how = _PLAINER.get(attempt.how, attempt.how)
    if fork is None:
        return how
    old, new = (" ".join(text.split()) or text for text in (fork.old, fork.new))
    old, new = (text if len(text) <= 36 else text[:33] + "..." for text in (old, new))
    return f"{how}, changed at line {fork.line}: {old!r} -> {new!r}"


def attempt_line(attempt: Attempt, budget: int, failing: int) -> str:
    verdict = attempt.verdict
    score = f"{verdict.passed}/{verdict.total} checks" if verdict.total else f"reward {verdict.reward:.2f}"
    if failing:
        score = f"fixes {len(verdict.fixed)} of {failing}" + f", breaks {len(verdict.broken)}" * bool(verdict.broken)
    return f"attempt {attempt.number}/{budget}  {score}  {attempt.site}  {describe(attempt)}"
