"""Find the test files that a patch is likely to affect, by the names that they mention. No code is run."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import CODE_SUFFIXES, is_test_or_settings, outline
from fleet_agent.languages.usages import definitions_using, files_with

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

    def is_meant_in(self, source: Source) -> bool:
        """Return whether a file that has its name means it. A single word like `get` needs its class or module too."""
        is_fixture = is_test_or_settings(self.path)
        if self.is_file or is_fixture or source.path == self.path or _SEVERAL_WORDS.search(self.name):
            return True
        return any(re.search(os.fsencode(sign), source.content) for sign in self._signs())

    def _signs(self) -> list[str]:
        """Return patterns for the ways in which code reaches it: through its class, its module or its package."""
        name = re.escape(self.name)
        if self.owner:
            return [rf"\b{re.escape(self.owner)}\b", rf"\b{re.escape(self.owner.lower())}\.{name}\b"]
        module = re.escape(_module_name(self.path))
        signs = [rf"\b{module} as \w", rf"\b{module} import \*", rf"/{module}(\.\w+)?['\"]"]
        package = re.escape(PurePosixPath(self.path).parent.name)  # which may export it
        for holder in filter(None, (module, package)):
            signs += [rf"\b{holder}(\.|::){name}\b", rf"\b{holder} import (\([^)]*|.*)\b{name}\b"]
        return signs


def affected_tests(baseline: Baseline, changes: Changes, test_files: Sequence[str]) -> Affected:
    """Group the test files by how closely they use the changed code."""
    other_files = sorted(baseline.files.keys() - set(test_files))
    changed = {symbol for path, content in changes.items() for symbol in _changed(baseline, path, content)}
    data_files = {symbol for symbol in changed if symbol.is_file}
    changed |= _callers(baseline, other_files, data_files)
    callers = _callers(baseline, other_files, changed - data_files)
    paths = {*changes, *(symbol.path for symbol in changed | callers)}
    modules = {_module_name(path) for path in paths if path.endswith(CODE_SUFFIXES)}

    naming_changed = {path for _, path in _uses(baseline, test_files, changed)}
    naming_callers = {path for _, path in _uses(baseline, test_files, callers)}
    naming_modules = {path for found in files_with(baseline, modules, test_files).values() for path in found}
    affected = Affected([], [], [], [])
    named_after_module_first = sorted(test_files, key=lambda path: not any(module in path for module in modules))
    for path in named_after_module_first:
        if path in naming_changed:
            affected.direct.append(path)
        elif path in naming_callers:
            affected.callers.append(path)
        elif path in naming_modules:
            affected.importers.append(path)
        else:
            affected.unrelated.append(path)
    return affected


def _changed(baseline: Baseline, path: str, content: bytes | None) -> set[_Symbol]:
    if not path.endswith(CODE_SUFFIXES):
        return {_file_symbol(path)}
    old, new = baseline.source(path), source_of(path, content)
    symbols = set()
    for start, end, first, last in differences(old.lines, new.lines):
        symbols |= _as_symbols(old, _definitions_at(old, range(start + 1, end + 1)))
        symbols |= _as_symbols(new, _definitions_at(new, range(first + 1, last + 1)))
    return symbols


def _callers(baseline: Baseline, paths: Sequence[str], symbols: set[_Symbol]) -> set[_Symbol]:
    """Return what uses the symbols. Tests seldom name private functions or included templates, so go on past those."""
    found: set[_Symbol] = set()
    while symbols:
        suffixes = (*CODE_SUFFIXES, *(PurePosixPath(symbol.path).suffix or symbol.name for symbol in symbols))
        users = set()
        for symbol, path in _uses(baseline, [path for path in paths if path.endswith(suffixes)], symbols):
            if path.endswith(CODE_SUFFIXES):
                source = baseline.source(path)
                users |= _as_symbols(source, definitions_using(source, symbol.name))
            elif symbol.is_file:
                users.add(_file_symbol(path))
        symbols = {user for user in users - found if user.is_file or user.name.startswith("_")}
        found |= users
    return found


def _uses(baseline: Baseline, paths: Sequence[str], symbols: set[_Symbol]) -> list[tuple[_Symbol, str]]:
    """Return each symbol with each of the files that mentions it."""
    files = files_with(baseline, {symbol.name for symbol in symbols}, paths)
    mentions = ((symbol, path) for symbol in symbols for path in files[symbol.name])
    return [(symbol, path) for symbol, path in mentions if symbol.is_meant_in(baseline.source(path))]


def _as_symbols(source: Source, definitions: Iterable[Definition]) -> set[_Symbol]:
    """Return the names by which other code uses the definitions. A class stands for attributes and special methods."""
    symbols = set()
    for definition in definitions:
        name, owner = definition.short_name, definition.owner.rpartition(".")[2]
        is_special = name.endswith("__") or name == "constructor"
        if owner and (is_special or definition.kind == "variable"):
            symbols.add(_Symbol(owner, source.path))
        elif not is_special:
            symbols.add(_Symbol(name, source.path, owner))
    return symbols


def _definitions_at(source: Source, lines: Iterable[int]) -> set[Definition]:
    innermost = {line: found for found in outline(source) if found.kind != "import" for line in found.lines}
    return {innermost[line] for line in lines if line in innermost}


def _file_symbol(path: str) -> _Symbol:
    return _Symbol(PurePosixPath(path).name, path, is_file=True)


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    if file.stem in _PACKAGE_FILES and file.parent.name:
        return file.parent.name
    return file.stem
