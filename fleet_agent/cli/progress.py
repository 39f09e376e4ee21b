"""Live progress on stderr: a status line on a terminal, and plain lines anywhere else."""

import sys
from types import TracebackType

from rich.console import Console
from rich.text import Text

from fleet_agent.cli.terminal import printable, write
from fleet_agent.runs.messages import attempt_line
from fleet_agent.runs.observer import Lines
from fleet_agent.runs.records import Attempt


class Progress(Lines):
    def __init__(self, alone: bool = True, verbose: bool = False) -> None:
        """Unless it is `alone`, other tasks write too, so there is no status line and each line names its task."""
        self._alone, self._prefix, self._verbose = alone, "", verbose
        super().__init__(lambda text: self._print(text, ""))
        self._console = Console(stderr=True, soft_wrap=True)
        self._status = self._console.status("") if alone and sys.stderr and sys.stderr.isatty() else None
        if self._status:
            self.seconds_between_counts = 0.2

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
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

    def detail(self, text: str) -> None:
        if self._verbose:
            self._print(text, "dim")
        else:
            self._working(text.partition("\n")[0])

    def count(self, text: str) -> None:
        self._working(text) if self._status else self._print(text, "dim")

    def attempt(self, attempt: Attempt, budget: int, failing: int) -> None:
        self._print(attempt_line(attempt, budget, failing), "green" if attempt.verdict.clears else "")
        self._working(f"searching, after {attempt.number} of {budget} attempts")

    def _print(self, text: str, style: str) -> None:
        if self._status:
            self._console.print(Text(printable(text), style))
        else:
            write(self._prefix + text, stream=sys.stderr)

    def _working(self, text: str) -> None:
        if self._status:
            self._status.update(Text(printable(text)))
            self._status.start()
