"""Watching files, for `fix --watch`."""

import time
from collections.abc import Callable
from pathlib import Path

from fleet_agent.cli.progress import Progress
from fleet_agent.repo.snapshot import file_stamps
from fleet_agent.runs.records import Result

_PAUSE = 0.5  # seconds


def watch(repo: Path, include: list[str], out: Path | None, progress: Progress, search: Callable[[], Result]) -> Result:
    """Search now, and again after each change. Return the result of the search that Ctrl-C interrupted."""
    ignored = [path.resolve() for path in (out, Path("/dev/stdout"), Path("/dev/stderr")) if path]  # our own output

    def scan() -> dict[str, tuple[int, int]]:
        found = file_stamps(repo, include).items()
        return {path: stamp for path, stamp in found if not any(map((repo / path).is_relative_to, ignored))}

    while True:
        seen = scan()  # before the search, so that an edit made during it counts
        if (result := search()).status == "interrupted":
            return result
        with progress:
            progress.say("watching for changes. Press Ctrl-C to stop")
        while (now := scan()) == seen:
            time.sleep(_PAUSE)
        while now != seen:  # an editor, or git, may still be writing
            time.sleep(_PAUSE)
            seen, now = now, scan()
