"""Find the files that contain a word, and the definitions that use a name. There is no index."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Set

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.file_kinds import is_generated
from fleet_agent.core.source import Source
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import CODE_SUFFIXES, language_of, outline


def files_with(baseline: Baseline, words: Iterable[str], paths: Iterable[str] | None = None) -> dict[str, list[str]]:
    """Return, for each word, the files that contain it as a whole word. Generated files are left out.

    `paths` defaults to every file in a language that we know. A call reads each once, so ask for all words together.
    """
    if paths is None:
        paths = (path for path in baseline.files if path.endswith(CODE_SUFFIXES))
    found: dict[str, list[str]] = {word: [] for word in words}
    searches = [(word, word.encode(), re.compile(_whole_word(word).encode())) for word in found]
    if not searches:
        return found
    for path in paths:
        content = baseline.files.get(path, b"")
        present = [word for word, raw, pattern in searches if raw in content and pattern.search(content)]
        if present and not is_generated(baseline, path):
            for word in present:
                found[word].append(path)
    return found


def files_declaring(baseline: Baseline, names: Set[str], paths: Iterable[str]) -> Iterator[str]:
    """Yield the files that seem to define one of the names, without parsing any. Generated files are left out."""
    wanted = {name.encode() for name in names}
    for path in paths:
        content = baseline.files.get(path, b"")
        if any(name in content for name in wanted):
            declared = re.findall(language_of(path).declaration, content, re.M)
            if wanted.intersection(declared) and not is_generated(baseline, path):
                yield path


def definitions_using(source: Source, name: str) -> list[Definition]:
    """Return the functions and variables that mention the name, including its own definition."""
    lines = lines_with(source, name)
    return [
        definition
        for definition in (outline(source) if lines else ())
        if definition.kind in ("function", "variable")
        and bisect_left(lines, definition.lines.start) < bisect_left(lines, definition.lines.stop)
    ]


def lines_with(source: Source, word: str) -> list[int]:
    return [source.line_at(found.start()) for found in re.finditer(_whole_word(word), source.text)]


def _whole_word(word: str) -> str:
    """Return a pattern for the word. It starts with the word itself, which `re` finds far faster than a boundary."""
    escaped = re.escape(word)
    return rf"{escaped}(?!\w)(?<!\w{escaped})"
