"""Failures that come from the lack of a file which git ignores, such as generated code or built assets.

The failing tests run again with those files, and nothing of that run is shown.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from fleet_agent.core.files import WithMode, git_mode
from fleet_agent.core.outcome import COMMAND_ID, SuiteResult
from fleet_agent.errors import EnvironmentFault
from fleet_agent.languages.registry import CODE_SUFFIXES
from fleet_agent.repo.secret_patterns import is_secret_file
from fleet_agent.repo.snapshot import ignored_paths, is_clutter
from fleet_agent.repo.workspace import Workspace
from fleet_agent.suite.jobs import passes
from fleet_agent.suite.suite import Suite

_MAX_BYTES, _MAX_FILES = 2**24, 2000  # of one ignored folder
_MAX_PATHS, _MAX_TESTS = 8, 40


def check_ignored_inputs(suite: Suite, results: SuiteResult, is_in_code: Callable[[str], bool]) -> None:
    """Raise if a failure goes away once the sandbox has the ignored files that the tests may use."""
    if not results.failing:
        return
    is_command = bool(suite.jobs.plain.command)
    messages = "\n".join(test.message for test in results.failing.values())
    ignored = ignored_paths(suite.workspace.repo)
    suspects = [path for path in ignored if _mentions(messages, path)]
    if is_command:  # pytest's own look-ups have been watched
        suspects += [p for p in ignored if p not in suspects and (p.endswith(CODE_SUFFIXES) or is_in_code(_name(p)))]
    inputs = {path: files for path in suspects[:_MAX_PATHS] if (files := _read(suite.workspace, path))}
    if not inputs:
        return
    names = list(results.failing)[:_MAX_TESTS]
    edits = {path: content for files in inputs.values() for path, content in files.items()}
    with closing(suite.pool.open()) as sandbox:  # a build cache must not keep them
        report = sandbox.run(suite.jobs.some(results, edits, names))
    fixed = [name for name in names if passes(name, report)]
    if is_command and not report.stopped and any(test.id != COMMAND_ID for test in report.outcomes.values()):
        fixed += [name for name in names if name not in report.outcomes and results.failing[name].outcome == "broken"]
    messages_now = "\n".join(test.message for test in report.outcomes.values() if test.failing)
    found = [path for path in inputs if _mentions(messages, path) and not _mentions(messages_now, path)]
    if fixed or (found and is_command and not report.stopped):
        paths = found or list(inputs)
        raise EnvironmentFault(
            f"{(fixed or names)[0]} fails in the sandbox because it needs files that git ignores. That is not a bug.\n"
            f"Add them with {' '.join(f'--include {path}' for path in paths)}"
        )


def _name(path: str) -> str:
    """Return the word by which code refers to the file or folder."""
    return os.path.basename(path).lstrip(".").partition(".")[0]


def _mentions(text: str, path: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(_name(path))}(?![\w-])", text))


def _read(workspace: Workspace, path: str) -> dict[str, bytes]:
    """Return the files at the path that the copy lacks. Return none if there are too many to try."""
    files: dict[str, bytes] = {}
    size = 0
    for full in _regular_files(workspace.repo / path):
        name = full.relative_to(workspace.repo).as_posix()
        if name not in workspace.files and not is_secret_file(name):
            with suppress(OSError):
                status = full.stat()
                size += status.st_size
                if size > _MAX_BYTES or len(files) == _MAX_FILES:
                    return {}
                files[name] = WithMode.of(full.read_bytes(), git_mode(status.st_mode))
    return files


def _regular_files(top: Path) -> Iterator[Path]:
    if top.is_symlink() or is_clutter(top.name) or (top / "CACHEDIR.TAG").exists() or (top / "pyvenv.cfg").exists():
        return
    if top.is_file():
        yield top
    elif top.is_dir():
        for inner in sorted(top.glob("*")):
            yield from _regular_files(inner)
