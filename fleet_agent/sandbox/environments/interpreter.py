"""The project's own Python environment on this machine."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fleet_agent.errors import EnvironmentFault

COPY_OF = "FLEET_AGENT_COPY_OF"  # set by `bench`: the original checkout of a rebuilt repository
_PROBE = """
import importlib.util, json, os, re, sys
finders = [m for name, m in sys.modules.items() if name.startswith("__editable__")]
places = {name: p for m in finders for name, p in getattr(m, "MAPPING", {}).items()}
for finder in sys.meta_path:  # that of the `editables` package
    places.update(getattr(finder, "_redirections", {}))
for folder in (p for p in sys.path if os.path.basename(p).startswith("__editable__") and os.path.isdir(p)):
    for name in os.listdir(folder):  # setuptools' strict mode makes a tree of links
        links = filter(os.path.islink, (os.path.join(folder, name, "__init__.py"), os.path.join(folder, name)))
        places.update({name.partition(".")[0]: os.path.realpath(p) for p in links})
places = {name: re.sub(r"(/__init__)?[.]py$", "", str(p)) for name, p in places.items()}
editable = [os.path.dirname(p) for p in places.values()]
prefixes = [sys.prefix, sys.base_prefix, os.path.dirname(os.path.realpath(sys.executable))]
paths = [p for p in sys.path + editable if p and os.path.exists(p)]
print(json.dumps([prefixes, paths, places, sys.version_info[:2], bool(importlib.util.find_spec("pytest"))]))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    prefixes: tuple[str, ...]
    paths: tuple[str, ...]  # its import path, with the folders that editable installs point at
    has_pytest: bool
    editable: tuple[tuple[str, str], ...] = ()  # (module, path) for each editable install

    @property
    def is_ours(self) -> bool:
        return self.prefixes[0] == sys.prefix

    @property
    def stamp(self) -> object:
        """A value that changes when a package is installed or removed."""
        folders = [path for path in self.paths if self._is_installed_path(path) and os.path.exists(path)]
        return self, [os.stat(folder).st_mtime_ns for folder in folders]

    def moved(self, checkout: Path, copy: Path) -> "Interpreter":
        """Return a copy whose editable installs point at `copy` instead of `checkout`."""

        def move(path: str) -> str:
            is_inside = Path(path).resolve().is_relative_to(checkout) and not self._is_installed_path(path)
            return str(copy / Path(path).resolve().relative_to(checkout)) if is_inside else path

        editable = tuple((name, move(place)) for name, place in self.editable)
        return replace(self, paths=tuple(map(move, self.paths)), editable=editable)

    def roots_in(self, repo: Path) -> list[str]:
        """Return the repository's folders that this environment imports from."""
        paths = [Path(path).resolve() for path in self.paths if not self._is_installed_path(path)]
        return [path.relative_to(repo).as_posix() for path in paths if path.is_relative_to(repo)]

    def aliases_in(self, repo: Path) -> dict[str, str]:
        """Return the repository's modules that are installed under a name that differs from their path."""
        paths = {name: Path(place).resolve() for name, place in self.editable}
        return {
            name: place.relative_to(repo).as_posix()
            for name, place in paths.items()
            if place.is_relative_to(repo) and (place == repo or place.name != name)
        }

    def readable(self, repo: Path | None) -> list[str]:
        """Return the paths that a sandbox must be able to read. None contains the repository or a home folder."""
        private = [Path.home(), *([repo] if repo else [])]
        outside = [
            path
            for path in self.paths
            if not self._is_installed_path(path)
            and not self.is_ours
            and not (repo and Path(path).resolve().is_relative_to(repo))
        ]
        wanted = []
        for path in (*self.prefixes, *outside):
            if not any(folder.is_relative_to(Path(path).resolve()) for folder in private):
                wanted.append(path)
            elif path in self.prefixes:
                wanted += [os.path.join(path, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
        link = self.executable
        while os.path.islink(link):  # each hop from the environment's python to the real one
            link = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
            wanted += [os.path.dirname(link), os.path.join(os.path.dirname(os.path.dirname(link)), "lib")]
        return wanted

    def _is_installed_path(self, path: str) -> bool:
        return any(Path(path).is_relative_to(Path(prefix, "lib")) for prefix in self.prefixes)


def find_interpreter(repo: Path | None) -> Interpreter:
    """Return the active environment, else the repository's .venv or venv, else our own."""
    active = [Path(value) for value in [os.environ.get("VIRTUAL_ENV")] if value]
    conda = [Path(value) for value in [os.environ.get("CONDA_PREFIX")] if value]
    for folder in (*active, *([repo / ".venv", repo / "venv"] if repo else []), *conda):
        python = folder / "bin" / "python"
        if python.exists() and folder.resolve() != Path(sys.prefix).resolve():
            interpreter = inspect(str(python))
            if repo and (checkout := os.environ.get(COPY_OF)):
                interpreter = interpreter.moved(Path(checkout), repo)
            if interpreter.has_pytest or folder not in conda:
                return interpreter
    return inspect(sys.executable)


def local_advice(repo: Path) -> str:
    """Return advice on using the project's own environment, for when no image can be built."""
    with suppress(EnvironmentFault):
        python = find_interpreter(repo)
        if python.has_pytest and not python.is_ours:
            return (
                f"{python.prefixes[0]} has pytest, and needs no image. To use it, add --sandbox local, "
                'or put `sandbox = "local"` under [tool.fleet-agent] in pyproject.toml.'
            )
    return "Or install the project's dependencies and pytest in its .venv, and add --sandbox local."


@cache
def inspect(executable: str) -> Interpreter:
    try:
        answer = subprocess.run([executable, "-I", "-c", _PROBE], capture_output=True, check=True, timeout=60)
        prefixes, paths, places, version, has_pytest = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise EnvironmentFault(
            f"The project's Python, {executable}, does not run. Recreate its environment."
        ) from error
    if version < [3, 9]:
        raise EnvironmentFault(f"{executable} is Python {version[0]}.{version[1]}. The tests need 3.9 or later.")
    return Interpreter(executable, tuple(prefixes), tuple(paths), has_pytest, tuple(places.items()))
