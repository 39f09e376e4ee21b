"""The priors file: safetensors, with its format, model and layer in the metadata."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from fleet_agent.config.folders import write_atomically
from fleet_agent.errors import EnvironmentFault, InputError
from fleet_agent.models.local.loading import Model
from fleet_agent.runs.store import Run
from fleet_agent.search.priors import Lesson, Priors
from fleet_agent.search.puct import Tally

FORMAT = 1
_RUN_COPY, _TAUGHT = "priors.safetensors", "taught"


def read(path: Path, model: Model) -> Priors:
    """Read the priors. A missing file counts as empty."""
    priors = Priors(model.calibration.similarity)
    if not path.exists():
        return priors
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if int(metadata["format"]) > FORMAT:
                raise InputError(f"{path} was written by a newer fleet-agent, in format {metadata['format']}. Upgrade.")
            if any(metadata[key] != value for key, value in _compatibility(model).items()):
                raise InputError(
                    f"The priors in {path} are for {metadata['model']} at revision {metadata['revision'][:12]}, layer "
                    f"{metadata['layer']}, not for this model. Name another file with --priors."
                )
            priors.dsu.restore(file.get_tensor("states"), file.get_tensor("members").tolist())
            priors.actions = [{} for _ in range(len(priors.dsu))]
            for state, token, runs, wins in file.get_tensor("actions").tolist():
                priors.actions[state][token] = Tally(runs, wins)
    except (SafetensorError, OSError, KeyError, ValueError, IndexError, TypeError) as error:
        raise InputError(f"{path} is not a priors file, or is damaged. Name another with --priors.") from error
    return priors


def for_run(path: Path, model: Model, run: Run, first_seen: dict[Path, bytes]) -> Priors:
    """Return the priors as the command first saw them, so that the order of its tasks does not matter.

    The run keeps a copy, so `resume` gives the same result even if the file has changed.
    """
    if not (run.folder / _RUN_COPY).exists():
        run.write(_RUN_COPY, first_seen.setdefault(path, first_seen.get(path) or _dump(read(path, model), model)))
    return read(run.folder / _RUN_COPY, model)


def teach_once(path: Path, model: Model, lessons: Sequence[Lesson], run: Run) -> None:
    """Add the run's lessons to the file, except those added before the run was resumed."""
    mark = run.folder / _TAUGHT
    if new := lessons[int(mark.read_bytes()) if mark.exists() else 0 :]:
        teach(path, model, new)
        run.write(_TAUGHT, b"%d" % len(lessons))


def teach(path: Path, model: Model, lessons: Sequence[Lesson]) -> None:
    """Add the lessons to the file. A lock on the folder keeps concurrent writers apart."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            priors = read(path, model)
            priors.absorb(lessons)
            write_atomically(path, _dump(priors, model), 0o600)
        finally:
            os.close(folder)
    except OSError as error:
        raise EnvironmentFault(f"Cannot write to {path}: {error.strerror}.") from error


def _compatibility(model: Model) -> dict[str, str]:
    return {"revision": model.identity.revision, "layer": str(model.calibration.layer)}


def _dump(priors: Priors, model: Model) -> bytes:
    rows = [
        (state, token, tally.visits, int(tally.total))
        for state, known in enumerate(priors.actions)
        for token, tally in known.items()
    ]
    tensors: dict[str, np.ndarray] = {
        "states": priors.dsu.representatives.astype(np.float16),
        "members": np.array(priors.dsu.members, np.int64),
        "actions": np.array(rows, np.int64).reshape(-1, 4),
    }
    return save(tensors, {"format": str(FORMAT), "model": model.identity.model, **_compatibility(model)})
