"""Rank files by the words that they share with a query, using BM25."""

import math
import re
from collections import Counter
from collections.abc import Mapping

_WORD = re.compile(rb"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])")
_TO_SPACES = bytes(code if chr(code).isalnum() or chr(code) == "_" else ord(" ") for code in range(256))
_K1, _B = 1.2, 0.75  # BM25's usual constants


def words_in(text: bytes) -> Counter[bytes]:
    """Count the identifiers in lower case, and the words that they are made of."""
    words: Counter[bytes] = Counter()
    for identifier, count in Counter(text.translate(_TO_SPACES).split()).items():
        for word in {identifier.lower(), *map(bytes.lower, _WORD.findall(identifier))}:
            words[word] += count
    return words


def most_similar_first(files: Mapping[str, bytes], query: Mapping[bytes, float]) -> list[str]:
    """Return the paths. `query` has a weight for each word, and a word in a file's path counts the most."""
    counts = {}
    for path, content in files.items():
        words = words_in(content)
        counts[path] = {word: words[word] for word in words.keys() & query.keys()}
    files_with = Counter(word for words in counts.values() for word in words)
    mean_size = (1 + sum(map(len, files.values()))) / max(1, len(files))

    def score(path: str) -> float:
        damping = _K1 * (1 - _B + _B * len(files[path]) / mean_size)
        strengths = {word: count / (count + damping) for word, count in counts[path].items()}
        strengths.update(dict.fromkeys(words_in(path.encode(errors="replace")).keys() & query.keys(), 1.0))
        rarities = {word: math.log((len(files) + 1) / (files_with[word] + 0.5)) for word in strengths}
        return math.fsum(query[word] * rarities[word] * strength for word, strength in strengths.items())

    return sorted(files, key=score, reverse=True)
