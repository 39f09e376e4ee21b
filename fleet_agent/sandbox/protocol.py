"""What goes into a sandbox and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import BaseModel

from fleet_agent.core.files import File, Store
from fleet_agent.core.outcome import Location, MissingResource, Outcome
from fleet_agent.errors import EnvironmentFault
from fleet_agent.runners.registry import ANY_COMMAND
from fleet_agent.runners.runner import Runner

MAX_PROCESSES = 256  # threads count too


class SandboxFault(EnvironmentFault):
    """The sandbox itself failed. It says nothing about the code that it was running."""


@dataclass(frozen=True)
class Project:
    """What a sandbox holds."""

    files: Mapping[str, File]
    roots: tuple[str, ...] = (".",)  # folders of the copy that go first on the import path
    packages: tuple[str, ...] = ()  # top-level modules that must be imported from the copy
    memory: int = 2 * 2**30
    late_roots: tuple[str, ...] = ()  # and those that go last
    folder: str = "."  # the repository's place below the top of the copy
    surroundings: Mapping[str, File] = field(default_factory=dict)  # .git, empty folders, and files under `..`
    environment: Mapping[str, str] = field(default_factory=dict)  # harmless variables
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # those whose values are never shown
    secrets: tuple[str, ...] = field(default=(), repr=False)  # values in its files that are never shown either
    name: str = "project"  # of the copy's top folder
    aliases: Mapping[str, str] = field(default_factory=dict)  # module -> its folder, or its file without `.py`
    caches: tuple[str, ...] = ()  # variables that each get a folder which outlives a job, for a compiler's work
    node_modules: Mapping[str, str] = field(default_factory=dict)  # such a folder of the copy -> where it is installed
    store: Store | None = field(default=None, compare=False)  # if given, it holds each `StoredFile` of these

    @property
    def hidden(self) -> list[str]:
        """All that is masked in what comes out of the sandbox."""
        return [*self.variables.values(), *self.secrets]


@dataclass(frozen=True)
class Region:
    """New text for the lines of one function. With `last` before `first`, it is imports to insert."""

    path: str
    first: int
    last: int
    text: str
    encoding: str
    owner: str = ""  # the class that holds the function


@dataclass(frozen=True)
class Screening:
    """Patches to try one after another, in forks of a process that has collected the tests once."""

    patches: Sequence[Sequence[Region]]
    tests: tuple[str, ...]  # run up to the first that fails
    guards: tuple[str, ...] = ()  # likewise, for a patch that gets further in `tests` than the baseline does
    earlier: tuple[str, ...] = ()  # run first, for the state that they leave
    lines: Mapping[str, int] = field(default_factory=dict)  # where each of `tests` fails in the baseline
    limits: Mapping[str, float] = field(default_factory=dict)
    spin: float = 0.0  # a shorter limit, for a test that stays in one call of the project or keeps growing
    stops_at: int = 0  # the line of its own at which the first of `tests` fails in the baseline, by a check or a crash
    alone: bool = False  # each patch gets a fork of its own
    probe: bool = False  # compare the patches on calls recorded from the tests, in place of testing them


@dataclass(frozen=True)
class Job:
    """One test run. Either pytest `arguments` or a shell `command`."""

    arguments: tuple[str, ...] = ()
    command: str = ""
    runner: Runner = ANY_COMMAND  # reads the command's output
    findings: tuple[str, ...] = ()  # ids that pass if the command no longer reports them
    rewrites: bool = False  # return the files that the command has made or changed
    edits: Mapping[str, bytes | None] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)  # for this run alone, and never secret
    withholds_variables: bool = False  # run without the user's `--env` values
    only: tuple[str, ...] | None = None  # run these ids, in this order
    files: tuple[str, ...] = ()  # collect these in place of the arguments' paths
    first: tuple[str, ...] = ()  # the tests of these files run before the rest
    skip: tuple[str, ...] = ()
    known: tuple[str, ...] = ()  # the first run's ids, by which cases whose ids vary are named
    stop_if_failed: tuple[str, ...] = ()  # stop once all of these have failed, or any test times out
    timeout: float = 30.0  # seconds for a test, or for a command
    limits: Mapping[str, float] = field(default_factory=dict)  # seconds, for particular tests
    fixtures: float = 0.0  # further seconds for a test's set-up
    total: float = 4 * 3600.0
    trace: int = 0  # calls and lines, in each phase of a test, for which to record its lines
    trace_total: int = 0  # if given, many tests get less than `trace`: an even share of this
    traced: tuple[str, ...] | None = None  # if given, only these tests are
    watch: bool = False  # also record other processes' lines, kinds of value, and what each test missed
    keep_bytecode: bool = False  # only for the user's own code: keep its bytecode, and return that and the build cache
    bytecode: Mapping[str, bytes] = field(default_factory=dict)  # that another sandbox has kept, to keep here too
    cache: str = field(default="", repr=False)  # likewise, a build cache
    screening: Screening | None = None


class Screened(BaseModel, frozen=True):
    """The result for one patch of a screening."""

    swapped: bool = True  # if not, nothing was run
    passed: int = 0  # of `tests`
    failure: Outcome | None = None  # of the first of `tests` that failed
    broken: str = ""  # a guard that failed


class Probed(BaseModel, frozen=True):
    """The calls that a probe made, and each program's results: the baseline's twice, and then each patch's."""

    inputs: list[tuple[str, bool, bool]] = []  # the call, whether a failing test made it, and whether it was varied
    results: list[list[str]] = []


@dataclass(frozen=True)
class Report:
    outcomes: Mapping[str, Outcome]
    collected: tuple[str, ...] = ()
    output: str = ""
    code: int | None = None
    seconds: float = 0.0  # for which the job's process ran
    stopped: str = ""  # the limit that ended the job: time, memory, processes or output
    touched: tuple[str, ...] = ()  # files of the copy that the job changed, except those that a test rewrote by itself
    outside_imports: Mapping[str, str] = field(default_factory=dict)  # packages imported from outside the copy
    missed: tuple[MissingResource, ...] = ()  # during collection
    screened: tuple[Screened, ...] = ()
    probed: Probed = field(default_factory=Probed)
    bytecode: Mapping[str, bytes] = field(default_factory=dict)
    import_calls: frozenset[Location] = frozenset()  # functions that ran during collection, in a job that watches
    has_threads: bool = False  # collection left a thread running
    cache: str = field(default="", repr=False)
    rewritten: Mapping[str, bytes] = field(default_factory=dict)
    lacks: str = ""  # a dependency that the command could not find, with advice


class Sandbox(Protocol):
    description: str

    def run(self, job: Job) -> Report:
        """Run a job on a clean copy. Raises SandboxFault only after a new sandbox has failed too."""

    def close(self) -> None:
        """Leave nothing behind. Another thread may call this to end a job."""


class SandboxMaker(Protocol):
    def __call__(self, seed: int = 0) -> Sandbox:
        """Return a fresh sandbox, whose Python has this hash seed."""
