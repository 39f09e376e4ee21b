"""What goes into a sandbox and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel

from fleet_agent.errors import EnvironmentFault

MAX_PROCESSES = 256  # threads count too
RUN_ONCE = -1  # the step of lines that a test runs only when it is the first in its process


class SandboxFault(EnvironmentFault):
    """The sandbox itself failed. It says nothing about the code that it was running."""


class File(NamedTuple):
    mode: int  # with the file type: regular or link
    content: bytes


@dataclass(frozen=True)
class Project:
    """What a sandbox holds."""

    files: Mapping[str, File]
    roots: tuple[str, ...] = (".",)  # folders of the copy that go first on the import path
    packages: tuple[str, ...] = ()  # top-level modules that must be imported from the copy
    memory: int = 2 * 2**30


@dataclass(frozen=True)
class Job:
    """One test run. Either pytest `arguments` or a shell `command`."""

    arguments: tuple[str, ...] = ()
    command: str = ""
    edits: Mapping[str, bytes] = field(default_factory=dict)
    only: tuple[str, ...] | None = None  # run these ids, in this order
    files: tuple[str, ...] = ()  # collect these in place of the arguments' paths
    skip: tuple[str, ...] = ()
    hopeful: tuple[str, ...] = ()  # stop once all of these have failed, or any test times out
    timeout: float = 30.0  # seconds for a test, or for a command
    limits: Mapping[str, float] = field(default_factory=dict)  # seconds, for particular tests
    total: float = 4 * 3600.0
    trace: int = 0  # events for which to record each test's lines
    keep_bytecode: bool = False  # only for the user's own code: it is the one thing that outlives a job


class Outcome(BaseModel, frozen=True):
    """One test's result. `broken` is a file or folder of tests that could not be collected."""

    id: str
    outcome: Literal["passed", "failed", "skipped", "timeout", "broken"]
    file: str = ""
    line: int = 0
    seconds: float = 0.0
    error: str = ""
    message: str = ""
    frames: tuple[tuple[str, int], ...] = ()  # the traceback inside the project, outermost first
    covered: dict[str, list[int]] = {}
    by_step: dict[int, dict[str, list[int]]] = {}  # of a failed test: `covered`, by the test's own line at the time
    trace_is_whole: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome == "passed"

    @property
    def failing(self) -> bool:
        return self.outcome not in ("passed", "skipped")


@dataclass(frozen=True)
class Report:
    outcomes: Mapping[str, Outcome]
    collected: tuple[str, ...] = ()
    output: str = ""
    code: int | None = None
    stopped: str = ""  # the limit that ended the job: time, memory, processes or output
    touched: tuple[str, ...] = ()  # files of the copy that the job changed
    strays: Mapping[str, str] = field(default_factory=dict)  # packages imported from outside the copy


class Sandbox(Protocol):
    description: str

    def run(self, job: Job) -> Report:
        """Run a job on a clean copy. Raises SandboxFault only after a new sandbox has failed too."""

    def close(self) -> None:
        """Leave nothing behind. Another thread may call this to end a job."""
