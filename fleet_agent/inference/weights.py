"""Finding a model's files: in a folder, in the hub's cache, or by download."""

import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

from fleet_agent.errors import EnvironmentFault, InputError

# Top-level files only, and no pickles.
_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_UNWANTED = ["*/*"]


def locate(name: str, say: Callable[[str], None]) -> tuple[Path, str]:
    """The model's folder and revision. A complete cached copy is used without asking the network."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder, _stamp(folder)
    found = cached(name)
    if found is None:
        found = _download(name, say)
    return found, found.name


def cached(name: str) -> Path | None:
    try:
        found = snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED, local_files_only=True)
    except (OSError, ValueError):
        return None
    folder = Path(str(found))
    index = folder / "model.safetensors.index.json"
    shards = set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    whole = all((folder / file).exists() for file in [*shards, "config.json"])
    return folder if whole and any(folder.glob("tokenizer*")) else None


def _download(name: str, say: Callable[[str], None]) -> Path:
    say(f"downloading {name}")
    (enable_progress_bars if sys.stderr.isatty() else disable_progress_bars)()
    try:
        return Path(str(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED)))
    except HFValidationError as error:
        raise InputError(f"The model {name!r} is neither a folder nor a hub name like owner/name.") from error
    except GatedRepoError as error:
        raise EnvironmentFault(f"{name} is gated.\nAccept its terms on the hub, then run `hf auth login`.") from error
    except RepositoryNotFoundError as error:
        raise EnvironmentFault(f"The hub has no model {name}.\nCheck the name, or give a folder.") from error
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise EnvironmentFault(
            f"Cannot download {name} ({type(error).__name__}).\n"
            "Check the network and the free disk space and run again, or give a folder with --model."
        ) from error


def _stamp(folder: Path) -> str:
    """Stands in for a revision: it changes when a file of the folder does."""
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in folder.iterdir() if path.is_file()]
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:16]
