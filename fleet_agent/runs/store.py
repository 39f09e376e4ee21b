"""Reading and writing a run folder."""

import fcntl
import json
import os
import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from fleet_agent.config.folders import runs_folder, write_atomically
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Rejection
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.chat import Reply, Request
from fleet_agent.runs.records import FORMAT, Attempt, CommandResult, Exchange, Header, Result, Screening


class Run:
    def __init__(self, folder: Path) -> None:
        """Open a stored run."""
        self.folder = folder
        self.mask: Callable[[str], str] = str
        try:
            stored = json.loads((folder / "run.json").read_bytes())
            if stored["format"] > FORMAT:
                raise InputError(f"{folder} was written by a newer fleet-agent, in format {stored['format']}. Upgrade.")
            if stored["format"] < 4 and stored["task"].get("min_confidence") == "high":
                stored["task"]["min_confidence"] = "medium"
            self.header = Header.model_validate(stored)
            self._attempts, self._screenings = _Log(folder / "attempts.jsonl"), _Log(folder / "screened.jsonl")
            self.attempts = list(map(Attempt.model_validate, self._attempts.read()))
            self.screened = list(map(Screening.model_validate, self._screenings.read()))
            self._exchanges = _Log(folder / "replies.jsonl")
            exchanges = list(map(Exchange.model_validate, self._exchanges.read()))
            self._commands = _Log(folder / "commands.jsonl")
            self.commands = {each.key: each for each in map(CommandResult.model_validate, self._commands.read())}
        except OSError as error:
            raise InputError(f"{folder} is not a run: {error.strerror}. `fleet-agent runs` lists them.") from error
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The run in {folder} is damaged: {str(error).splitlines()[0]}") from error
        self.screenings = {screening.key: screening.verdict for screening in self.screened}
        self.requests = {exchange.key: exchange.request for exchange in exchanges if exchange.request}
        self.replies = {exchange.key: exchange.reply for exchange in exchanges if exchange.reply}
        self._unreplayed: defaultdict[object, deque[Attempt]] = defaultdict(deque)
        for attempt in self.attempts:
            if attempt.diff:
                self._unreplayed[attempt.key].append(attempt)
        # Format 1's keys ignore the changes accepted earlier, so its verdicts hold only until there may have been one.
        for attempt in (attempt for attempt in self.attempts if not attempt.diff):
            self._unreplayed[attempt.site, attempt.body].append(attempt)
            if attempt.verdict.gain > 0 and not attempt.verdict.broken:
                break
        self.numbers = {attempt.key: attempt.number for attempt in self.attempts}  # by the candidate's key
        self._began = time.monotonic() - (self.attempts[-1].seconds if self.attempts else 0.0)

    @classmethod
    def create(cls, header: Header, parent: Path | None) -> "Run":
        folder = _parent_folder(parent) / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
        with _writing_to(folder):
            folder.mkdir(parents=True, mode=0o700)
            # Runs kept inside a repository must not become part of what the next run copies or commits.
            write_atomically(folder / ".gitignore", b"*\n")
            write_atomically(folder / "run.json", dump(header))
        return cls(folder)

    @property
    def result(self) -> Result | None:
        """The stored result, or None if the run is still running or was killed."""
        with suppress(OSError, ValueError):
            return Result.model_validate(json.loads((self.folder / "result.json").read_bytes()))
        return None

    @contextmanager
    def locked(self, mask: Callable[[str], str] = str) -> Iterator[None]:
        """Lock the run for writing. `mask` removes secrets from the attempts that are added."""
        self.mask = mask
        with _writing_to(self.folder):
            lock = (self.folder / "lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"The run in {self.folder} is still running.") from error
            yield

    def recall(self, candidate: Candidate) -> Evaluation | None:
        """Return the stored evaluation of a candidate, once for each time that it was tried."""
        stored = self._unreplayed.get(candidate.key)
        if not stored and candidate.trace and not candidate.baseline.changes:
            stored = self._unreplayed.get((candidate.origin.site, candidate.trace.body))
        if not stored:
            return None
        self.numbers[candidate.key] = stored[0].number
        return stored.popleft().verdict

    def add(self, attempt: Attempt) -> Attempt:
        stamp = {"number": len(self.attempts) + 1, "seconds": round(time.monotonic() - self._began, 3)}
        texts = {name: self.mask(getattr(attempt, name)) for name in ("how", "diff", "request", "head", "body")}
        has_secret = texts["body"] != attempt.body  # its tokens would give the secret away, so they are dropped
        tokens: dict[str, object] = {"pieces": [], "uncertainty": [], "trajectory": [], "fork": None}
        attempt = attempt.model_copy(update={**stamp, **texts, **(tokens if has_secret else {})})
        self._attempts.append(dump(attempt))
        self.attempts.append(attempt)
        self.numbers[attempt.key] = attempt.number
        return attempt

    def add_screenings(self, found: Mapping[Candidate, Evaluation]) -> None:
        new = [
            Screening(key=c.key, site=c.origin.site, how=self.mask(c.origin.how), verdict=seen)
            for c, seen in found.items()
        ]
        self._screenings.append(b"".join(dump(screening, with_defaults=False) for screening in new))
        self.screened += new
        self.screenings |= {screening.key: screening.verdict for screening in new}

    def recall_reply(self, request: Request) -> Reply | None:
        return self.replies.get(request.key)

    def add_exchange(self, request: Request, reply: Reply | None) -> None:
        key = request.key
        if reply:
            self._exchanges.append(dump(Exchange(key=key, reply=reply), with_defaults=False))
            self.replies[key] = reply
        elif key not in self.requests:
            self._exchanges.append(dump(Exchange(key=key, request=request), with_defaults=False))
            self.requests[key] = request

    def add_command(self, result: CommandResult) -> None:
        self._commands.append(dump(result, with_defaults=False))
        self.commands[result.key] = result

    def reject(self, why: str) -> None:
        """Rule out the patch that the run ended with."""
        with self.locked():
            result = self.result
            if not why.strip():
                raise InputError("--reject needs a reason, which is passed to the model.")
            if not (result and result.patch and (self.folder / "patch.diff").exists()):
                raise InputError(f"The run in {self.folder} ended with no patch to reject.")
            diff = (self.folder / "patch.diff").read_bytes().decode(errors="surrogateescape")
            self.amend(rejections=[*self.header.rejections, Rejection(diff=diff, why=why.strip())])
            (self.folder / "patch.diff").unlink()

    def amend(self, **fields: object) -> None:
        self.header = self.header.model_copy(update={"format": FORMAT} | fields)  # what is added is in this format
        self.write("run.json", dump(self.header))

    def write(self, name: str, content: bytes) -> Path:
        with _writing_to(self.folder):
            write_atomically(self.folder / name, content)
        return self.folder / name

    def remove(self) -> None:
        with self.locked(), _writing_to(self.folder):
            shutil.rmtree(self.folder)


class _Log:
    """An append-only file of JSON lines. An incomplete last line, left by a killed process, is ignored."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._content = path.read_bytes() if path.exists() else b""
        self._complete_bytes = self._content.rfind(b"\n") + 1

    def read(self) -> list[object]:
        """Return the lines that it had when it was opened."""
        return list(map(json.loads, self._content.split(b"\n")[:-1]))

    def append(self, lines: bytes) -> None:
        with _writing_to(self._path.parent), self._path.open("ab") as file:
            file.truncate(self._complete_bytes)
            file.write(lines)
        self._complete_bytes += len(lines)


def dump(record: BaseModel, with_defaults: bool = True) -> bytes:
    """Return the record as one line of ASCII JSON. Unlike pydantic's writer, this handles file names not in UTF-8."""
    return json.dumps(record.model_dump(exclude_defaults=not with_defaults), default=str).encode() + b"\n"


def stored_runs(parent: Path | None = None) -> list[Path]:
    """Return the runs' folders, oldest first."""
    headers = _parent_folder(parent).glob("*/run.json")
    return [path.parent for path in sorted(headers, key=lambda path: (path.parent.name[:15], path.stat().st_mtime))]


def find_run(name: str | None, parent: Path | None = None) -> Run:
    """Open a run by its folder or its id. With no name, or a folder of runs, open the latest."""
    if name and (Path(name) / "run.json").exists():
        return Run(Path(name).absolute())
    if name and not Path(name).is_dir():
        return Run(_parent_folder(parent) / name)
    parent = Path(name) if name else parent
    if not (runs := stored_runs(parent)):
        raise InputError(f"There are no runs in {_parent_folder(parent)}.")
    return Run(runs[-1])


def _parent_folder(parent: Path | None) -> Path:
    return (parent or runs_folder()).expanduser().absolute()


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvironmentFault(
            f"Cannot write to {folder}: {error.strerror}.\nFree some space, or choose another folder with --out."
        ) from error
