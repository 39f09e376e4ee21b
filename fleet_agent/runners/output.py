"""A command's output, with helpers to find the project's files and lines in it."""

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

_LOCATION = re.compile(r"""(?<![^\s("'])(?P<path>[^\s("']{1,400}\.\w+)(?::|\(|", line )(?P<line>\d{1,9})""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_MAX_MESSAGE_LENGTH = 4000
_TAIL_LENGTH = 3000
_MAX_FRAMES = 30


def files_in(folder: str, files: Files) -> Files:
    """Return the files in the folder, by their paths relative to it."""
    if folder == ".":
        return files
    paths = dict.fromkeys(path.removeprefix(f"{folder}/") for path in files if path.startswith(f"{folder}/"))
    return LazyFiles(paths, lambda path: files[f"{folder}/{path}"])


@dataclass(frozen=True)
class Output:
    """What a command printed and wrote. The tested code can write to all of it, so parsers must not trust it."""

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
        """The last lines of the output. They are the message of a failure that no runner could parse."""
        if len(self.text) <= _TAIL_LENGTH:
            return self.text
        end = self.text[-_TAIL_LENGTH:]
        whole_lines = end.partition("\n")[2]
        return whole_lines if len(whole_lines) > _TAIL_LENGTH // 2 else end

    def plain(self, text: str) -> str:
        """Return the text without colour codes, and with paths made relative to the project."""
        text = re.sub(r"file://(/[^\s)]*)", lambda url: unquote(url[1]), _COLOUR.sub("", text))
        return text.replace(f"{self.root}/", "") if self.root else text

    def source(self, path: str) -> Source:
        return source_of(path, self.files.get(path))

    def path(self, name: str, folder: str = "") -> str:
        """Resolve a path printed by a tool to one of the project's files, or return ""."""
        name = posixpath.normpath(self.plain(name))
        for path in (posixpath.normpath(posixpath.join(folder or self.folder, name)), name):
            if path in self.files:
                return path
        endings = [path for path in self._by_name.get(posixpath.basename(name), ()) if path.endswith(f"/{name}")]
        return endings[0] if len(endings) == 1 else ""

    def places(self, text: str, folder: str = "") -> list[Location]:
        """Return each (file, line) in the project that the text mentions, in order."""
        matches = _LOCATION.finditer(self.plain(text))
        found = ((self.path(match["path"], folder), int(match["line"])) for match in matches)
        return list(dict.fromkeys(location for location in found if location[0]))

    def trace(self, text: str, folder: str = "") -> tuple[Location, ...]:
        """Return the frames of a stack trace, outermost first. Only Python prints them in that order."""
        places = self.places(text, folder)
        return tuple(places if "most recent call last" in text else reversed(places))[-_MAX_FRAMES:]

    def outcome(self, name: str, outcome: str, file: str = "", message: str = "", **more: Any) -> Outcome:
        """Build an outcome. Without `file`, the test's location is the first frame that is in a test file."""
        if not file:
            file, more["line"] = next((p for p in more.get("frames", ()) if is_test_or_settings(p[0])), ("", 0))
        inline_tests = not is_test_or_settings(file) and language_of(file).inline_tests(self.source(file))
        message = self.plain(message).strip()[:_MAX_MESSAGE_LENGTH]
        fields = {"id": name, "outcome": outcome, "file": file, "message": message, "in_source": bool(inline_tests)}
        return Outcome.model_validate(fields | more)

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
