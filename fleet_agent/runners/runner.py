"""The interface to a tool that runs tests or checks code."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from fleet_agent.core.outcome import Outcome
from fleet_agent.runners.output import Files, Output


class Runner:
    program = ""  # matches the program in a command line
    test_file = ""  # matches test file paths, if the program takes those as arguments
    suffixes: tuple[str, ...] = ()  # of its test files
    manifest = ""  # the file that marks a project's folder
    compiles = False  # a run includes a build, which may be slow the first time
    lints = False  # it reports findings, and runs no tests
    may_hide_findings = True  # if it fails for an unknown reason, findings or build errors may be missing

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        """Return the command that runs the project's tests with the user's arguments, or None if not applicable."""
        return None

    def for_files(self, command: str, test_files: Sequence[str]) -> str:
        """Adapt the user's command to run these test files, or all if there are none. Return "" if unsupported."""
        return ""

    def new_test_path(self, files: Files, beside: PurePosixPath, name: str) -> PurePosixPath:
        """Return a path for a new test file that the runner will find. `beside` is a related test or source file."""
        marker = re.search(r"[._-](test|spec)$", beside.stem)
        return beside.parent / f"{name}{marker[0] if marker else '.test'}{beside.suffix}"

    def arguments_for(self, tests: Sequence[str]) -> list[str]:
        """Return the arguments that choose these test files."""
        return list(tests)

    def recognises(self, command: str) -> bool:
        return bool(self.program and re.search(program_pattern(self.program), command))

    def script(self, command: str) -> str:
        """Return a shell script that runs the command with output that `read` can parse."""
        return command

    def fix_script(self, command: str) -> str:
        """Return a shell script that applies the tool's safe automatic fixes, or "" if it has none."""
        return ""

    def parts(self, output: Output) -> Iterator[tuple["Runner", Output]]:
        """Yield the output of each step of the command, with the runner that reads it."""
        yield self, output

    def read(self, output: Output) -> Iterable[Outcome]:
        """Return a result for each test, under an id that stays the same when the code is edited."""
        return ()

    def lacks(self, output: Output) -> str:
        """If the run failed because a dependency is missing, return its name and how to install it."""
        return ""

    def with_options(self, command: str, options: str) -> str:
        """Add the options to each call of the program. Report files are numbered, so that none is overwritten."""
        numbered = (options.replace("$FLEET_REPORT", f"$FLEET_REPORT.{number:03}") for number in count())
        return re.sub(program_pattern(self.program), lambda found: f"{found[0]} {next(numbered)}", command)


def program_pattern(program: str) -> str:
    """Return a regex that matches the program as a whole word in a command, with or without its folder."""
    return rf"(?<![\w.=-])(?:{program})(?![\w./:=-])"


def json_lines(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON object on each line, skipping other lines."""
    for line in text.split("\n"):
        with suppress(ValueError, RecursionError):
            if line.startswith("{"):
                yield json.loads(line)
