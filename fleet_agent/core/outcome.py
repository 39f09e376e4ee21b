"""The results of tests: of one, and of the suite."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

RUN_ONCE = -1  # the step of lines that a test runs only when it is the first in its process
COMMAND_ID = "(command)"  # the test that a command's exit code counts as
BUILD_ID = "(build)"  # the test that fails while the code does not compile
Location = tuple[str, int]  # a file and a line


class MissingResource(BaseModel, frozen=True):
    """Something that the code asked for and did not get, with the line that asked."""

    kind: str  # variable, file, folder, server, program, optional program, git's history, chmod or utime
    name: str
    file: str
    line: int


class Outcome(BaseModel, frozen=True):
    """One test's result. `broken` is a file or folder of tests that could not be collected."""

    id: str
    outcome: Literal["passed", "failed", "skipped", "timeout", "broken"]
    file: str = ""
    line: int = 0
    in_source: bool = False  # a doctest or a linter's check of a Python file, which does not make the file a test
    is_finding: bool = False  # a linter's or a type checker's, which passes once it is no longer reported
    seconds: float = 0.0
    fixture_seconds: float = 0.0
    error: str = ""
    message: str = ""
    printed: str = ""  # the end of what a failed test printed and logged
    frames: tuple[Location, ...] = ()  # the traceback inside the project, outermost first
    cause: str = ""  # the exception that led to `error`
    cause_frames: tuple[Location, ...] = ()
    compared: tuple[str, str] | None = None  # the reprs of two values that should have been equal
    variables: tuple[tuple[str, int, str], ...] = ()  # (file, line, `name = value`) in the innermost frames
    covered: dict[str, list[int]] = {}
    by_step: dict[int, dict[str, list[int]]] = {}  # of a failed test: `covered`, by the test's own line at the time
    trace_is_whole: bool = False  # it lasted until the test's end, so a line not `covered` or `untraced` did not run
    untraced: dict[str, list[int]] = {}  # lines that may have run, in functions too busy to follow throughout
    # The rest come only from a job that watches.
    missed: tuple[MissingResource, ...] = ()
    opened: tuple[str, ...] = ()  # of a failed test: files in the project, other than Python, in the order first read
    readers: dict[str, str] = {}  # for each of those, the project's file whose code read it, unless it is a template
    values: dict[str, dict[int, dict[str, list[str]]]] = {}  # file -> function's line -> expression -> kinds
    names: tuple[str, ...] = ()  # what would be accepted in place of the attribute or keyword that was refused
    homes: tuple[str, ...] = ()  # modules that have the name which was not found

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def failing(self) -> bool:
        return self.outcome not in ("passed", "skipped")

    @property
    def crashed(self) -> bool:
        """Whether it ended otherwise than by one of its own checks."""
        return self.outcome == "timeout" or self.error not in ("AssertionError", "Failed", "DocTestFailure", "")

    @property
    def shows_a_fault(self) -> bool:
        """Whether it failed by one of its checks or inside the code that it tests, and not by a mistake of its own."""
        ends_elsewhere = bool(self.frames) and self.frames[-1][0] != self.file
        return self.outcome in ("failed", "timeout") and (not self.crashed or ends_elsewhere)

    @property
    def own_line(self) -> int:
        """The line of the test's own file at which it failed, or 0."""
        return next((line for path, line in self.frames if path == self.file), 0)


@dataclass(frozen=True)
class SuiteResult:
    """Where the suite stands."""

    failing: Mapping[str, Outcome] = field(default_factory=dict)
    passing: Mapping[str, Outcome] = field(default_factory=dict)
    skipped: Mapping[str, Outcome] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # every id, as collected
    flaky: frozenset[str] = frozenset()
    blocked: Mapping[str, str] = field(default_factory=dict)  # tests that the sandbox keeps from running, and why
    earlier: tuple[str, ...] = ()  # tests that must run first, since a failing one needs the state that they leave
    collects_all: bool = False  # a test fails only once other test files have been imported
    touched: frozenset[str] = frozenset()  # files that the suite changes by itself
    sentinels: tuple[str, ...] = ()  # passing tests that have caught a candidate, and so run for every later one
    missed: tuple[MissingResource, ...] = ()  # while the tests were being collected
    import_calls: frozenset[Location] = frozenset()  # the first lines of the functions that ran then
    has_threads: bool = False  # importing the tests starts a thread, so they cannot run in a fork
    start_seconds: float = 0.0  # that a new process took outside its tests, as for imports
    fixture_seconds: float = 0.0  # of the slowest set-up. Any test that runs first may have to pay for it
    unused_variables: frozenset[str] = frozenset()  # withheld ones that were seen to change no failure

    @property
    def findings(self) -> tuple[str, ...]:
        """The ids that pass by not being reported: each finding's, and the build's."""
        return tuple(name for name, o in {**self.passing, **self.failing}.items() if o.is_finding or name == BUILD_ID)

    def files_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return the files to collect to reach these tests, or none if that takes the whole suite."""
        if self.collects_all:
            return ()
        known = {**self.skipped, **self.passing, **self.failing}
        files = tuple(dict.fromkeys(known[name].file for name in names))
        return files if all(path.endswith(".py") and not path.startswith("..") for path in files) else ()
