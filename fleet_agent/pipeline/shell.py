"""Running a model's commands in a sandbox that holds nothing which the model may not see."""

import copy
import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath

from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.files import File
from fleet_agent.pipeline.context import RepairContext
from fleet_agent.repo.git import is_ignored
from fleet_agent.repo.secrets import is_secret_file
from fleet_agent.runs.records import CommandResult
from fleet_agent.runs.store import Run
from fleet_agent.sandbox.pool import Pool
from fleet_agent.sandbox.protocol import Job, Project, Report

_SECONDS, _MOST_FILES = 120.0, 50
_CACHE = re.compile(r"(^|/)(__pycache__|\.\w+_cache|\.git)(/|$)")


class SandboxShell:
    """Each result is stored, so that a resumed run sees the same output."""

    def __init__(
        self, context: RepairContext, visible: Visible, run: Run, pool: Pool, open_pool: Callable[[RepairContext], Pool]
    ) -> None:
        """`pool` runs the tests. It serves here too if nothing is hidden, and otherwise another is opened."""
        self._context, self._visible, self._run = context, visible, run
        self._tests_pool, self._open_pool = pool, open_pool
        self._pool: Pool | None = None

    def __call__(self, command: str, changes: Changes) -> CommandResult:
        key = hashlib.sha256(repr((command, sorted(changes.items()))).encode(errors="replace")).hexdigest()[:20]
        if key not in self._run.commands:
            edits = {path: content and self._blanked(path, content) for path, content in changes.items()}
            job = Job(command=command, edits=edits, rewrites=True, timeout=_SECONDS)
            report = self._opened().run(lambda sandbox: sandbox.run(job))
            self._run.add_command(self._result(key, command, report))
        return self._run.commands[key]

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    def _opened(self) -> Pool:
        if self._pool is None:
            context = copy.copy(self._context)
            context.project = self._without_hidden(context.project)
            self._pool = self._tests_pool if context.project is self._context.project else self._open_pool(context)
        return self._pool

    def _without_hidden(self, project: Project) -> Project:
        visible = self._visible
        files = {path: file for path, file in project.files.items() if not visible.is_hidden(path)}
        blanked = files.keys() & visible.held_out_files
        files |= {path: File(files[path].mode, self._blanked(path, files[path].content)) for path in blanked}
        if len(files) == len(project.files) and not blanked and not project.variables:
            return project
        around = {path: file for path, file in project.surroundings.items() if not _may_hold_hidden(path)}
        return replace(project, files=files, surroundings=around, variables={}, secrets=tuple(project.hidden))

    def _blanked(self, path: str, content: bytes) -> bytes:
        return self._visible.blanked(source_of(path, content)).content

    def _result(self, key: str, command: str, report: Report) -> CommandResult:
        """Keep the text files that it wrote, unless one has lost a held-out test or holds a secret."""
        visible = self._visible
        paths = sorted(path for path in {*report.touched, *report.rewritten} if not _CACHE.search(path))
        touched = [path for path in paths[:_MOST_FILES] if not is_ignored(visible.workspace.repo, path)]
        written = {}
        for path in touched:
            text = report.rewritten.get(path, b"\0").decode(errors="surrogateescape")
            if "\0" not in text and visible.mask(text) == text and path not in visible.held_out_files:
                written[path] = text
        output = re.sub(r"/\S*fleet-agent-\w+", "", report.output)
        return CommandResult(
            key=key,
            command=command,
            output=output,
            code=report.code,
            stopped=report.stopped,
            touched=touched,
            written=written,
        )


def _may_hold_hidden(path: str) -> bool:
    """Return whether a file around the repository must go too. Git's objects have every tracked file."""
    return ".git" in PurePosixPath(path).parts or is_secret_file(path)
