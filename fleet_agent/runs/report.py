"""A run as one HTML page that needs no network and runs no script."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, groupby
from pathlib import Path

from fleet_agent.config.folders import write_atomically
from fleet_agent.errors import EnvironmentFault
from fleet_agent.models.chat import ToolCall
from fleet_agent.runs.conversation_tree import conversation_rows
from fleet_agent.runs.graph import graphs
from fleet_agent.runs.messages import describe, diagnosis, escape_controls
from fleet_agent.runs.records import Attempt
from fleet_agent.runs.store import Run
from fleet_agent.runs.summary import headline, patch_by_file, patch_title, sections

_OPENING = 16  # lines
_SHADES = (0.15, 0.4, 0.65)


def write_report(run: Run, path: Path | None = None) -> Path:
    from jinja2 import Environment, FileSystemLoader

    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    result = run.result
    rewards = [attempt.verdict.reward for attempt in run.attempts]
    chosen = {attempt.number for attempt in run.attempts if attempt.verdict.clears}
    if result and (result.kept or result.candidates):
        chosen = set(result.kept or [result.candidates[0].attempt])
    html = pages.get_template("report.html.j2").render(
        run=run,
        result=result,
        headline=headline(result) if result else "Unfinished: this run is still running, or was killed.",
        diagnosis=diagnosis(result.diagnosis) if result else "",
        sections=sections(result) if result else [],
        patch_title=patch_title(result) if result else "Patch",
        diff=patch_by_file(run.folder / "patch.diff") if not result or result.patch else [],
        test_diff=patch_by_file(run.folder / "test-patch.diff"),
        best=list(accumulate(rewards, max)),
        chosen=chosen,
        graphs=graphs(run.attempts),
        turns=conversation_rows(run),
        arguments_of=_arguments_of,
        describe=describe,
        opening=_opening,
        shaded=_shaded,
    )
    content = escape_controls(html).encode()
    if path is None:
        return run.write("report.html", content)
    try:
        write_atomically(path, content)
    except OSError as error:
        raise EnvironmentFault(f"Cannot write {path}: {error.strerror}") from error
    return path.absolute()


def _arguments_of(call: ToolCall) -> dict[str, str]:
    with suppress(ValueError, AttributeError):
        return {name: str(value) for name, value in json.loads(call.arguments).items()}
    return {"arguments": call.arguments}


def _opening(attempt: Attempt) -> str:
    """Return the end of the prefilled text: from the function's signature, or else a few lines."""
    lines = attempt.head.split("\n")[1:][-_OPENING:]
    start = max((n for n, line in enumerate(lines) if re.match(r"\s*(async )?def ", line)), default=-4)
    return "\n".join(lines[start:])


def _shaded(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """Yield (CSS classes, text). Neighbouring tokens with one style are joined, to keep the page small."""
    fork = attempt.fork

    def style(position: int) -> str:
        shade = sum(attempt.uncertainty[position] > edge for edge in _SHADES)
        forked = fork and fork.position <= position < fork.position + max(1, fork.length)
        return f"{f'u{shade}' if shade else ''} {'fork' if forked else ''}".strip()

    end, length = len(attempt.pieces), len("".join(attempt.pieces).rstrip())
    lengths = list(accumulate(map(len, attempt.pieces), initial=0))
    while end and lengths[end - 1] >= min(length, len(attempt.body)):  # drop the tokens after the code
        end -= 1
    for classes, positions in groupby(range(end), style):
        yield classes, "".join(attempt.pieces[position] for position in positions)
