"""A file of finished trials, one per line. It lets a benchmark resume, and several processes share the work."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from fleet_agent.bench.case_trials import CaseTrial
from fleet_agent.bench.trials import Trial
from fleet_agent.config.settings import from_environment
from fleet_agent.errors import EnvironmentFault

_FORMAT = 1
Kind = TypeVar("Kind", Trial, CaseTrial)


class Journal(Generic[Kind]):
    def __init__(self, folder: Path, conditions: Any, kind: type[Kind]) -> None:
        """The file is named by a hash of `conditions`, so a change to their repr makes stored journals unusable."""
        digest = hashlib.sha256(repr(conditions).encode(errors="replace")).hexdigest()[:12]
        self.path = folder / f"bench-{digest}.jsonl"
        self.folder = folder / f"bench-{digest}"  # for the trials' patches, runs and replies
        self._kind: type[Kind] = kind

    def read(self) -> dict[tuple[str, str], Kind]:
        trials = {}
        for line in self.path.read_bytes().split(b"\n") if self.path.exists() else ():
            with suppress(ValueError):  # an incomplete line, from a killed process
                trial = self._kind.model_validate(json.loads(line))
                trials[trial.problem, trial.strategy] = trial
        return trials

    def add(self, trial: Kind) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(b"\n" + json.dumps({"format": _FORMAT, **trial.model_dump()}).encode())
        except OSError as error:
            raise EnvironmentFault(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error


def environment_settings() -> list[Any]:
    """Return the settings that come from environment variables, which are part of a journal's conditions."""
    return [layer.model_dump(exclude_unset=True) for layer in from_environment()]
