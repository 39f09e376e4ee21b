"""Finding the files and the code that a text is about."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable

from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.file_kinds import is_aside, is_generated
from fleet_agent.core.outcome import Place
from fleet_agent.languages.registry import TEXT, language_of, outline
from fleet_agent.languages.usages import files_declaring

_FILES = 6  # the best ones, which are searched for definitions
_STEM, _MAX_STEMS = 5, 40  # words are compared by their first letters
_PLACE = re.compile(r"""(?<![\w./\\-])([\w./\\-]+\.\w+)(?:["']?,? line |:)?(\d{1,9})?""")
# A word that is written as code: in backticks, called, or made of several words.
_IDENTIFIER = re.compile(r"(?<=`)\w+(?=[`(.])|\b\w+(?=\()|\b(?=\w*(?:[a-z][A-Z]|[a-z]_\w))\w+")
_MAX_NAMES, _MAX_SAME_NAME = 12, 2


def places_named(text: str, visible: Visible) -> list[Place]:
    """Return the files that the text names, as a traceback does, each with its line or 0."""
    found = []
    for name, line in dict.fromkeys(_PLACE.findall(text)):
        name = "/" + name.replace("\\", "/")
        same_name = visible.by_name.get(name.rpartition("/")[2], ())
        paths = [path for path in same_name if name.endswith(f"/{path}") or f"/{path}".endswith(name)]
        if len(paths) <= 2:
            found += [(path, int(line or 0)) for path in paths]
    return found


def definitions_named(text: str, visible: Visible) -> list[tuple[str, range]]:
    """Return the functions and variables that the text names, in its order. A name that many have points to none."""
    names = list(dict.fromkeys(_IDENTIFIER.findall(text)))[:_MAX_NAMES]
    if not names:
        return []
    places: dict[str, list[tuple[str, range]]] = {name: [] for name in names}
    for path in files_declaring(visible.baseline, set(names), visible.code):
        for found in outline(visible.source(path)):
            if found.kind in ("function", "variable") and found.short_name in places:
                places[found.short_name].append((path, found.lines))
    return [place for same in places.values() if len(same) <= _MAX_SAME_NAME for place in same]


def likely_places(text: str, visible: Visible) -> list[tuple[str, range]]:
    """Return the definitions that share most words with the text, best first."""
    if not text.strip():
        return []
    paths = (path for path in visible.paths if not is_aside(path) and not visible.workspace.is_protected(path))
    scores, score_of = _file_scores(text, paths, visible)
    places = {}
    for path in list(scores)[:_FILES]:
        source = visible.source(path)
        parts = [(found.name, found.lines) for found in outline(source) if found.kind in ("function", "variable")]
        for name, lines in parts or [(path, range(1, len(source.lines) + 1))]:
            score = score_of(source.between(lines.start, lines.stop - 1)) + 2 * score_of(name) + scores[path] / 4
            places[path, lines] = score * (1 if parts else 0.3) / math.log(20 + len(lines))
    return sorted((place for place in places if places[place]), key=lambda place: -places[place])


def most_alike(text: str, paths: Iterable[str], visible: Visible) -> list[str]:
    """Return the files, with those that share most words with the text first."""
    return list(_file_scores(text, paths, visible)[0])


def _file_scores(text: str, paths: Iterable[str], visible: Visible) -> tuple[dict[str, float], Callable[[str], float]]:
    """Return each file's score, best first, and the function that scores a text: a word counts by its rarity."""
    words = re.findall(r"[A-Za-z][a-z]{2,}|[A-Z]{3,}", text)
    stems = list(dict.fromkeys(word.lower().removesuffix("s")[:_STEM].encode() for word in words))[:_MAX_STEMS]
    present = {}
    for path in paths:
        content = visible.content(path).lower()
        present[path] = [stem for stem in stems if stem in content]
    counts = Counter(stem for found in present.values() for stem in found)
    weights = {stem: math.log(1 + len(present) / (counts[stem] or 1)) for stem in stems}

    def score_of(part: str) -> float:
        lowered = part.lower().encode(errors="replace")
        return sum(weight for stem, weight in weights.items() if stem in lowered)

    scores = {
        path: (sum(weights[stem] for stem in found) + 2 * score_of(path)) * (0.3 if language_of(path) is TEXT else 1)
        for path, found in present.items()
    }
    best = sorted(scores, key=lambda path: -scores[path])[: 10 * _FILES]
    return {path: scores[path] for path in best if not is_generated(visible.baseline, path)}, score_of
