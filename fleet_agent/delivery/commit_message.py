"""Write the commit message for a patch."""

import re
import textwrap
from collections.abc import Sequence

from fleet_agent.runs.messages import first_few
from fleet_agent.runs.records import Result
from fleet_agent.runs.summary import sections

_WIDTH = 72
_OMITTED = ("Files", "Tried without success")  # git shows the files, and failed attempts are not part of the change
_CI_TAG = re.compile(r"\[([^\[\]]*(?:skip|\bci\b|actions)[^\[\]]*)\]|\*\*\*", re.I)
_REFERENCE = re.compile(r"[#@!&](?=\w)|:(?=//)|\bgh(?=-\d)|\bskip(?=-checks)", re.I)


def commit_message(result: Result, uncommitted: Sequence[str] = ()) -> str:
    """Return the subject and the body. `uncommitted` has the files that were tested but are not in the commit."""
    paragraphs = [_subject(result)]
    for section in sections(result):
        if section.title not in _OMITTED:
            paragraphs.append("\n".join([f"{section.title}:", *map(_bullet, section.lines)]))
    if result.status == "unverified":
        paragraphs.append("No test confirms it.")
    elif uncommitted:
        files = _sanitized(first_few(uncommitted))
        paragraphs.append(f"Found by fleet-agent. The tests ran with uncommitted work that is not here: {files}.")
    else:
        paragraphs.append("Found by fleet-agent, and verified in a fresh sandbox.")
    return "\n\n".join(paragraphs)


def _subject(result: Result) -> str:
    if result.status == "unverified":
        return "Add an unverified change by fleet-agent"
    if len(result.fixed) > 1:
        return f"Fix {len(result.fixed)} failing tests"
    name = "".join(result.fixed).partition("[")[0].rpartition("::")[2]
    is_short_name = name.isidentifier() and len(name) <= _WIDTH - len("Fix ")
    return f"Fix {name}" if is_short_name else "Fix a failing test"


def _bullet(line: str) -> str:
    return textwrap.fill(
        _sanitized(line),
        _WIDTH,
        initial_indent="- ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _sanitized(text: str) -> str:
    """Return the text on one line, with nothing that a git host acts on, such as `[skip ci]`, `fixes #1` or `@name`."""
    text = "".join(character if character.isprintable() else " " for character in text)
    while _CI_TAG.search(text):  # removing one pair of brackets may expose another
        text = _CI_TAG.sub(r" \1 ", text)
    return " ".join(_REFERENCE.sub(r"\g<0> ", text).split())
