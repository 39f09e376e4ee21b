"""Listing files."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase

from fleet_agent.agent.actions import ListFiles
from fleet_agent.agent.render import listed
from fleet_agent.agent.tools.session import Session, declare

LIST = declare("list", "List the files in a folder, or those that match a glob.", path="string")
_MAX_FILES = 80


def list_files(action: ListFiles, session: Session) -> str:
    paths = sorted(paths_under(action.path, session.files.paths))
    if not paths:
        return f"No file matches `{action.path}`."
    folder = _relative(action.path)
    prefix = f"{folder}/" if all(path.startswith(f"{folder}/") for path in paths) else ""
    names = [path.removeprefix(prefix) for path in paths]
    if len(names) > _MAX_FILES and (prefix or not folder):
        sizes = Counter(name.partition("/")[0] for name in names if "/" in name)
        names = [*(f"{top}/ ({size} files)" for top, size in sizes.items()), *(n for n in names if "/" not in n)]
    return f"In {prefix or 'the repository'}: {listed(names, _MAX_FILES)}"


def paths_under(place: str, paths: Iterable[str]) -> list[str]:
    """Return the paths that a file, a folder or a glob names."""
    place = _relative(place)
    pattern = "*/" + place.replace("**/", "*")
    return [
        path for path in paths if not place or f"{path}/".startswith(f"{place}/") or fnmatchcase(f"/{path}", pattern)
    ]


def _relative(place: str) -> str:
    return "" if place == "." else place.removeprefix("./").strip("/")
