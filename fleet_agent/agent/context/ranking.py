"""Ranking the project's definitions by how likely each is to need the change."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TypeVar

from fleet_agent.agent.context.failures import lines_of_test, most_different
from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.context.wording import most_alike, places_named
from fleet_agent.core.file_kinds import is_auxiliary, is_generated
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.site import Site
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import outline

# Each feature is between 0 and 1. The weights are rounded from a logistic fit to real commits of web and command-line
# applications, some of which are in benchmarks/applications.json.
_WEIGHTS = {
    "coverage": 2.0,  # failing tests run it, and few passing tests do
    "suspect": 1.0,  # the diagnosis names it
    "suspect_file": 1.5,
    "logged": 1.5,  # it is in a traceback that a test printed
    "path": 2.0,  # its file is named like the failing tests' files
    "topic_in_name": 1.5,  # the topic is the tests' names, and the user's prompt
    "topic_in_body": 2.0,
    "code_in_body": 2.0,  # words of the tests' code and messages
}
_FILES, _FILES_BY_WORDS, _FILES_SEARCHED, _PARTS = 8, 4, 100, 3
_TESTS, _DIFFERENT_TESTS, _MESSAGE = 20, 6, 500
_WORD = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])|\d{3,}")
_STEM = 6  # words are compared by their first letters
Key = TypeVar("Key")


@dataclass(frozen=True)
class Ranked:
    path: str
    definition: Definition
    chance: float  # all of them add up to 1
    focus: Sequence[range]  # its likeliest parts, best first


def rank(visible: Visible, sites: Sequence[Site], prompt: str) -> list[Ranked]:
    """Return the functions and variables of the likeliest few files, best first."""
    features = _features(visible, sites, prompt)
    odds = {
        place: math.exp(sum(_WEIGHTS[name] * value for name, value in each.items())) for place, each in features.items()
    }
    total = sum(odds.values())
    ranked = []
    for (path, found), value in odds.items():
        focus = [site.span.lines for site in sites if _is_in(site, path, found)]
        ranked.append(Ranked(path, found, value / total, focus[:_PARTS] or [found.header]))
    return sorted(ranked, key=lambda each: -each.chance)


def _features(visible: Visible, sites: Sequence[Site], prompt: str) -> dict[tuple[str, Definition], dict[str, float]]:
    """Return each definition's value for every feature in `_WEIGHTS`."""
    failing = list(visible.baseline.suite.failing.values())[:_TESTS]
    tests = most_different(failing, _DIFFERENT_TESTS)
    logged = [place for test in tests for place in places_named(test.printed, visible)]
    titles = " ".join(PurePosixPath(test.id.partition("[")[0]).name.replace(".py::", " ") for test in tests)
    files = _likeliest_files(visible, sites, failing, prompt, titles, [path for path, _ in logged])
    texts = {
        (path, found): visible.source(path).between(found.lines.start, found.lines.stop - 1)
        for path in files
        for found in _parts(visible.source(path), sites)
    }
    bodies = {place: _stems(text) for place, text in texts.items()}
    names = {(path, found): _stems(found.name) for path, found in texts}
    topic = _stems(f"{prompt} {titles}") - {"test"}
    code = _stems(" ".join([prompt, *(_text_of(test, visible) for test in tests)]))
    rarity = _rarity(list(bodies.values()))
    shared = {
        "topic_in_name": _shares(names, topic, rarity, padding=1),
        "topic_in_body": _shares(bodies, topic, rarity, padding=100),
        "code_in_body": _shares(bodies, code, rarity, padding=10),
    }
    coverage = {path: _coverage(path, failing, visible) for path in files}
    return {
        (path, found): {
            **files[path],
            **{name: values[path, found] for name, values in shared.items()},
            "coverage": max((coverage[path].get(line, 0.0) for line in found.body), default=0.0),
            "suspect": _suspicion(site for site in sites if _is_in(site, path, found)),
            "logged": float(any(file == path and line in found.lines for file, line in logged)),
        }
        for path, found in texts
    }


