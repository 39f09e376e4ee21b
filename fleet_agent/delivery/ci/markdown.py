"""Render a result as Markdown. Untrusted text goes only inside code fences, where it cannot mention anyone."""

import re

from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs.records import Result
from fleet_agent.runs.summary import headline, patch_title, sections

PULL_REQUEST_BYTES = 60_000  # GitHub takes 65,536 characters
SUMMARY_BYTES = 900_000  # and 1 MiB


def describe(result: Result, max_bytes: int) -> str:
    """Return the verdict, the summary and the patch, in at most about `max_bytes`."""
    parts = ["## fleet-agent", headline(result)]
    texts = {"Error": result.error} | {section.title: "\n".join(section.lines) for section in sections(result)}
    parts += [f"**{title}**\n\n{_fenced(text, max_bytes // 20)}" for title, text in texts.items() if text]
    patches = ((patch_title(result), result.patch, 3), ("Or, if the tests are out of date", result.test_patch, 12))
    for title, patch, share in patches:
        if patch:
            parts.append(f"**{title}**\n\n{_fenced(shown_patch(patch), max_bytes // share, 'diff')}")
    facts = {"model": result.model, "sandbox": result.sandbox, "branch": result.branch, "proposed": result.pull_request}
    if run := "\n".join(f"{name}: {value}" for name, value in facts.items() if value):
        parts.append(_fenced(run, max_bytes // 40))
    if result.patch:
        parts.append("A patch can pass the tests and still be wrong. Read it before you merge.")
    return "\n\n".join(parts) + "\n"


def _fenced(text: str, max_bytes: int, language: str = "text") -> str:
    data = re.sub("`{16,}", "`" * 16, text).encode(errors="backslashreplace")
    text = data[:max_bytes].decode(errors="ignore").rstrip("\n")
    if len(data) > max_bytes:
        text += "\n[cut: the artifacts hold the rest]"
    return code_block(f"{text}\n", language)


def code_block(lines: str, language: str) -> str:
    """Return the lines in a code fence that is longer than any run of backticks in them."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{fence}{language}\n{lines}{fence}"
