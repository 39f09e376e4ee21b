"""Find the test files that a patch is likely to affect, by the names that they mention. No code is run."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Changes, source_of
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.registry import TEXT, is_test_or_settings, language_of, outline
from fleet_agent.repo.workspace import Workspace

_MOST_BYTES = 500_000  # a larger file is bundled or generated, and is not searched for callers
_SEVERAL_WORDS = re.compile(r"[a-z0-9][A-Z_]")
_PACKAGE_FILES = ("__init__", "index", "mod")


@dataclass(frozen=True)
class Affected:
    """Test files, from the most to the least likely to break. Each is in one group."""

    direct: list[str]  # name a changed definition or file
    callers: list[str]  # name a definition that uses one
    importers: list[str]  # name the module of either
    unrelated: list[str]


@dataclass(frozen=True)
class _Symbol:
    """A definition or, if `is_file`, a template or data file."""

    name: str
    path: str
    owner: str = ""
    is_file: bool = False

    def is_used_in(self, path: str, content: bytes) -> bool:
        """Return whether the file mentions it. A name of one word, like `get`, also needs its class or module."""
        if not _has_word(content, self.name):
            return False
        is_fixture = is_test_or_settings(self.path)
        if self.is_file or is_fixture or path == self.path or _SEVERAL_WORDS.search(self.name):
            return True
        if self.owner:
            return _has_word(content, self.owner) or _has_word(content, f"{self.owner.lower()}.{self.name}")
        if _has_word(content, _module_name(self.path)):
            return True
        # Its package may export it.
        package, name = re.escape(PurePosixPath(self.path).parent.name), re.escape(self.name)
        return bool(package and re.search(os.fsencode(rf"\b{package}(\.| import (\([^)]*|.*)\b){name}\b"), content))


def affected_tests(workspace: Workspace, changes: Changes, test_files: Sequence[str]) -> Affected:
    """Group the test files by how closely they use the changed code."""
    other_files = sorted(workspace.files.keys() - set(test_files))
    changed = {symbol for path, content in changes.items() for symbol in _changed(workspace, path, content)}
    data_files = {symbol for symbol in changed if symbol.is_file}
    changed |= _callers(workspace, other_files, data_files)
    callers = _callers(workspace, other_files, changed - data_files)
    paths = {*changes, *(symbol.path for symbol in changed | callers)}
    modules = {_module_name(path) for path in paths if language_of(path) is not TEXT}

    affected = Affected([], [], [], [])
    for path in test_files:
        content = workspace.original(path) or b""
        if any(symbol.is_used_in(path, content) for symbol in changed):
            affected.direct.append(path)
        elif any(symbol.is_used_in(path, content) for symbol in callers):
            affected.callers.append(path)
        elif any(_has_word(content, module) for module in modules):
            affected.importers.append(path)
        else:
            affected.unrelated.append(path)
    for group in (affected.importers, affected.unrelated):
        group.sort(key=lambda path: not any(module in path for module in modules))
    return affected


def _changed(workspace: Workspace, path: str, content: bytes | None) -> Iterator[_Symbol]:
    if language_of(path) is TEXT:
        yield _file_symbol(path)
        return
    old, new = source_of(path, workspace.original(path)), source_of(path, content)
    for start, end, first, last in differences(old.lines, new.lines):
        yield from _symbols_at(old, range(start + 1, end + 1))
        yield from _symbols_at(new, range(first + 1, last + 1))


def _callers(workspace: Workspace, paths: Sequence[str], symbols: set[_Symbol]) -> set[_Symbol]:
    """Return what uses the symbols. Tests seldom name private functions or included templates, so go on past those."""
    found: set[_Symbol] = set()
    while symbols:
        users = {user for path in paths for user in _users_in(workspace, path, symbols)} - found
        found |= users
        symbols = {user for user in users if user.is_file or user.name.startswith("_")}
    return found


def _users_in(workspace: Workspace, path: str, symbols: set[_Symbol]) -> Iterator[_Symbol]:
    """Yield the file's definitions that use a symbol, or the file itself if it is a template that includes one."""
    is_code = language_of(path) is not TEXT
    if not is_code:
        symbols = {symbol for symbol in symbols if symbol.is_file and _same_suffix(symbol.path, path)}
    if not symbols:
        return
    content = workspace.original(path) or b""
    if len(content) > _MOST_BYTES:
        return
    names = {symbol.name for symbol in symbols if symbol.is_used_in(path, content)}
    if names and is_code:
        source = source_of(path, content)
        pattern = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, names))})(?!\w)")
        yield from _symbols_at(source, (source.line_at(match.start()) for match in pattern.finditer(source.text)))
    elif names:
        yield _file_symbol(path)


def _symbols_at(source: Source, lines: Iterable[int]) -> Iterator[_Symbol]:
    """Yield the innermost definition at each line. A class stands for its attributes and special methods."""
    innermost = {line: found for found in outline(source) if found.kind != "import" for line in found.lines}
    for definition in {innermost[line] for line in lines if line in innermost}:
        name, owner = definition.short_name, definition.owner.rpartition(".")[2]
        is_special = name.endswith("__") or name == "constructor"
        if owner and (is_special or definition.kind == "variable"):
            yield _Symbol(owner, source.path)
        elif not is_special:
            yield _Symbol(name, source.path, owner)


def _file_symbol(path: str) -> _Symbol:
    return _Symbol(PurePosixPath(path).name, path, is_file=True)


def _same_suffix(one: str, other: str) -> bool:
    return os.path.splitext(one)[1] == os.path.splitext(other)[1]


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    if file.stem in _PACKAGE_FILES and file.parent.name:
        return file.parent.name
    return file.stem


def _has_word(content: bytes, word: str) -> bool:
    encoded = os.fsencode(word)
    return encoded in content and bool(re.search(rb"(?<!\w)%b(?!\w)" % re.escape(encoded), content))
