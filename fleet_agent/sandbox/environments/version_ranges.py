"""Ranges of versions, as text: standard specifiers, with `||` between alternatives. An empty one allows any version."""

import re
from itertools import product

_POETRY_TERM = re.compile(r"(\^|~=|~|[<>=!]=?)?\s*v?(\*|\d[\w.*]*)")


def alternatives(versions: str) -> list[str]:
    return [specifier.strip() for specifier in versions.split("||")]


def intersection(*ranges: str) -> str:
    choices = product(*map(alternatives, dict.fromkeys(ranges)))
    return " || ".join(",".join(filter(None, choice)) for choice in choices)


def from_poetry(constraint: str) -> str:
    """Convert Poetry's syntax: `^2.1` is `>=2.1,<3`, `~2.1` is `>=2.1,<2.2`, and `3.11` is exactly 3.11.0."""
    parts = (_POETRY_TERM.sub(_standard, part) for part in re.split(r"\|\|?", constraint))
    return " || ".join(",".join(part.replace(",", " ").split()) for part in parts)


def _standard(term: re.Match[str]) -> str:
    operator, version = term[1] or "=", term[2]
    if version == "*":
        return ""
    if operator not in ("^", "~"):
        return f" {'==' if operator == '=' else operator}{version}"
    *kept, last = re.findall(r"\d+", version)[: 1 if operator == "^" else 2]
    return f" >={version.removesuffix('.*')},<{'.'.join([*kept, str(int(last) + 1)])}"
