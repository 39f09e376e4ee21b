"""Detect generated, minified and vendored files, and docs and examples."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from fleet_agent.core.baseline import Baseline

_GENERATED_PATH = re.compile(
    r"(^|/)(node_modules|bower_components|site-packages|_vendor|vendored|third[-_]?party|dist|build/lib"
    r"|__generated__)/"
    r"|(^|/)vendor/(?!\w+\.py$)"  # `vendor/models.py` is likelier to be about sellers
    r"|([.-]min\.(js|css)|\.bundle\.js|\.(js|css)\.map|\.pb\.go|_pb2(_grpc)?\.pyi?|\.lock|-lock\.(json|yaml))$"
)
_GENERATED_HEADER = re.compile(
    rb"^[ \t]*(#|//|/?\*|<!--|--|\"\"\").{0,200}?"
    rb"(@generated|\bgenerated\b(?s:.{0,200}?)\b(do not|don't) (edit|modify)|\bfile (is|was) auto\w*[- ]?generated)",
    re.I | re.M,
)
_AUXILIARY_PATH = re.compile(r"(^|/)(docs?|examples?|build|benchmarks?|testing|fixtures|migrations)/|\.pot?$")
_ATTRIBUTE = re.compile(r"(?<!\S)([-!]?)linguist-(?:generated|vendored)(=false)?")
_HEADER_BYTES = 600
_MINIFIED_LINE_LENGTH = 1000
_MINIFIED_BRACES = 10


def is_generated(baseline: Baseline, path: str) -> bool:
    """Return whether the file is generated or vendored. `.gitattributes` overrides the other checks."""
    declared = _declared_generated(baseline, path)
    if declared is not None:
        return declared
    if _GENERATED_PATH.search(path):
        return True
    content = baseline.files.get(path, b"")
    return bool(_GENERATED_HEADER.search(content[:_HEADER_BYTES])) or is_minified(path, content)


def is_minified(path: str, content: bytes) -> bool:
    """Return whether most of the file is very long lines with many braces."""
    if path.endswith(".py"):
        return False
    long_lines = (line for line in content.split(b"\n") if len(line) > _MINIFIED_LINE_LENGTH)
    return sum(len(line) for line in long_lines if line.count(b"{") > _MINIFIED_BRACES) > len(content) / 2


def is_auxiliary(path: str) -> bool:
    """Return whether the path is of docs, examples, migrations or generated files, rather than product code."""
    return bool(_AUXILIARY_PATH.search(path) or _GENERATED_PATH.search(path))


def _declared_generated(baseline: Baseline, path: str) -> bool | None:
    """Return what the last matching line of the nearest `.gitattributes` says, or None if no line matches."""
    parts = path.split("/")
    for depth in reversed(range(len(parts))):
        attributes = baseline.files.get("/".join([*parts[:depth], ".gitattributes"]), b"")
        for pattern, value in reversed(_linguist_rules(attributes)):
            if fnmatchcase("/" + "/".join(parts[depth:]), pattern):
                return value
    return None


@lru_cache(maxsize=64)
def _linguist_rules(attributes: bytes) -> list[tuple[str, bool]]:
    """Return (glob, is generated) for each linguist rule. The globs match paths with a leading slash."""
    rules = []
    for line in attributes.decode(errors="replace").splitlines():
        found = _ATTRIBUTE.search(line)
        if found and not line.startswith("#"):
            pattern = line.split()[0]
            start = "/" if "/" in pattern else "*/"
            rules.append(((start + pattern.lstrip("/")).replace("/**/", "*/"), not any(found.groups())))
    return rules
