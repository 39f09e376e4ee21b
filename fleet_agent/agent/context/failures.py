"""Describing failing tests for the model: the test, the message, the traceback and the values."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fleet_agent.agent.context.visible import Visible, words_in
from fleet_agent.core.outcome import COMMAND_ID, Outcome
from fleet_agent.core.source import Source
from fleet_agent.diagnosis.failures import missing_definition, summary
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import outline

_MESSAGE, _COMMAND_MESSAGE = 1000, 3000  # characters
_NAMES, _PRINTED = 40, 800
_VALUES, _OUTER_VALUES = 8, 3  # of the innermost frame, and of each other one
_FRAMES, _LONG_TEST, _LEAD_UP, _TESTS_OF_A_FILE = 8, 60, 40, 4
_VARIES = re.compile(r" at 0x[0-9a-f]+| id='\d+'|/\S*fleet-agent-\w+|\n\s*Use -v to get more diff")
_LOG_NOISE = re.compile(r"^\[?\d{4}-\d\d-\d\d[ T][\d:.,]+Z?\]? ?|^ +[~^]+\n", re.M)  # time stamps, and carets


@dataclass(frozen=True)
class Frame:
    place: str
    code: str
    values: Sequence[str]


@dataclass(frozen=True)
class Failure:
    name: str
    message: str
    cause: str
    frames: Sequence[Frame]
    printed: str
    accepted: Sequence[str]  # in place of a keyword or an attribute that was refused


def describe(test: Outcome, source_at: Callable[[str], Source]) -> Failure:
    """Describe a failure for the prompt.

    What differs from one run to the next is left out, so that a resumed run asks the same.
    """
    frames = []
    places = list(dict.fromkeys(test.frames))
    for path, line in places if len(places) <= _FRAMES else [*places[:2], *places[2 - _FRAMES :]]:
        values = [_VARIES.sub("", text) for file, number, text in test.variables if (file, number) == (path, line)]
        code = source_at(path).between(line, line).strip()[:200]
        most = _VALUES if (path, line) == test.frames[-1] else _OUTER_VALUES
        frames.append(Frame(f"{path}:{line}", code, _most_telling(values, code)[:most]))
    message, most = _VARIES.sub("", test.message).strip(), _COMMAND_MESSAGE if test.id == COMMAND_ID else _MESSAGE
    cause, printed = _VARIES.sub("", test.cause)[:300], _LOG_NOISE.sub("", _VARIES.sub("", test.printed)).strip()
    if len(printed) > _PRINTED:
        printed = f"[cut]{printed[-_PRINTED:]}"
    return Failure(test.id or "conftest.py", _trimmed(message, most), cause, frames, printed, test.names[:_NAMES])


def _most_telling(values: Sequence[str], code: str) -> list[str]:
    """Put the variables of the failing line first. Leave out objects that show only their class, or hold such ones."""
    words = words_in([code])
    telling = [text for text in values if not re.fullmatch(r"\w+ = <[\w.]+( object| testMethod=\w+)>", text)]
    on_line = [text for text in telling if text.partition(" ")[0] in words]
    return [*on_line, *(text for text in telling if text not in on_line and " object>" not in text)]


def _trimmed(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most * 2 // 3]}\n[cut]\n{text[-most // 3 :]}"


def most_different(tests: Iterable[Outcome], count: int) -> list[Outcome]:
    """Return one test for each way of failing and each function, before a second of any. A crash comes once."""
    seen: set[tuple[str, object]] = set()

    def repeats(test: Outcome) -> int:
        traits: set[tuple[str, object]] = {
            ("function", test.id.partition("[")[0]),
            ("message", summary(test).partition("\n")[0]),
            ("place", test.frames[-1:] or test.id),
        }
        repeated = len(traits & seen)
        seen.update(traits)
        return repeated

    ordered = sorted(tests, key=repeats)
    crashes = {(summary(test), test.frames[-1:]) if test.crashed else test.id: test for test in reversed(ordered)}
    kept = {test.id for test in crashes.values()}
    return [test for test in ordered if test.id in kept][:count]


def lines_of_test(test: Outcome, visible: Visible) -> list[range]:
    """Return the test's code. Of a long one, that is its start and what leads up to the failure."""
    source = visible.source(test.file)
    functions = [found for found in outline(source) if found.kind == "function"]
    if test.outcome == "broken":  # its file could not be loaded
        lacking = (missing_definition(test) or ("",))[-1]
        users = [found.lines for found in functions if lacking and lacking in _text(source, found)]
        return users[:_TESTS_OF_A_FILE] or [range(1, min(len(source.lines), _LONG_TEST * 2) + 1)]
    at = test.own_line or test.line
    own = next((found for found in functions if at in found.lines), None)
    if own is None:
        return [range(max(1, at - _LEAD_UP // 2), min(len(source.lines), at + _LEAD_UP // 4) + 1)] if at else []
    if len(own.lines) <= _LONG_TEST:
        return [own.lines]
    start = range(max(own.lines.start, own.header.stop - _LEAD_UP), own.header.stop + 3)
    return [start, range(max(own.lines.start, at - _LEAD_UP), min(own.lines.stop, at + 12))]


def _text(source: Source, found: Definition) -> str:
    return source.between(found.lines.start, found.lines[-1])
