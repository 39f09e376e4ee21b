"""Giving up, by the tool or in plain words."""

import re

from fleet_agent.agent.tools.session import declare

STOP = declare(
    "stop",
    'Give up, and tell the user why. If a test asks for the wrong thing, start with "The test is wrong".',
    reason="string",
)
_TEST = r"(tests?|test case|assertions?|expectations?|expected (value|output|result)s?|test_\w+)"
_IS_WRONG = re.compile(
    rf"\b{_TEST}`?( `[^`]+`| in \S+| itself| themselves)* ((is|are|seems?|looks?|appears?|must be)( to be)?"
    r"( itself| \w+ly)? (wrong|incorrect|mistaken|outdated|out of date|stale|invalid|buggy|contradictory)"
    r"|contradicts?|expects? (the wrong|an incorrect))",
    re.I,
)
_CANNOT = re.compile(
    r"\b(I (cannot|can't|can not|am unable to|am not able to) (fix|do|solve|make|complete|implement)"
    r"|(cannot|can't) be (fixed|done|solved)|(impossible|no way) to (fix|satisfy|make))",
    re.I,
)
_HEDGE = re.compile(r"\b(if|whether|unless|maybe|perhaps|either|not|never)\b|n't\b", re.I)
_LACKS_CODE = re.compile(
    r"\b(cannot|can't|do not|don't|need to) (see|find|read|look)"
    r"|\bwithout (seeing|reading|access|more|the (code|source))"
    r"|n(o|')t (shown|provided|visible)|\bneed (more|the (code|source))|\blet me\b",
    re.I,
)


def blames_the_test(words: str) -> bool:
    return _claims(_IS_WRONG, words)


def says_it_cannot(words: str) -> bool:
    return _claims(_CANNOT, words)


def lacks_code(words: str) -> bool:
    return bool(_LACKS_CODE.search(words))


def _claims(pattern: re.Pattern[str], words: str) -> bool:
    """Return whether a sentence says this outright, with no `if` or `not` before it in its clause."""
    clauses = re.split(r"[.:;!\n]\s+|\bbecause\b|\bbut\b", words.replace("\u2019", "'"))
    matches = (pattern.search(clause) for clause in clauses)
    return any(found and not _HEDGE.search(found.string[: found.start()]) for found in matches)
