"""Running a command in the sandbox."""

from pathlib import PurePosixPath

from fleet_agent.agent.actions import Run
from fleet_agent.agent.edits.draft import changes_of
from fleet_agent.agent.edits.limits import source_refusal
from fleet_agent.agent.render import listed
from fleet_agent.agent.tools.session import Session, declare
from fleet_agent.core.baseline import source_of

RUN = declare(
    "run",
    "Run a shell command at the root of a fresh copy that has your edits. There is no network. "
    "Files that it changes or generates join your edits, so put scratch files in $TMPDIR.",
    command="string",
)
_MAX_CHARACTERS = 8000


def run(action: Run, session: Session) -> str:
    result = session.shell(action.command, changes_of(session.texts, session.brief.visible.baseline))
    output, most = result.output.rstrip().lstrip("\n"), min(_MAX_CHARACTERS, 3 * session.tokens)
    if len(output) > most:
        gap = f"[{len(output) - most} characters cut: at most {most} are shown]"
        output = f"{output[: most // 2]}\n{gap}\n{output[-most // 2 :]}"
    lines = [output or "(no output)", f"Stopped at the limit on {result.stopped}." if result.stopped else ""]
    lines.append(f"Exit code {result.code}." if result.code and not result.stopped else "")
    written = {
        path: source_of(path, text.encode(errors="surrogateescape")).text for path, text in result.written.items()
    }
    kept = {path: text for path, text in written.items() if _belongs(path, action.command, session)}
    session.texts = {**session.texts, **kept}
    if kept:
        lines.append(f"These files are now among your edits: {listed(list(kept))}")
    if lost := [path for path in result.touched if path not in kept]:
        lines.append(f"Changes to these were not kept: {listed(lost)}. If you need one, make it as an edit.")
    return "\n".join(filter(None, lines))


def _belongs(path: str, command: str, session: Session) -> bool:
    """Return whether a file that the command wrote is part of the patch, and no log, cache or scratch script."""
    brief, place = session.brief, PurePosixPath(path)
    if path in brief.visible.baseline.suite.touched or source_refusal(path, brief.visible, brief.scope):
        return False
    if any(named == path and function for named, function in brief.scope.entries):
        return False
    paths = session.files.paths
    if path in paths:
        return True
    beside = (PurePosixPath(other) for other in paths if other.endswith(place.suffix))
    return bool(place.suffix) and place.name not in command and any(other.parent == place.parent for other in beside)
