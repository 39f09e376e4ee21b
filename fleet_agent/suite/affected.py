"""Find the tests that a patch is likely to affect, by the names and strings that they mention. No code is run."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import CODE_SUFFIXES, is_test_or_settings, outline
from fleet_agent.languages.usages import definitions_using, files_with, lines_with
from fleet_agent.suite.similarity import most_similar_first, words_in

_SEVERAL_WORDS = re.compile(r"[a-z0-9][A-Z_]")
_PACKAGE_FILES = ("__init__", "index", "mod")
_STRING = re.compile(r"""(["'`])(.{1,200}?)\1""")
_RUNS_IMPLICITLY = re.compile(r"autouse|pytestmark|def (set_?up|tear_?down|pytest_)", re.I)
_TEST_DEFINITION = re.compile(rb"^[ \t]*(?:(?:async )?def test|(?:it|test)[(.])", re.M)
_FEW_TESTS = 20  # a file with no more runs whole
_MAX_DEPTH, _MAX_CALLERS = 5, 40  # calls from the change, and definitions at one depth whose callers are followed
_DECAY = 0.4  # of a word's weight, at each depth
_NEAR_USE, _BEFORE_FAILURE = 2, 10  # lines whose strings count


@dataclass(frozen=True)
class Affected:
    """Test files, from the most to the least likely to break."""

    required: list[str]  # name a changed definition or file, or a definition that uses one
    optional: list[str]  # the others, and those that have `unrelated_tests`
    unrelated_tests: Mapping[str, list[str]]  # by required file: the ids of its tests that name no such thing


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
        is_local = self.name.startswith("_") and not self.owner  # many modules may have one of that name
        is_distinct = _SEVERAL_WORDS.search(self.name) and not is_local
        if self.is_file or is_fixture or source.path == self.path or is_distinct:
            return True
        return any(re.search(os.fsencode(sign), source.content) for sign in self._signs())

    def _signs(self) -> list[str]:
        """Return patterns for the ways in which code reaches it: through its class, its module or its package."""
        name = re.escape(self.name)
        if self.owner:
            return [rf"\b{re.escape(self.owner)}\b", rf"\b{re.escape(self.owner.lower())}\.{name}\b"]
        module = re.escape(_module_name(self.path))
        suffix = r"\.py" if self.path.endswith(".py") else r"(\.\w+)?"
        signs = [rf"\b{module} as \w", rf"\b{module} import \*", rf"/{module}{suffix}['\"]"]
        package = re.escape(PurePosixPath(self.path).parent.name)  # which may export it
        for holder in filter(None, (module, package)):
            signs += [rf"\b{holder}(\.|::){name}\b", rf"\b{holder} import (\([^)]*|.*)\b{name}\b"]
        return signs


def affected_tests(baseline: Baseline, changes: Changes, test_files: Sequence[str]) -> Affected:
    """Order the test files by how closely they use the changed code."""
    other_files = sorted(baseline.files.keys() - set(test_files))
    changed = {symbol for path, content in changes.items() for symbol in _changed(baseline, path, content)}
    data_files = {symbol for symbol in changed if symbol.is_file}
    changed |= _callers(baseline, other_files, data_files)
    callers = _callers(baseline, other_files, changed - data_files)

    contents = {path: baseline.files.get(path, b"") for path in test_files}
    ranked = most_similar_first(contents, _query(baseline, other_files, changed, callers))
    named: dict[str, set[_Symbol]] = {path: set() for path in ranked}
    for symbol, path in _uses(baseline, test_files, changed | callers):
        named[path].add(symbol)
    direct = [path for path in ranked if named[path] & changed]
    indirect = [path for path in ranked if named[path] and not named[path] & changed]

    required, unrelated_tests = [*direct, *indirect], {}
    for path in required:
        if ids := _unrelated_tests(baseline.source(path), {symbol.name for symbol in named[path]}):
            unrelated_tests[path] = ids
    return Affected(required, [path for path in ranked if not named[path] or path in unrelated_tests], unrelated_tests)


def count_tests(content: bytes) -> int:
    return len(_TEST_DEFINITION.findall(content))


def _query(
    baseline: Baseline, paths: Sequence[str], changed: set[_Symbol], callers: set[_Symbol]
) -> dict[bytes, float]:
    """Return the words that a test which reaches the change is likely to have, each with a weight.

    They are the names of its callers and of theirs, and the strings beside each use, which is where a URL or a
    command's name is registered. The failing tests are known to reach it, so their strings count too.
    """
    failures = [test for test in baseline.suite.failing.values() if test.own_line]
    strings = [_strings(baseline.source(t.file), t.own_line - _BEFORE_FAILURE, t.own_line) for t in failures]
    query = dict.fromkeys(words_in(os.fsencode(" ".join(strings))), 0.5)
    seen: set[_Symbol] = set()
    symbols = changed
    for depth in range(_MAX_DEPTH):
        for word in words_in(os.fsencode(" ".join(_names_and_strings(baseline, paths, symbols)))):
            query[word] = max(query.get(word, 0.0), _DECAY**depth)
        seen |= symbols
        symbols = (_callers(baseline, paths, symbols) if depth else callers) - seen
        if len(symbols) > _MAX_CALLERS:
            break
    return query


def _names_and_strings(baseline: Baseline, paths: Sequence[str], symbols: set[_Symbol]) -> Iterator[str]:
    for symbol in symbols:
        yield f"{symbol.name} {symbol.owner} {_module_name(symbol.path)}"
    for symbol, path in _uses(baseline, [path for path in paths if path.endswith(CODE_SUFFIXES)], symbols):
        source = baseline.source(path)
        yield from (_strings(source, line - _NEAR_USE, line + _NEAR_USE) for line in lines_with(source, symbol.name))


def _strings(source: Source, first: int, last: int) -> str:
    return " ".join(text for _, text in _STRING.findall("".join(source.lines[max(0, first - 1) : last])))


def _unrelated_tests(source: Source, names: set[str]) -> list[str]:
    """Return the tests of a long Python file that use none of the names, even through its fixtures or helpers."""
    if not source.is_python or count_tests(source.content) <= _FEW_TESTS:
        return []
    functions = (each for each in outline(source) if each.kind == "function")
    tests = [function.name for function in functions if function.short_name.startswith("test")]
    innermost = {line: each for each in outline(source) for line in each.lines}
    users: set[str] = set()
    while names:
        found = set()
        for line in {line for name in names for line in lines_with(source, name) if name in _code_at(source, line)}:
            user = innermost.get(line)
            if user is None or _runs_for_every_test(source, user):
                return []
            if user.name in tests:
                users.add(user.name)
            elif user.kind == "import":
                found.update(re.findall(r" as (\w+)", _code_at(source, line)))
            else:
                found.add(user.name.partition(".")[0])  # any member of a class may serve all its tests
        names = found - users
        users |= found
    unrelated_tests = (name for name in tests if users.isdisjoint([name, name.partition(".")[0]]))
    return [f"{source.path}::{name.replace('.', '::')}" for name in unrelated_tests]


def _code_at(source: Source, line: int) -> str:
    return source.lines[line - 1].partition("# ")[0]


def _runs_for_every_test(source: Source, definition: Definition) -> bool:
    header = source.between(definition.header.start, definition.header.stop - 1)
    return not definition.owner and bool(_RUNS_IMPLICITLY.search(header))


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
