"""Finding a model's files: in a folder, in the hub's cache, or by download.

Files are fetched by name. Some mirrors of the hub list none, and a repository may hold its weights in several formats.
"""

import hashlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

from fleet_agent.errors import EnvironmentFault, InputError

_CONFIG, _INDEX, _WEIGHTS = "config.json", "model.safetensors.index.json", "model.safetensors"
_SETTINGS = (
    *("generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json"),
)
_TOKENIZER = "tokenizer.json"
_OLDER_TOKENIZERS = ("tokenizer.model", "spiece.model", "spm.model", "vocab.json", "merges.txt", "vocab.txt")
_FIRST_PART = re.compile(r"-00001-of-(\d{5})\.gguf$")
_NOT_FOUND = (403, 404)  # mirrors give either for a file that the repository lacks


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def locate(name: str, say: Callable[[str], None]) -> tuple[Path, str]:
    """Return the model's folder or GGUF file, and its revision. A complete copy is used without asking the network."""
    path = Path(name).expanduser()
    if path.is_dir() or (is_gguf(name) and path.is_file()):
        return path, _fingerprint(path)
    repo, file = _on_hub(name)
    if is_gguf(name) and (not file or not re.match(r"\w", name) or path.parent.is_dir()):
        raise InputError(f"There is no file {name}. A GGUF file on the hub is named OWNER/NAME/FILE.gguf.")
    if repo.upper().endswith("-GGUF") and not file:
        raise InputError(f"Name one of its files: --model {name}/FILE.gguf")
    folder = cached(name)
    if folder is None:
        say(f"downloading {name}")
        (enable_progress_bars if sys.stderr.isatty() else disable_progress_bars)()
        folder = _download(repo, file)
    return folder / file, folder.name


def on_disk(name: str) -> Path | None:
    """Return the model's folder or GGUF file, if no download is needed."""
    path = Path(name).expanduser()
    if path.exists():
        return path
    folder = cached(name)
    return folder / _on_hub(name)[1] if folder else None


def gguf_parts(path: Path) -> list[Path]:
    """Return the files of a model that may be split, given the first."""
    split = _FIRST_PART.search(path.name)
    count = int(split[1]) if split else 1
    return [path.with_name(_FIRST_PART.sub(f"-{n:05}-of-\\1.gguf", path.name)) for n in range(1, count + 1)]


def shards(folder: Path) -> list[Path]:
    """Return the safetensors files that transformers reads from a folder."""
    if not (folder / _INDEX).exists():
        return [folder / _WEIGHTS]
    try:
        return [
            folder / name for name in sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise EnvironmentFault(f"{folder / _INDEX} is not an index of weights.\nDelete it and run again.") from error


def cached(name: str) -> Path | None:
    repo, file = _on_hub(name)
    try:
        found = try_to_load_from_cache(repo, file or _CONFIG)
    except HFValidationError:
        return None
    if not isinstance(found, str):
        return None
    folder = _snapshot(found, file or _CONFIG)
    has_tokenizer = any((folder / part).exists() for part in (_TOKENIZER, *_OLDER_TOKENIZERS))
    parts = gguf_parts(folder / file) if file else shards(folder)
    return folder if (file or has_tokenizer) and all(map(Path.exists, parts)) else None


def _download(repo: str, file: str) -> Path:
    """Download a model. The first file fixes the revision, and the weights come last, so they mark a whole copy."""
    first = file or _CONFIG
    with _download_errors(repo, first):
        folder = _snapshot(hf_hub_download(repo, first), first)

    def fetch(name: str, is_optional: bool = False) -> bool:
        with _download_errors(repo, name):
            try:
                return bool(hf_hub_download(repo, name, revision=folder.name))
            except Exception as error:
                if is_optional and _status(error) in _NOT_FOUND:
                    return False
                raise

    if not file:
        for name in (*_SETTINGS, _INDEX):
            fetch(name, is_optional=True)
        if not fetch(_TOKENIZER, True) and not [name for name in _OLDER_TOKENIZERS if fetch(name, True)]:
            raise EnvironmentFault(f"The hub serves no {_TOKENIZER} or other tokenizer for {repo}.\nChoose another.")
    parts = gguf_parts(folder / file) if file else shards(folder)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fetch, [part.relative_to(folder).as_posix() for part in parts]))
    return folder


@contextmanager
def _download_errors(repo: str, file: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"The model {repo!r} is neither a folder nor a hub name like owner/name.") from error
    except GatedRepoError as error:
        raise EnvironmentFault(f"{repo} is gated.\nAccept its terms on the hub, then run `hf auth login`.") from error
    except RepositoryNotFoundError as error:
        raise EnvironmentFault(f"The hub has no model {repo}.\nCheck the name, or give a folder.") from error
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        status, root = _status(error), _causes(error)[-1]
        if status == 404:
            advice = "Only safetensors and GGUF weights are read." if file == _WEIGHTS else "Check the name."
            raise EnvironmentFault(f"The hub has no file {file} for {repo} (HTTP 404).\n{advice}") from error
        cause = f"the hub answered HTTP {status}" if status else str(root).partition("\n")[0] or type(root).__name__
        raise EnvironmentFault(
            f"Cannot download {file} of {repo}: {cause}\nRun again to continue, or give a folder with --model."
        ) from error


def _causes(error: BaseException) -> list[BaseException]:
    """Return the chain of causes. The hub's client wraps most failures in one error about its cache."""
    return [error, *_causes(error.__cause__)] if error.__cause__ else [error]


def _status(error: BaseException) -> int | None:
    return next((cause.response.status_code for cause in _causes(error) if isinstance(cause, HfHubHTTPError)), None)


def _snapshot(path: str, file: str) -> Path:
    """Return the folder of the revision, given where one of its files is."""
    return Path(path).parents[file.count("/")]


def _on_hub(name: str) -> tuple[str, str]:
    """Return the repository, and the GGUF file in it if one is named."""
    parts = name.split("/", 2)
    return ("/".join(parts[:2]), parts[2]) if is_gguf(name) and len(parts) == 3 else (name, "")


def _fingerprint(model: Path) -> str:
    """Return a substitute for a revision, which changes when a model file does."""
    paths = model.iterdir() if model.is_dir() else gguf_parts(model)
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths if path.is_file()]
    return hashlib.sha256(repr(sorted(files)).encode()).hexdigest()[:16]
