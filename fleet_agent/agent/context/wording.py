"""Finding the files and the code that a text is about."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.file_kinds import is_generated
from fleet_agent.core.outcome import Location
from fleet_agent.languages.registry import TEXT, language_of, outline
from fleet_agent.languages.usages import files_declaring

_FILES = 60
_DATA = 0.3  # the share of its score that a file keeps if it is not code
_STEM, _MAX_STEMS = 5, 40  # words are compared by their first letters
_PLACE = re.compile(r"""(?<![\w./\\-])([\w./\\-]+\.\w+)(?:["']?,? line |:)?(\d{1,9})?""")
# A word that is written as code: in backticks, called, or made of several words.
_IDENTIFIER = re.compile(r"(?<=`)\w+(?=[`(.])|\b\w+(?=\()|\b(?=\w*(?:[a-z][A-Z]|[a-z]_\w))\w+")
_MAX_NAMES, _MAX_SAME_NAME = 12, 2


def places_named(text: str, visible: Visible) -> list[Location]:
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


def most_alike(text: str, paths: Iterable[str], visible: Visible) -> list[str]:
    """Return the files that share most words with the text, best first. A word counts by its rarity."""
    words = re.findall(r"[A-Za-z][a-z]{2,}|[A-Z]{3,}", text)
    stems = list(dict.fromkeys(word.lower().removesuffix("s")[:_STEM] for word in words))[:_MAX_STEMS]
    present = {}
    for path in paths:
        content = visible.content(path).lower()
        present[path] = [stem for stem in stems if stem.encode() in content]
    counts = Counter(stem for found in present.values() for stem in found)
    weights = {stem: math.log(1 + len(present) / (counts[stem] or 1)) for stem in stems}

    def score(path: str) -> float:
        in_text = sum(weights[stem] for stem in present[path])
        in_name = sum(weights[stem] for stem in stems if stem in path.lower())
        return (in_text + 2 * in_name) * (_DATA if language_of(path) is TEXT else 1)

    best = sorted(present, key=score, reverse=True)[:_FILES]
    return [path for path in best if not is_generated(visible.baseline, path)]
