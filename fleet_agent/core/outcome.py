"""Test results, for one test and for the whole suite."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

RUN_ONCE = -1  # the `by_step` key for lines that run only for the first test in a process
COMMAND_ID = "(command)"  # a pseudo-test for the command's exit code
BUILD_ID = "(build)"  # a pseudo-test that fails while the code does not compile
Location = tuple[str, int]  # a file and a line


class MissingResource(BaseModel, frozen=True):
    """Something that the tested code looked for and did not find, with the line that looked for it."""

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
    in_source: bool = False  # `file` is a source file, not a test file: a doctest or a lint check
    is_finding: bool = False  # reported by a linter or a type checker; passes once it is no longer reported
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
    trace_is_whole: bool = False  # tracing never stopped, so a line not in `covered` or `untraced` did not run
    untraced: dict[str, list[int]] = {}  # lines that may have run, in functions too hot to trace fully
    # The remaining fields are set only by a job with `watch=True`.
    missed: tuple[MissingResource, ...] = ()
    opened: tuple[str, ...] = ()  # of a failed test: files in the project, other than Python, in the order first read
    readers: dict[str, str] = {}  # for each of those, the project's file whose code read it, unless it is a template
    values: dict[str, dict[int, dict[str, list[str]]]] = {}  # file -> function's line -> expression -> kinds
    names: tuple[str, ...] = ()  # valid alternatives to the attribute or keyword that the error names
    homes: tuple[str, ...] = ()  # modules that define the name that was not found

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def failing(self) -> bool:
        return self.outcome not in ("passed", "skipped")

    @property
    def crashed(self) -> bool:
        """Whether it timed out or raised an exception other than a failed assertion."""
        return self.outcome == "timeout" or self.error not in ("AssertionError", "Failed", "DocTestFailure", "")

    @property
    def shows_a_fault(self) -> bool:
        """Whether it failed on an assertion or inside the tested code, and not from an error in the test."""
        ends_elsewhere = bool(self.frames) and self.frames[-1][0] != self.file
        return self.outcome in ("failed", "timeout") and (not self.crashed or ends_elsewhere)

    @property
    def own_line(self) -> int:
        """The line of the test's own file at which it failed, or 0."""
        return next((line for path, line in self.frames if path == self.file), 0)


@dataclass(frozen=True)
class SuiteResult:
    """The results of all tests."""

    failing: Mapping[str, Outcome] = field(default_factory=dict)
    passing: Mapping[str, Outcome] = field(default_factory=dict)
    skipped: Mapping[str, Outcome] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # every id, as collected
    flaky: frozenset[str] = frozenset()
    blocked: Mapping[str, str] = field(default_factory=dict)  # tests that cannot run in the sandbox, and why
    earlier: tuple[str, ...] = ()  # tests that must run first, since a failing one needs the state that they leave
    collects_all: bool = False  # a test fails only once other test files have been imported
    touched: frozenset[str] = frozenset()  # files that the suite changes by itself
    sentinels: tuple[str, ...] = ()  # passing tests that a candidate broke; they run for all later candidates
    missed: tuple[MissingResource, ...] = ()  # while the tests were being collected
    import_calls: frozenset[Location] = frozenset()  # the first line of each function that ran during collection
    has_threads: bool = False  # importing the tests starts a thread, so they cannot run in a fork
    start_seconds: float = 0.0  # start-up time of a test process, including imports
    fixture_seconds: float = 0.0  # the slowest set-up, which whichever test runs first may have to wait for
    unused_variables: frozenset[str] = frozenset()  # withheld environment variables that affect no failure

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Every test's outcome, by id."""
        return {**self.skipped, **self.passing, **self.failing}

    @property
    def findings(self) -> tuple[str, ...]:
        """The ids of linter findings and of the build. These pass when they are no longer reported."""
        return tuple(name for name, o in {**self.passing, **self.failing}.items() if o.is_finding or name == BUILD_ID)

    def files_of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return the files that hold these tests, or () if the whole suite must be collected."""
        if self.collects_all:
            return ()
        known = self.outcomes
        files = tuple(dict.fromkeys(known[name].file for name in names))
        return files if all(path.endswith(".py") and not path.startswith("..") for path in files) else ()
