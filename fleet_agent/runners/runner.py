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
    program = ""  # a pattern for the words by which a command starts it
    test_file = ""  # a pattern for the paths of test files, if it takes those as arguments
    suffixes: tuple[str, ...] = ()  # of the files in which its tests are written
    manifest = ""  # the file that marks a project's folder
    compiles = False  # a run includes a build, which may be slow the first time
    lints = False  # it reports findings, and runs no tests
    may_hide_findings = True  # a run that fails for no known reason may have left out findings, or a build's errors

    def detect(self, files: Files, arguments: Sequence[str] = ()) -> str | None:
        """Return the command that runs this project's tests with the user's arguments, if this is its runner."""
        return None

    def for_files(self, command: str, test_files: Sequence[str]) -> str:
        """Return the user's command for other test files, or for all, if the detected one would not run them."""
        return ""

    def new_test_path(self, files: Files, beside: PurePosixPath, name: str) -> PurePosixPath:
        """Return where a new test file goes, so that the runner finds it. `beside` is a test file, or the code."""
        marker = re.search(r"[._-](test|spec)$", beside.stem)
        return beside.parent / f"{name}{marker[0] if marker else '.test'}{beside.suffix}"

    def arguments_for(self, tests: Sequence[str]) -> list[str]:
        """Return the arguments that choose these test files."""
        return list(tests)

    def recognises(self, command: str) -> bool:
        return bool(self.program and re.search(named(self.program), command))

    def script(self, command: str) -> str:
        """Return the shell script that runs the command so that `read` can follow it."""
        return command

    def fix_script(self, command: str) -> str:
        """Return the script by which the tool makes its own safe fixes, or nothing if it has none."""
        return ""

    def parts(self, output: Output) -> Iterator[tuple["Runner", Output]]:
        """Yield the output of each step of the command, with the runner that reads it."""
        yield self, output

    def read(self, output: Output) -> Iterable[Outcome]:
        """Return a result for each test, under an id that stays the same when the code is edited."""
        return ()

    def lacks(self, output: Output) -> str:
        """If the run failed for lack of a dependency, say which, and how to install it."""
        return ""

    def with_options(self, command: str, options: str) -> str:
        """Give the options to each start of the program. Their reports are numbered, so that none is overwritten."""
        numbered = (options.replace("$FLEET_REPORT", f"$FLEET_REPORT.{number:03}") for number in count())
        return re.sub(named(self.program), lambda found: f"{found[0]} {next(numbered)}", command)


def named(program: str) -> str:
    """Return a pattern for the program as a word of a command, with or without its folder."""
    return rf"(?<![\w.=-])(?:{program})(?![\w./:=-])"


def json_lines(text: str) -> Iterator[dict[str, Any]]:
    """Yield the object on each line that has one."""
    for line in text.split("\n"):
        with suppress(ValueError, RecursionError):
            if line.startswith("{"):
                yield json.loads(line)
