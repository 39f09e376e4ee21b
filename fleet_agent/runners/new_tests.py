"""Choose a path for a new test file, and a command that runs it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from fleet_agent.runners.output import Files, files_in
from fleet_agent.runners.registry import PYTEST, RUNNERS, detected_command, plan_for
from fleet_agent.runners.runner import Runner
from fleet_agent.runners.shell import in_folders, relative

TEST_DEFINITION = re.compile(r"\bdef test|^func Test|#\[(\w+::)?test\b|^[ \t]*(it|test)[(.]", re.M)


def new_test_path(files: Files, beside: str, name: str) -> str:
    """Return the path for a test file of this name, near another test file or the code that it tests."""
    return next(iter(_runners_for(beside)), PYTEST).new_test_path(files, PurePosixPath(beside), name).as_posix()


def command_for(files: Files, tests: Sequence[str], given: str = "") -> str:
    """Return a command that runs only these test files, from their project's folder, or "".

    `given` is the user's command. Runners that cannot be detected, such as Django's, adapt that one.
    """
    if adapted := plan_for(given, files).runner.for_files(given, tests):
        return adapted
    for folder in map(str, PurePosixPath(tests[0]).parents):
        for runner in _runners_for(tests[0]):
            if folder != "." and f"{folder}/{runner.manifest}" not in files:
                continue
            arguments = runner.arguments_for([relative(path, folder) for path in tests])
            if command := runner.detect(files_in(folder, files), arguments):
                return in_folders({folder: command} | ({} if folder == "." else {".": ""}))
    return ""


def also_running(command: str, files: Files, tests: Sequence[str]) -> str:
    """Return a command that also runs these test files, in case the given one selects only some tests."""
    if not tests or command == detected_command(files):
        return command
    return " && ".join(filter(None, [command_for(files, tests, command), command]))


def _runners_for(path: str) -> list[Runner]:
    return [runner for runner in RUNNERS if path.endswith(runner.suffixes)]
