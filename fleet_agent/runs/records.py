"""The files of a run folder. docs/runs.md describes them; a change of meaning needs a new FORMAT."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, model_validator

from fleet_agent.config.task import Task
from fleet_agent.core.candidate import Fork
from fleet_agent.core.conclusion import Rejection
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.meter import Timings as Timings
from fleet_agent.diagnosis.causes import Cause
from fleet_agent.errors import EnvironmentFault, FleetError
from fleet_agent.models.chat import Reply, Request, Steering

FORMAT = 4
Status = Literal["solved", "nothing_to_fix", "unsolved", "error", "unverified", "interrupted"]
Limit = Literal["time", "attempts"]
JobKind = Literal["search", "report", "verify"]  # a search that is given a report writes a test if none fails
EXIT_CODES = {"solved": 0, "nothing_to_fix": 0, "unsolved": 1, "unverified": 4, "interrupted": 130}


class EarlierPatch(BaseModel, frozen=True):
    """The patch that a follow-up builds on."""

    diff: str
    is_applied: bool  # if not, it is applied to a copy of the user's files
    doubts: list[str] = []  # that kept it from being accepted


class Header(BaseModel, frozen=True):
    """run.json"""

    format: int = FORMAT
    version: str
    created: str
    origin: str
    task: Task
    files: dict[str, str]  # a digest of each file of the repository
    model: str = ""
    model_digest: str = ""  # of its revision, precision and calibration
    job: JobKind = "search"
    rejections: list[Rejection] = []
    earlier: EarlierPatch | None = None
    apply: bool = False
    branch: str | None = None


class Attempt(BaseModel, frozen=True):
    """One line of attempts.jsonl"""

    number: int = 0
    seconds: float = 0.0  # since the run began
    site: str
    generator: str = "model"
    how: str
    key: str
    diff: str = ""  # against its baseline. Empty for an attempt of format 1
    request: str  # this and the next five are empty unless the model wrote it
    head: str  # the prefilled start of the reply
    body: str  # the span's new text
    pieces: list[str]  # the reply, token by token
    uncertainty: list[float]  # for each piece, 1 minus the probability of the model's likeliest token there
    fork: Fork | None = None
    exchange: str = ""  # in a conversation, the key of its request. `body` is then the whole reply
    trajectory: list[tuple[int, int]] = []  # (position, state). States are numbered within a site
    verdict: Evaluation


class Screening(BaseModel, frozen=True):
    """One line of screened.jsonl"""

    key: str
    site: str
    how: str
    verdict: Evaluation


class Exchange(BaseModel, frozen=True):
    """One line of replies.jsonl: either a request or its reply."""

    key: str
    request: Request | None = None
    reply: Reply | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_3(cls, line: Any) -> Any:
        """Restore a temperature of 0, which format 3 left out. A resumed run mixes formats, so the key decides."""
        request = line.get("request") if isinstance(line, dict) else None
        if isinstance(request, dict) and Request.model_validate(request).key != line.get("key"):
            return line | {"request": {"temperature": 0.0} | request}
        return line


class CommandResult(BaseModel, frozen=True):
    """One line of commands.jsonl: a command that the model ran."""

    key: str  # of the command and the edits that it ran on
    command: str
    output: str
    code: int | None = None
    stopped: str = ""  # the limit that ended it
    touched: list[str] = []  # the files that it made, changed or deleted
    written: dict[str, str] = {}  # the text of those that may join the patch


class LeftOutEdit(BaseModel, frozen=True):
    path: str
    reason: str


class Tokens(BaseModel, frozen=True):
    prompt: int = 0
    reply: int = 0


class Alternative(BaseModel, frozen=True):
    """One of the result's `candidates`."""

    attempt: int
    patch: Path
    evidence: list[str]


class Result(BaseModel, frozen=True):
    """result.json, the line that --json prints, and what `solve` and `fix` return."""

    status: Status
    exit_code: int
    attempts: int = 0
    seconds: float = 0.0
    run_dir: Path | None = None
    patch: Path | None = None
    verified: bool = False  # in a fresh sandbox, the patch fixes `fixed` and breaks nothing
    fixed: list[str] = []
    failing: list[str] = []
    flaky: list[str] = []
    warnings: list[str] = []
    error: str | None = None
    task: str = ""
    root: Path | None = None  # where `git apply` takes the patch
    model: str = ""
    sandbox: str = ""
    judge: str = ""
    applied: bool = False
    branch: str | None = None
    pull_request: str | None = None
    candidates: list[Alternative] = []
    confidence: Literal["high", "medium", "low"] | None = None
    unchecked: list[str] = []  # what keeps the confidence from being high
    not_run: list[str] = []  # the warnings about tests that the final check left out
    reviewed: bool = False  # a model reviewed the patch and accepted it
    untested_lines: list[str] | None = None  # changed lines that no test runs, as `path:line`. None if unknown
    diagnosis: list[Cause] = []
    test_patch: Path | None = None
    screened: int = 0
    skipped: list[str] = []
    kept: list[int] = []  # the attempts that make up the patch
    generators: list[str] = []  # and where they came from
    ruled_out: dict[str, int] = {}  # for each site, the edits that were tried there and failed
    limit: Limit | None = None  # that ended the search, if one did
    steering: Steering | None = None  # what FLEET could read from the model
    tokens: Tokens = Tokens()
    timings: Timings = Timings()
    new_tests: list[str] = []  # that the patch adds
    tests_run: int = 0  # by the final check
    searched: bool = True  # false for `verify`
    explanation: str = ""  # the model's own words on the cause and the fix, or on why it stopped
    left_out: list[LeftOutEdit] = []  # edits that the model made and the patch lacks
    requests: int = 0  # that the model answered

    def with_warning(self, warning: str) -> "Result":
        return self.model_copy(update={"warnings": [*self.warnings, warning]})


def failure(error: FleetError | OSError, result: Result | None = None) -> Result:
    """Return the result of a run that `error` ended, keeping whatever `result` already says."""
    code = error.exit_code if isinstance(error, FleetError) else EnvironmentFault.exit_code
    result = result or Result(status="error", exit_code=code)
    return result.model_copy(update={"status": "error", "exit_code": code, "error": str(error)})


def interruption(result: Result | None = None) -> Result:
    update = {"status": "interrupted", "exit_code": EXIT_CODES["interrupted"]}
    return result.model_copy(update=update) if result else Result.model_validate(update)
