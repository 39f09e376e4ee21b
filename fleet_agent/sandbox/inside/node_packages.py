"""A `node_modules` folder for the copy, made of links to the installed packages, which stay read-only."""

from __future__ import annotations

import os
from collections.abc import Iterator

_CACHES = (".cache", ".tmp", ".vite", ".pnpm-task-run-state")  # how the names start of folders that tools write in


def links(installed: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield each link below `path`, and its target. A package of the project's own leads into the copy."""
    for item in os.scandir(installed):
        place = os.path.join(path, item.name)
        if item.is_symlink():
            target = os.readlink(item.path)
            is_own = not os.path.isabs(target) and "node_modules" not in os.path.normpath(os.path.join(path, target))
            yield place, target if is_own else item.path
        elif item.name.startswith("@") and item.is_dir():
            yield from links(item.path, place)
        elif not item.name.startswith(_CACHES):
            yield place, item.path
