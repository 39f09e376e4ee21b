"""Live progress on stderr: a status line on a terminal, and plain lines anywhere else."""

import sys
from types import TracebackType

from rich.console import Console
from rich.text import Text

from fleet_agent.cli.terminal import printable, write
from fleet_agent.runs.messages import describe
from fleet_agent.runs.records import Attempt
from fleet_agent.solver import Observer


class Progress(Observer):
    def __init__(self, alone: bool = True) -> None:
        """Unless it is `alone`, other tasks write too, so there is no status line and each line names its task."""
        self._alone, self._prefix = alone, ""
        self._console = Console(stderr=True, soft_wrap=True)
        self._status = self._console.status("") if alone and sys.stderr and sys.stderr.isatty() else None
        self._best: Attempt | None = None

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._best = None
        if self._status:
            self._status.stop()

    def begin(self, task: str) -> None:
        if self._alone:
            self.say(f"task {task}")
        else:
            self._prefix = f"{task}: "

    def say(self, text: str) -> None:
        self._print(text, "dim")
        if self._status and text.startswith("downloading"):
            self._status.stop()  # the hub's client draws its own bars
        else:
            self._working("working")

    def attempt(self, attempt: Attempt, budget: int) -> None:
        verdict = attempt.verdict
        if self._best is None or verdict.reward > self._best.verdict.reward:
            self._best = attempt
        best = self._best.verdict
        score = f"{verdict.passed}/{verdict.total} passed" if verdict.total else f"reward {verdict.reward:.2f}"
        so_far = f"best {best.passed}/{best.total}" if verdict.total else f"best {best.reward:.2f}"
        line = f"attempt {attempt.number}/{budget}  {score}  {so_far}  {attempt.site}  {describe(attempt)}"
        self._print(line, "green" if verdict.clears else "")
        self._working(f"attempt {attempt.number + 1} of {budget}, {so_far}")

    def _print(self, text: str, style: str) -> None:
        if self._status:
            self._console.print(Text(printable(text), style))
        else:
            write(self._prefix + text, stream=sys.stderr)

    def _working(self, text: str) -> None:
        if self._status:
            self._status.update(Text(text))
            self._status.start()
