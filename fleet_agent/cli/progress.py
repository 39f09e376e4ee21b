"""Live progress on stderr: a status line on a terminal, and plain lines anywhere else."""

import sys
import time
from collections import deque
from types import TracebackType

from rich.console import Console
from rich.text import Text

from fleet_agent.cli.terminal import printable, write
from fleet_agent.runs.messages import attempt_line
from fleet_agent.runs.observer import Lines
from fleet_agent.runs.records import Attempt

_RATE_SECONDS = 5.0


class StatusLine:
    """The stage, the time so far, the model's speed and the latest activity. It is redrawn at each refresh."""

    def __init__(self) -> None:
        self.stage, self.activity = "starting", ""
        self._began = time.monotonic()
        self._arrivals: deque[tuple[float, int]] = deque(maxlen=2000)

    def add_tokens(self, count: int) -> None:
        self._arrivals.append((time.monotonic(), count))

    def __rich__(self) -> Text:
        now = time.monotonic()
        minutes, seconds = divmod(int(now - self._began), 60)
        recent = [(moment, count) for moment, count in list(self._arrivals) if now - moment < _RATE_SECONDS]
        rate = ""
        if recent and now - recent[0][0] >= 1:
            rate = f"{sum(count for _, count in recent[1:]) / (now - recent[0][0]):.0f} tokens/s"
        parts = (self.stage, f"{minutes}:{seconds:02}", rate, self.activity)
        return Text(printable(" · ".join(filter(None, parts))), no_wrap=True, overflow="ellipsis")


class Progress(Lines):
    def __init__(self, alone: bool = True, verbose: bool = False) -> None:
        """If not `alone`, other tasks print too. There is then no status line, and each line names its task."""
        self._alone, self._prefix, self._verbose = alone, "", verbose
        super().__init__(lambda text: self._print(text, ""))
        self._console = Console(stderr=True, soft_wrap=True)
        self._line = StatusLine()
        self._status = self._console.status(self._line) if alone and sys.stderr and sys.stderr.isatty() else None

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
        if text != self._line.stage:  # the stage is already shown
            self._print(text, "dim")
        if self._status and text.startswith("downloading"):
            self._status.stop()  # the hub's client draws its own bars
        else:
            self._working("")

    def detail(self, text: str) -> None:
        if self._verbose:
            self._print(text, "dim")
        else:
            self._working(text.partition("\n")[0])

    def stage(self, name: str) -> None:
        if not self._status and name != self._line.stage:
            self._print(name, "")
        self._line.stage = name
        self._working("")

    def tokens(self, count: int) -> None:
        if self._status:
            self._line.add_tokens(count)
        else:
            super().tokens(count)

    def attempt(self, attempt: Attempt, budget: int, failing: int) -> None:
        self._print(attempt_line(attempt, budget, failing), "green" if attempt.verdict.clears else "")
        self._working(f"after {attempt.number} of {budget} attempts")

    def _print(self, text: str, style: str) -> None:
        if self._status:
            self._console.print(Text(printable(text), style))
        else:
            write(self._prefix + text, stream=sys.stderr)

    def _working(self, activity: str) -> None:
        self._line.activity = activity
        if self._status:
            self._status.start()
