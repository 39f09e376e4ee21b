"""Where fleet-agent keeps its own files, and how it writes them."""

import os
import tempfile
from pathlib import Path

import platformdirs


def runs_folder() -> Path:
    return platformdirs.user_state_path("fleet-agent") / "runs"


def cache_folder() -> Path:
    return platformdirs.user_cache_path("fleet-agent")


def write_atomically(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write the file through a temporary one, so that it is never seen half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
        os.chmod(temporary, mode)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
