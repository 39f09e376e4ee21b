"""Searching the files for text."""

import re
from collections.abc import Sequence
from contextlib import suppress

from fleet_agent.agent.actions import Search
from fleet_agent.agent.context.files import Files
from fleet_agent.agent.render import listed
from fleet_agent.agent.tools.list_files import paths_under
from fleet_agent.agent.tools.session import Session, declare
from fleet_agent.core.file_kinds import is_auxiliary, is_generated

SEARCH = declare(
    "search",
    "Find the lines that have some text or match a regular expression.",
    optional=("path",),
    text="string",
    path="string",
)
_MAX_HITS, _HITS_OF_A_FILE, _MAX_FILES, _WIDTH = 30, 10, 12, 160
_LONGEST_LINE = 500  # characters that a regular expression is tried on
_MAY_NEVER_END = re.compile(r"[+*|}][^(]*\)[+*{]")  # a repeated group that itself repeats or branches


def search(action: Search, session: Session) -> str:
    """Try the text as it is, and then as a regular expression. Source comes first, and docs and translations last."""
    files, text = session.files, action.text
    paths = sorted(paths_under(action.path, files.paths), key=is_auxiliary)
    if not paths:
        return f"No file matches `{action.path}`."
    wanted = text.lower().encode(errors="replace")
    pattern = re.compile(re.escape(text), re.I)
    holders = [path for path in paths if wanted in files.content(path).lower()]
    if not holders and re.search(r"[|*+?^$\\\[]", text):
        if _MAY_NEVER_END.search(text):
            return "That expression could take too long. Write it without a repeated group."
        with suppress(re.error):
            pattern = re.compile(text.replace(r"\|", "|"), re.I)  # as grep has it
            holders = [path for path in paths if _has_match(pattern, files.content(path))]
    generated = [path for path in holders if path != action.path and is_generated(files.visible.baseline, path)]
    hits = _hits(pattern, [path for path in holders if path not in generated], files)
    if generated:
        hits.append(f"Generated or vendored files, not shown: {listed(generated, 4)}")
    return "\n".join([f"Lines with `{text}`:", *hits]) if hits else f"No line has `{text}`."


def _has_match(pattern: re.Pattern[str], content: bytes) -> bool:
    return any(pattern.search(line, 0, _LONGEST_LINE) for line in content.decode(errors="replace").split("\n"))


def _hits(pattern: re.Pattern[str], paths: Sequence[str], files: Files) -> list[str]:
    hits: list[str] = []
    cut = []
    for path in paths:
        lines = [(number, line) for number, line in enumerate(files.source(path).lines, 1) if pattern.search(line)]
        if lines and len(hits) >= _MAX_HITS:
            cut.append(f"{path} ({len(lines)})")
            continue
        hits += [f"{path}:{number}:{line.rstrip()[:_WIDTH]}" for number, line in lines[:_HITS_OF_A_FILE]]
        if others := [str(number) for number, _ in lines[_HITS_OF_A_FILE:]]:
            hits.append(f"{path}: also on lines {listed(others, _MAX_HITS)}")
    if cut:
        hits.append(f"More lines, not shown, are in: {listed(cut, _MAX_FILES)}")
    return hits