def _likeliest_files(
    visible: Visible, sites: Sequence[Site], failing: Sequence[Outcome], prompt: str, titles: str, logged: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Return the few files that are worth parsing, each with the features that hold for all of it."""
    paths = {path: _stems(path.rpartition(".")[0]) for path in visible.code}
    wanted = _stems(" ".join(test.file.rpartition(".")[0] for test in failing) or prompt) - {"test"}
    likeness = _shares(paths, wanted, _rarity(list(paths.values())), padding=100)
    suspicion = {
        path: _suspicion(site for site in sites if site.span.source.path == path)
        for path in dict.fromkeys(site.span.source.path for site in sites)
    }
    ran = {path for test in failing for path in test.covered}

    def score(path: str) -> float:
        return likeness.get(path, 0.0) + suspicion.get(path, 0.0) + 0.5 * (path in logged) + 0.2 * (path in ran)

    near = sorted(filter(score, dict.fromkeys([*suspicion, *paths])), key=score, reverse=True)
    best = near[:_FILES]
    if not ran:
        best += most_alike(titles, near[:_FILES_SEARCHED], visible)[:_FILES_BY_WORDS]
    if prompt.strip():
        own = (path for path in visible.paths if not is_auxiliary(path) and not visible.workspace.is_protected(path))
        best += most_alike(prompt, own, visible)[:_FILES_BY_WORDS]
    return {
        path: {"path": likeness.get(path, 0.0), "suspect_file": suspicion.get(path, 0.0)}
        for path in best
        if visible.is_source(path) and (path in suspicion or not is_generated(visible.baseline, path))
    }


def _parts(source: Source, sites: Sequence[Site]) -> list[Definition]:
    """Return the file's functions and variables, and any suspect lines outside them. With none, return all of it."""
    parts = [found for found in outline(source) if found.kind in ("function", "variable")]
    for site in sites:
        if site.span.source.path == source.path and not any(_is_in(site, source.path, found) for found in parts):
            parts.append(Definition(site.span.name, "variable", site.span.lines, site.span.lines))
    whole = range(1, len(source.lines) + 1)
    return parts or [Definition(source.path, "variable", whole, whole)]


def _coverage(path: str, failing: Sequence[Outcome], visible: Visible) -> dict[int, float]:
    """Return the root of Ochiai's score for each line that a failing test ran."""
    failed = Counter(line for test in failing for line in test.covered.get(path, ()))
    passing = visible.baseline.suite.passing.values() if failed else ()
    passed = Counter(line for test in passing for line in test.covered.get(path, ()))
    return {line: math.sqrt(n / math.sqrt(len(failing) * (n + passed[line]))) for line, n in failed.items()}


def _suspicion(sites: Iterable[Site]) -> float:
    return math.sqrt(sum(site.prior for site in sites))


def _is_in(site: Site, path: str, found: Definition) -> bool:
    return site.span.source.path == path and site.span.lines.start in found.lines


def _text_of(test: Outcome, visible: Visible) -> str:
    source = visible.source(test.file)
    parts = (source.between(lines.start, lines.stop - 1) for lines in lines_of_test(test, visible))
    return " ".join([*parts, test.message[:_MESSAGE]])


def _stems(text: str) -> frozenset[str]:
    return frozenset(word.lower().removesuffix("s")[:_STEM] for word in _WORD.findall(text))


def _rarity(documents: Sequence[frozenset[str]]) -> dict[str, float]:
    counts = Counter(stem for stems in documents for stem in stems)
    return {stem: math.log((1 + len(documents)) / count) for stem, count in counts.items()}


def _shares(
    documents: Mapping[Key, frozenset[str]], wanted: frozenset[str], rarity: Mapping[str, float], padding: int
) -> dict[Key, float]:
    """Return how much each document has of the wanted words, as a share of what the best one has.

    A long document has many words by chance, so it is marked down: the less, the larger the `padding`.
    """
    scores = {
        key: math.fsum(rarity.get(stem, 0.0) for stem in stems & wanted) / math.sqrt(padding + len(stems))
        for key, stems in documents.items()
    }
    best = max(scores.values(), default=0.0) or 1.0
    return {key: score / best for key, score in scores.items()}
