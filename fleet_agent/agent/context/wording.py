"""Finding the code that a request in plain words is about."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from fleet_agent.agent.context.visible import Visible
from fleet_agent.core.file_kinds import is_aside
from fleet_agent.core.outcome import Place
from fleet_agent.languages.registry import TEXT, language_of, outline

_FILES, _STEM = 6, 5  # the best files are searched; words are compared by their first letters
_PLACE = re.compile(r"""([\w./\\-]+\.\w+)(?:["']?,? line |:)?(\d+)?""")


def places_named(text: str, visible: Visible) -> list[Place]:
    """Return the files that the text names, as a traceback does, each with its line or 0."""
    found = []
    for name, line in _PLACE.findall(text):
        name = "/" + name.replace("\\", "/")
        paths = [path for path in visible.paths if name.endswith(f"/{path}") or f"/{path}".endswith(name)]
        if 0 < len(paths) <= 2:
            found += [(path, int(line or 0)) for path in paths]
    return list(dict.fromkeys(found))


def likely_places(text: str, visible: Visible) -> Iterator[tuple[str, range, float]]:
    """Yield definitions, each with a score of at most 1. A word counts by its rarity, and thrice in a name."""
    wanted = _stems(text.encode(errors="replace"))
    files = {path: _stems(path.encode() + b" " + body) & wanted for path, body in visible.paths.items()}
    files = {path: stems for path, stems in files.items() if visible.is_source(path)}
    counts = Counter(stem for stems in files.values() for stem in stems)

    def weight(part: str) -> float:
        stems = _stems(part.encode(errors="replace")) & counts.keys()
        return math.fsum(math.log(1 + len(files) / counts[stem]) for stem in stems)

    def of_file(path: str) -> float:
        is_code = language_of(path) is not TEXT and not is_aside(path)
        return (weight(b" ".join(files[path]).decode()) + 2 * weight(path)) * (1 if is_code else 0.3)

    scores = []
    for path in sorted(files, key=of_file, reverse=True)[:_FILES]:
        source = visible.source(path)
        parts = [(found.name, found.lines) for found in outline(source) if found.kind in ("function", "variable")]
        for name, lines in parts or [(path, range(1, len(source.lines) + 1))]:
            score = weight(source.between(lines.start, lines.stop - 1)) + 2 * weight(name) + of_file(path) / 4
            scores.append((path, lines, score * (1 if parts else 0.3) / math.log(20 + len(lines))))
    best = max((score for _, _, score in scores), default=0.0)
    yield from ((path, lines, (score / best) ** 2) for path, lines, score in scores if score)


@lru_cache(maxsize=2**15)
def _stems(content: bytes) -> frozenset[bytes]:
    words = set(re.findall(rb"[A-Za-z][a-z]{2,}|[A-Z]{3,}", content))
    return frozenset(word.lower().removesuffix(b"s")[:_STEM] for word in words)
