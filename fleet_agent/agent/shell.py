"""Running a model's commands in a sandbox, on a copy that holds nothing which the model may not see."""

import hashlib
import re
import shlex
from pathlib import PurePosixPath

from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.repo.git import is_ignored
from fleet_agent.runs.records import CommandResult
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Report

_SECONDS, _MAX_FILES = 120.0, 50
_CACHE = re.compile(r"(^|/)(__pycache__|\.\w+_cache|\.git)(/|$)")


class SandboxShell:
    """Each result is stored, so that a resumed run sees the same output."""

    def __init__(self, visible: Visible, pool: Pool, run: Run) -> None:
        self._visible, self._pool, self._run = visible, pool, run

    def __call__(self, command: str, changes: Changes) -> CommandResult:
        key = hashlib.sha256(repr((command, sorted(changes.items()))).encode(errors="replace")).hexdigest()[:20]
        if key not in self._run.commands:
            job = self._job(command, changes)
            report = self._pool.run(lambda sandbox: sandbox.run(job))
            self._run.add_command(self._result(key, command, report))
        return self._run.commands[key]

    def _job(self, command: str, changes: Changes) -> Job:
        visible = self._visible
        shown = {path: new for path, new in changes.items() if not visible.is_hidden(path)}
        edits = {path: new and visible.blanked(source_of(path, new)).content for path, new in shown.items()}
        # The tests' first run has left bytecode of the withheld files in the copy.
        modules = (PurePosixPath(path) for path in visible.withheld if path.endswith(".py"))
        bytecode = [shlex.quote(f"./{path.parent}/__pycache__/{path.stem}.") + "*" for path in modules]
        script = f"rm -f {' '.join(bytecode)}; {command}" if bytecode else command
        edits = {**visible.withheld, **edits}
        return Job(command=script, edits=edits, rewrites=True, withholds_variables=True, timeout=_SECONDS)

    def _result(self, key: str, command: str, report: Report) -> CommandResult:
        """Keep the text files that it wrote, unless one lacks its held-out tests or holds a secret."""
        visible = self._visible
        paths = sorted(path for path in {*report.touched, *report.rewritten} if not _CACHE.search(path))
        touched = [path for path in paths[:_MAX_FILES] if not is_ignored(visible.workspace.repo, path)]
        written = {}
        for path in touched:
            text = report.rewritten.get(path, b"\0").decode(errors="surrogateescape")
            if "\0" not in text and visible.mask(text) == text and path not in visible.withheld:
                written[path] = text
        return CommandResult(
            key=key,
            command=command,
            output=re.sub(r"/\S*fleet-agent-\w+", "", visible.mask(report.output)),
            code=report.code,
            stopped=report.stopped,
            touched=touched,
            written=written,
        )
