"""A result as Markdown. Foreign text stands only inside fences, where it is neither markup nor a mention."""

import re

from fleet_agent.runs.messages import headline
from fleet_agent.runs.records import Result

PULL_REQUEST_BYTES = 60_000  # GitHub takes 65,536 characters
SUMMARY_BYTES = 900_000  # and 1 MiB


def describe(result: Result, room: int) -> str:
    sections = [
        ("Error", result.error or ""),
        ("Failing before, and passing now", "\n".join(result.fixed)),
        ("Still failing", "\n".join(result.failing)),
        ("Flaky, and set aside", "\n".join(result.flaky)),
        ("Warnings", "\n".join(result.warnings)),
        ("Evidence", _evidence(result)),
    ]
    parts = ["## fleet-agent", headline(result)]
    parts += [f"**{title}**\n\n{_fenced(text, room // 12)}" for title, text in sections if text]
    if result.patch:
        title = "Patch" if result.verified else "The best attempt, which FAILS"
        parts.append(f"**{title}**\n\n{_fenced(result.patch.read_bytes().decode(errors='replace'), room // 3, 'diff')}")
        parts.append("A model wrote this. Passing tests do not make it right: read it before you merge.")
    return "\n\n".join(parts) + "\n"


def _evidence(result: Result) -> str:
    facts = {"model": result.model, "sandbox": result.sandbox, "branch": result.branch, "proposed": result.pull_request}
    lines = [f"{name}: {value}" for name, value in facts.items() if value]
    return "\n".join(lines + ["the whole suite ran again in a fresh sandbox, and no test broke"] * result.verified)


def _fenced(text: str, room: int, language: str = "text") -> str:
    data = re.sub("`{16,}", "`" * 16, text).encode(errors="backslashreplace")
    text = data[:room].decode(errors="ignore").rstrip("\n") + "\n[cut: the artifacts hold the rest]" * (
        len(data) > room
    )
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
