"""What a command left behind, and the places in the project that it names."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from fleet_agent.core.baseline import source_of
from fleet_agent.core.files import LazyFiles
from fleet_agent.core.outcome import Location, Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import is_test_or_settings, language_of

Files = Mapping[str, bytes]

_PLACE = re.compile(r"""(?<![^\s("'])(?P<path>[^\s("']{1,400}\.\w+)(?::|\(|", line )(?P<line>\d{1,9})""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MESSAGE, _TAIL, _FRAMES = 4000, 3000, 30


def files_in(folder: str, files: Files) -> Files:
    """Return the folder's files, by their paths from it."""
    if folder == ".":
        return files
    paths = dict.fromkeys(path.removeprefix(f"{folder}/") for path in files if path.startswith(f"{folder}/"))
    return LazyFiles(paths, lambda path: files[f"{folder}/{path}"])


@dataclass(frozen=True)
class Output:
    """Tested code can write to all of it, so a reader trusts nothing about its shape."""

    printed: str = ""
    code: int | None = None
    reports: Sequence[str] = ()  # each file whose path starts with $FLEET_REPORT, and each XML file that it made
    root: str = ""  # where the project was, in the sandbox
    files: Files = field(default_factory=dict)  # as the command saw them
    folder: str = "."  # in which the command ran

    @cached_property
    def text(self) -> str:
        return self.plain(self.printed)

    @property
    def tail(self) -> str:
        """The last lines of the text, which stand for a failure that no runner could read."""
        if len(self.text) <= _TAIL:
            return self.text
        end = self.text[-_TAIL:]
        whole_lines = end.partition("\n")[2]
        return whole_lines if len(whole_lines) > _TAIL // 2 else end

    def plain(self, text: str) -> str:
        """Return the text without colour, and with paths from the project's folder, which differs between sandboxes."""
        text = re.sub(r"file://(/[^\s)]*)", lambda url: unquote(url[1]), _COLOUR.sub("", text))
        return text.replace(f"{self.root}/", "") if self.root else text

    def source(self, path: str) -> Source:
        return source_of(path, self.files.get(path))

    def path(self, name: str, folder: str = "") -> str:
        """Return the project's file that a tool means, or nothing. Tools name files from various folders."""
        name = posixpath.normpath(self.plain(name))
        for path in (posixpath.normpath(posixpath.join(folder or self.folder, name)), name):
            if path in self.files:
                return path
        endings = [path for path in self._by_name.get(posixpath.basename(name), ()) if path.endswith(f"/{name}")]
        return endings[0] if len(endings) == 1 else ""

    def places(self, text: str, folder: str = "") -> list[Location]:
        """Return each file and line of the project that the text names, in order."""
        found = ((self.path(match["path"], folder), int(match["line"])) for match in _PLACE.finditer(self.plain(text)))
        return list(dict.fromkeys(place for place in found if place[0]))

    def trace(self, text: str, folder: str = "") -> tuple[Location, ...]:
        """Return the places of a stack trace, outermost first. Python alone prints them in that order."""
        places = self.places(text, folder)
        return tuple(places if "most recent call last" in text else reversed(places))[-_FRAMES:]

    def outcome(self, name: str, outcome: str, file: str = "", message: str = "", **more: Any) -> Outcome:
        """Return an outcome. With no `file`, the test is taken to be where its trace first meets a file of tests."""
        if not file:
            file, more["line"] = next((p for p in more.get("frames", ()) if is_test_or_settings(p[0])), ("", 0))
        shares_file = not is_test_or_settings(file) and language_of(file).inline_tests(self.source(file))
        facts = {"id": name, "outcome": outcome, "file": file, "message": self.plain(message).strip()[:_MESSAGE]}
        return Outcome.model_validate({**facts, "in_source": bool(shares_file), **more})

    def line_of(self, path: str, pattern: str) -> int:
        """Return the first line of the file that matches, or 0."""
        source = self.source(path)
        found = re.search(pattern, source.text, re.M)
        return source.line_at(found.start()) if found else 0

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self.files:
            paths.setdefault(posixpath.basename(path), []).append(path)
        return paths
