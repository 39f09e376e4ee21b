"""The user's pip, uv and Poetry settings. They are used while an image is built, but are not stored in it."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

_VALUE_SETTINGS = (
    "index-url",
    "extra-index-url",
    "trusted-host",
    "proxy",
    "timeout",
    "default-timeout",
    "retries",
    "pre",
    "no-index",
)
_FILE_SETTINGS = ("cert", "client-cert", "constraint")
_FOR_UV = {"index-url": "UV_DEFAULT_INDEX", "find-links": "UV_FIND_LINKS"}
# Proxies, and uv's and Poetry's indexes and credentials.
_FORWARDED_VARIABLE = re.compile(r"(?i:(https?|no)_proxy)|UV_(\w*INDEX\w*|HTTP_TIMEOUT)|POETRY_HTTP_BASIC_\w+")


@dataclass(frozen=True)
class PipSettings:
    environment: dict[str, str]
    files: dict[str, bytes]  # by their path in the container
    folders: tuple[str, ...]  # local wheel folders, to mount read-only


def pip_settings(folder: str) -> PipSettings:
    """Return the settings for the build. `folder` is where the container will hold certificates and constraints."""
    settings = _configured() | {
        name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name.startswith("PIP_")
    }
    values = {name: settings[name] for name in (*_VALUE_SETTINGS, "find-links") if name in settings}
    locations = [
        item for name in ("index-url", "extra-index-url", "find-links") for item in values.get(name, "").split()
    ]
    local = [item.removeprefix("file://") for item in locations if item.startswith(("file://", "/"))]
    # An index's pages link to files beside the index, and not inside it.
    indexes = [Path(item).parent for item in local if Path(item).name == "simple"]
    local += [str(folder) for folder in indexes if not Path.home().is_relative_to(folder)]
    files = {}
    for name in _FILE_SETTINGS:
        if Path(settings.get(name, "")).is_file():
            values[name] = f"{folder}/{name}"
            files[values[name]] = Path(settings[name]).read_bytes()
    environment = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in values.items()}
    environment |= {name: ",".join(values[key].split()) for key, name in _FOR_UV.items() if key in values}
    environment |= {name: value for name, value in os.environ.items() if _FORWARDED_VARIABLE.fullmatch(name)}
    if "cert" in values:
        environment["SSL_CERT_FILE"] = environment["REQUESTS_CA_BUNDLE"] = values["cert"]
    return PipSettings(environment, files, tuple(dict.fromkeys(filter(os.path.isdir, local))))


def _configured() -> dict[str, str]:
    """Return the settings in pip's configuration files, as pip itself lists them."""
    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, check=False
    )
    settings = {}
    for section in ("global.", "install."):
        for line in listed.stdout.splitlines():
            if line.startswith(section):
                name, _, value = line.removeprefix(section).partition("=")
                settings[name] = ast.literal_eval(value)
    return settings
