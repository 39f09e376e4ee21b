"""Find a project's requirements files, and classify them by name."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

_NAME = re.compile(r"([\w-]+/)?[\w.-]*requirements[\w.-]*\.txt|requirements/[\w.-]+\.txt")
_DOCS = re.compile(r"doc(s|umentation)?")
_TEST = re.compile(r"(py|unit)?test(s|ing)?")
_DEV = re.compile(r"dev(el|elop|eloper|elopment)?")


class RequirementsFiles(NamedTuple):
    every: list[str]
    base: list[str]
    test: list[str]
    dev: list[str]  # empty if there are any for tests


def requirements_files(paths: Iterable[str], folder: PurePosixPath) -> RequirementsFiles:
    """Return the requirements files of the project in `folder`, relative to it."""
    prefix = f"{folder}/" if folder.parts else ""
    names = [path.removeprefix(prefix) for path in sorted(paths) if path.startswith(prefix) and path.endswith(".txt")]
    names = [name for name in names if _NAME.fullmatch(name) and not _has_word(name, _DOCS)]
    base = [name for name in names if name in ("requirements.txt", "requirements/base.txt")]
    test = [name for name in names if _has_word(name, _TEST)]
    dev = [] if test else [name for name in names if _has_word(name, _DEV)]
    return RequirementsFiles(names, base, test, dev)


def _has_word(name: str, word: re.Pattern[str]) -> bool:
    """Return whether the name has the word. `latest` does not have `test`, and `testrequirements` does."""
    return any(map(word.fullmatch, re.split(r"requirements|[^a-z]", name.lower())))
