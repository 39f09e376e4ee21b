"""Detect changes to compiled extensions, which pytest does not rebuild."""

import re
from collections.abc import Iterable

from fleet_agent.errors import EnvironmentFault
from fleet_agent.repo.workspace import Workspace

_NATIVE = re.compile(r"\.(c|cc|cpp|cxx|h|hpp|cu|pyx|pxd|pxi|rs|f|f90)$")
_BUILDS_EXTENSION = re.compile(rb"ext[-_]modules|cythonize|maturin|setuptools[-_]rust|scikit[-_]build|mesonpy")
_RUNS_ONLY_PYTHON = re.compile(r"(\S*python[\d.]* -m )?(pytest|unittest)\b[^;&|]*|")


def check_extensions(workspace: Workspace, command: str, patched: Iterable[str]) -> None:
    """Raise if a patch changes an extension's source, and the tests would run the old build."""
    sources = [path for path in patched if _NATIVE.search(path) and not workspace.is_protected(path)]
    if not sources or not _RUNS_ONLY_PYTHON.fullmatch(command):
        return
    manifests = (workspace.original(name) or b"" for name in ("setup.py", "pyproject.toml"))
    if any(path.endswith((".so", ".pyd")) for path in workspace.files) or any(map(_BUILDS_EXTENSION.search, manifests)):
        raise EnvironmentFault(
            f"The patch changes {sources[0]}, and the tests would use the old build of that extension.\n"
            'Give a command that builds it first, such as --command "python setup.py build_ext -if && pytest".'
        )
