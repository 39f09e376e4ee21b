"""Parse the output of linters, type checkers and compilers. Each finding counts as a failing test."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fleet_agent.core.outcome import BUILD_ID, Outcome
from fleet_agent.languages.registry import outline
from fleet_agent.runners.output import Output

_PATH = r"(?P<path>[^\s:(][^:(\n]*\.\w+)"
_INDENTED = r"(?:\n[ \t]+\S.*)*"
# Unambiguous formats, which are parsed in the output of any command.
KNOWN_FORMATS = (
    r"^(?P<path>[^\s:][^:\n]*\.pyi?):(?P<line>\d+)(?::\d+)*: error: (?P<message>.*)"
    r"(?P<more>(?:\n\S+\.pyi?(?::\d+)*: note: .*)*)",
    r"^(?P<path>[^\s:][^:\n]*\.pyi?):(?P<line>\d+):\d+: (?P<message>(?:[A-Z]+\d+:?|[a-z]+(?:-[a-z]+)+:) .*)",
    rf"^ +{_PATH}:(?P<line>\d+):\d+ - error: (?P<message>.*)(?P<more>(?:\n[ \xa0]{{3}}.*)*)",
    rf"^{_PATH}[(:](?P<line>\d+)[,:]\d+(?:\):| -) error (?P<message>TS\d+: .*)(?P<more>{_INDENTED})",
)
ARROW_FORMAT = rf"^(?P<message>(?!warning|note|help)\S.*)\n *--> {_PATH}:(?P<line>\d+):\d+(?P<more>(?:\n.+)*)"
_NO_FINDING = r"note|warning|(?:in \S+|\w*)$"  # the last are pytest's frames, as in `test_a.py:2: AssertionError`
PLAIN_FORMAT = (
    rf"^(?P<fatal>vet: )?{_PATH}:(?P<line>\d+)(?::\d+)*:? (?!{_NO_FINDING})(?P<message>.*)(?P<more>{_INDENTED})"
)

UNFORMATTED_MESSAGE = "unformatted: File would be reformatted"  # ruff's words, which we use for every formatter
_STYLISH = re.compile(r"^(?P<path>\S.*)\n(?P<rows>(?: +\d+:\d+ +(?:error|warning) .*\n)+)", re.M)
# These stop the tool early, so findings that it no longer reports may not be fixed.
_FATAL = re.compile(
    r"\[syntax\]|invalid-syntax|SyntaxError|\bE999\b|\bTS1(00\d|1[0-6]\d):|Parsing error|\((typecheck|compile)\)"
    r"|^(undefined|syntax error): "
    r"|^error(\[E\d+\]|: (expected|unexpected|unclosed|mismatched closing|this file contains))"
)
_UNSTABLE_TEXT = re.compile(r"(?<=line )\d+|\(\d+ ?[>/] ?\d+( characters)?\)|\[\*\] ")
_MAX_BUILD_ERRORS = 12


class Finding(NamedTuple):
    path: str
    line: int
    message: str
    more: str = ""  # the tool's notes
    is_fatal: bool = False  # it stopped the tool


def parse_findings(output: Output, formats: Sequence[str], text: str | None = None) -> list[Finding]:
    """Return the findings in the project's files. `text` defaults to the whole output."""
    matches: dict[int, re.Match[str]] = {}
    for pattern in formats:
        for match in re.finditer(pattern, output.text if text is None else text, re.M):
            matches.setdefault(match.start(), match)
    found = [
        Finding(output.path(at["path"]), int(at["line"]), at["message"], at.get("more", ""), bool(at.get("fatal")))
        for at in (match.groupdict() for _, match in sorted(matches.items()))
    ]
    return [finding for finding in (*found, *_eslint_findings(output)) if finding.path]


def as_outcomes(found: Sequence[Finding], output: Output) -> Iterator[Outcome]:
    """Yield a failing outcome for each finding, unless the exit code is 0. Ids omit line numbers, which shift."""
    if not output.code:
        return
    stopped = "errors prevented further checking" in output.text  # mypy then reports only what stopped it
    if fatal := [one for one in found if stopped or one.is_fatal or _FATAL.search(one.message)]:
        yield failed_build(fatal, output)
        return
    seen: Counter[str] = Counter()
    for path, line, message, more, _ in found:
        is_about_whole_file = message == UNFORMATTED_MESSAGE
        definitions = [] if is_about_whole_file else outline(output.source(path))
        enclosing = [d.name for d in definitions if line in d.lines and d.kind in ("function", "class")]
        name = "::".join([path, *enclosing[-1:], " ".join(_UNSTABLE_TEXT.sub("", message).split())])
        seen[name] += 1
        yield output.outcome(
            name if seen[name] == 1 else f"{name} #{seen[name]}",
            "failed",
            path,
            message + more,
            line=line,
            frames=[(path, line)],
            in_source=True,
            is_finding=True,
        )


def failed_build(errors: Iterable[Finding], output: Output) -> Outcome:
    """Return one outcome for all compile errors. The first error is its innermost frame."""
    shown = list(dict.fromkeys(errors))[:_MAX_BUILD_ERRORS]
    message = "\n".join(f"{error.path}:{error.line}: {error.message}{error.more}" for error in shown)
    places = [*((error.path, error.line) for error in shown), *output.places(message)]
    frames = list(dict.fromkeys(places))[::-1]
    first = shown[0]
    return output.outcome(
        BUILD_ID, "failed", first.path, message, line=first.line, frames=frames, in_source=True, error="BuildError"
    )


def findings_of(outcome: Outcome) -> list[Finding]:
    """Return the finding behind an outcome, or a build's errors. An ordinary test has none."""
    if outcome.id == BUILD_ID:
        errors = re.findall(r"(?m)^([^\s:][^:\n]*):(\d+): (.*)", outcome.message)
        return [Finding(path, int(line), message) for path, line, message in errors]
    message, _, more = outcome.message.partition("\n")
    return [Finding(outcome.file, outcome.line, message, more)] if outcome.is_finding else []


def _eslint_findings(output: Output) -> Iterator[Finding]:
    """Yield ESLint's errors, and its warnings if the command limits their number."""
    levels = "error|warning" if re.search("too many warnings|--max-warnings", output.text) else "error"
    for block in _STYLISH.finditer(output.text):
        for line, message in re.findall(rf"(\d+):\d+ +(?:{levels}) +(.*)", block["rows"]):
            yield Finding(output.path(block["path"]), int(line), re.sub(r" {2,}", "  ", message))
