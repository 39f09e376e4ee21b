"""Which of the host's environment variables the tests get."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from fleet_agent.errors import InputError

_HARMLESS = {
    *("CI", "TZ", "LANG", "LANGUAGE", "TERM", "COLORTERM", "NO_COLOR", "SHELL", "USER", "LOGNAME"),
    *("EDITOR", "VISUAL", "PAGER", "LESS", "DJANGO_SETTINGS_MODULE", "DJANGO_CONFIGURATION", "MPLBACKEND"),
    *("PYTHONHASHSEED", "PYTHONWARNINGS", "PYTHONUTF8", "PYTHONIOENCODING"),
    *("PYTEST_PLUGINS", "PYTEST_DISABLE_PLUGIN_AUTOLOAD"),
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENBLAS_CORETYPE", "MKL_NUM_THREADS", "SOURCE_DATE_EPOCH"),
}
# These describe the host's own files and sessions, and are meaningless in a sandbox.
_OF_THE_HOST = (
    *("XDG_", "VIRTUAL_ENV", "CONDA_", "PYTHON", "PYTEST_", "PWD", "OLDPWD", "TMP", "TEMP", "FLEET_AGENT_"),
    *("SSL_CERT_", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)
_CREDENTIAL = re.compile(r"(?i)--[\w-]*(passw|token|secret|key|auth|credential)|://\S*@")


def harmless(repo: Path | None = None) -> dict[str, str]:
    """Return the variables that the tests get. In pytest's options, a path into `repo` leads into the copy."""
    found = {name: value for name, value in os.environ.items() if name in _HARMLESS or name.startswith("LC_")}
    options = os.environ.get("PYTEST_ADDOPTS")
    if options is not None and not _CREDENTIAL.search(options):
        into_repo = rf"(?<![\w/.-]){re.escape(str(repo))}(?![\w.-])"
        found["PYTEST_ADDOPTS"] = re.sub(into_repo, ".", options) if repo else options
    return found


def requested(entries: Sequence[str]) -> dict[str, str]:
    """Return the values for `sandbox.env`, where a bare name takes the host's."""
    values = {}
    for entry in entries:
        name, given, value = entry.partition("=")
        if not given and name not in os.environ:
            raise InputError(
                f"The tests are to get {name}, and it is not set. Export it, or give --env {name}=VALUE. "
                "A run stores no values, so `resume` needs it exported."
            )
        values[name] = value if given else os.environ[name]
    return values


def withheld(entries: Sequence[str]) -> set[str]:
    """Return the names that the user's own run of the tests would have, and ours lacks."""
    passed = {*harmless(), *(entry.partition("=")[0] for entry in entries), "HOME", "PATH", "COLUMNS"}
    names = os.environ.keys() - passed
    return {name for name in names if name == "PYTEST_ADDOPTS" or not name.startswith(_OF_THE_HOST)}
