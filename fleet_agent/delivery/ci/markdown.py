"""A result as Markdown. Foreign text stands only inside fences, where it is neither markup nor a mention."""

import re

from fleet_agent.repo.secrets import shown_patch
from fleet_agent.runs.messages import diagnosis, headline, ruled_out
from fleet_agent.runs.records import Result

PULL_REQUEST_BYTES = 60_000  # GitHub takes 65,536 characters
SUMMARY_BYTES = 900_000  # and 1 MiB


def describe(result: Result, room: int) -> str:
    """Return the verdict, the bug, the patch and then the evidence."""

    def section(title: str, text: str) -> list[str]:
        return [f"**{title}**\n\n{_fenced(text, room // 16)}"] if text else []

    parts = ["## fleet-agent", headline(result), *section("Error", result.error or "")]
    parts += section("What failed", diagnosis(result.diagnosis))
    title = "Patch" if result.verified else "The nearest attempt, which FAILS"
    for name, patch, share in ((title, result.patch, 3), ("Or, if the tests are stale", result.test_patch, 12)):
        if patch:
            parts.append(f"**{name}**\n\n{_fenced(shown_patch(patch), room // share, 'diff')}")
    parts += section("Not checked", "\n".join(result.unchecked))
    parts += section("Warnings", "\n".join(result.warnings))
    parts += section("Evidence", _evidence(result))
    parts += section("Failing before, and passing now", "\n".join(result.fixed))
    parts += section("Still failing", "\n".join(result.failing))
    parts += section("Ruled out", "\n".join(ruled_out(result)))
    parts += section("Flaky, and set aside", "\n".join(result.flaky))
    if result.patch:
        parts.append("A search found this. Passing tests do not make it right: read it before you merge.")
    return "\n\n".join(parts) + "\n"


def _evidence(result: Result) -> str:
    lines = list(result.candidates[0].evidence) if result.candidates else []
    if result.verified:
        lines.append("the whole suite ran again in a fresh sandbox, and no test broke")
    facts = {"model": result.model, "sandbox": result.sandbox, "branch": result.branch, "proposed": result.pull_request}
    return "\n".join([*lines, *(f"{name}: {value}" for name, value in facts.items() if value)])


def _fenced(text: str, room: int, language: str = "text") -> str:
    data = re.sub("`{16,}", "`" * 16, text).encode(errors="backslashreplace")
    text = data[:room].decode(errors="ignore").rstrip("\n")
    if len(data) > room:
        text += "\n[cut: the artifacts hold the rest]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
