"""Formatting a run's records as text, for the terminal, the report and pull requests."""

import re
import textwrap
from collections.abc import Sequence

from fleet_agent.diagnosis.causes import Cause
from fleet_agent.runs.records import Attempt

_CAUSES, _SUSPECTS, _HUNK_LINES = 8, 3, 12
_PLAINER = {"splice": "model edit"}
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Replace control characters, and others that could hide or reorder text, with visible escapes."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Return the first names and a count of the rest, as in `a, b and 3 more`."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def shortened(lines: Sequence[str], most: int = 10) -> list[str]:
    """Return the first lines, and a last one that counts the rest."""
    return [*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most else list(lines)


def diagnosis(causes: Sequence[Cause]) -> str:
    """Return a paragraph for each cause."""
    paragraphs = []
    for cause in causes[:_CAUSES]:
        tests = [name or "conftest.py" for name in cause.tests]
        lines = [cause.error, f"in: {first_few(tests, 1)}"]
        if cause.suspects:
            lines.append("suspects: " + "\n          ".join(cause.suspects[:_SUSPECTS]))
        if cause.commit:
            shown = cause.hunk in (other.hunk for other in causes[: causes.index(cause)])
            hunk = [] if shown else (cause.hunk or "").split("\n")
            lines += [f"introduced by: {cause.commit}", *(f"  {line}" for line in hunk[:_HUNK_LINES])]
        place = f"{cause.file}:{cause.line}: " if cause.file else ""
        paragraphs.append(place + textwrap.indent("\n".join(lines), "  ").lstrip())
    if causes[_CAUSES:]:
        paragraphs.append(f"and {counted(len(causes) - _CAUSES, 'more cause')}")
    return "\n\n".join(paragraphs)


def describe(attempt: Attempt) -> str:
    """Return how the attempt was made, on one line."""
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
        score = f"fixes {len(verdict.fixed)} of {failing}"
        if verdict.broken:
            score += f", breaks {len(verdict.broken)}"
    return f"attempt {attempt.number}/{budget}  {score}  {attempt.site}  {describe(attempt)}"
