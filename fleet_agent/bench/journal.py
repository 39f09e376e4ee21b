"""Finished trials, one to a line, so that a bench goes on after a kill and several processes can share it."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from fleet_agent.bench.case_trials import CaseTrial
from fleet_agent.bench.trials import Trial
from fleet_agent.errors import EnvironmentFault

_FORMAT = 1


Kind = TypeVar("Kind", Trial, CaseTrial)


class Journal(Generic[Kind]):
    def __init__(self, folder: Path, conditions: Any, kind: type[Kind]) -> None:
        """Only trials made under equal `conditions` share a file."""
        digest = hashlib.sha256(repr(conditions).encode(errors="replace")).hexdigest()[:12]
        self.path = folder / f"bench-{digest}.jsonl"
        self._kind: type[Kind] = kind

    def read(self) -> dict[tuple[str, str], Kind]:
        trials = {}
        for line in self.path.read_bytes().split(b"\n") if self.path.exists() else ():
            with suppress(ValueError):  # a line that a kill cut short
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
