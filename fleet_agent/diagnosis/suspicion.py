"""Score how likely each span is to be at fault, from coverage, tracebacks and the names that the tests use."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.spans import Span
from fleet_agent.repo.change import Change
from fleet_agent.repo.workspace import Workspace

_CLEARED_WEIGHT = 0.3  # for a line that a failing test ran only in assertions that passed
_CULPRIT, _CHANGED = 0.8, 0.45  # for a line of a hunk that is known to break the tests, and for any other new line


class _TestFacts(NamedTuple):
    used: set[str]  # the names in the test's code
    title: str  # its name in lower case, with only letters and digits
    cleared: set[tuple[str, int]]
    frames: list[tuple[str, int]]  # of its traceback, outside the tests


class Suspicion:
    def __init__(self, workspace: Workspace, baseline: Baseline, change: Change, prompt: str) -> None:
        self._workspace, self._baseline = workspace, baseline
        self._recent: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for hunk in change.hunks(baseline):
            weight = _CULPRIT if change.is_culprit(hunk) else _CHANGED
            self._recent[hunk.path] |= dict.fromkeys(hunk.around, weight)
        self._prompt = set(re.findall(r"\w+", prompt))
        self._passing: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for outcome in baseline.suite.passing.values():
            for path, lines in outcome.covered.items():
                self._passing[path].update(lines)
        self._facts: dict[str, _TestFacts] = {}

    def lines(self, span: Span, tests: Sequence[Outcome]) -> dict[int, float]:
        """Return the Ochiai score of each of the span's lines that the failing `tests` ran."""
        path, lines = span.source.path, span.lines
        hits: defaultdict[int, float] = defaultdict(float)
        for test in tests:
            for line in _lines_run(test, path, lines):
                hits[line] += _CLEARED_WEIGHT if (path, line) in self._facts_of(test).cleared else 1.0
        return {n: hit / math.sqrt(len(tests) * (math.ceil(hit) + self._passing[path][n])) for n, hit in hits.items()}

    def recency(self, path: str, line: int) -> float:
        """Return the extra suspicion of a line that is part of the user's recent change."""
        return self._recent[path].get(line, 0.0)

    def implicates(self, span: Span, tests: Sequence[Outcome]) -> bool:
        """Return whether the span is in a traceback, or has just been changed."""
        places = {(span.source.path, line) for line in span.lines}
        return any(self.recency(*place) for place in places) or any(not places.isdisjoint(t.frames) for t in tests)

    def recent_files(self) -> list[str]:
        return [path for path, lines in self._recent.items() if _CULPRIT in lines.values()]

    def of(self, span: Span, tests: Sequence[Outcome]) -> float:
        """Return the span's score: its best line's Ochiai score, plus hints from tracebacks and names."""
        ran = self.lines(span, tests)
        ochiai = max(ran.values(), default=0.0)
        recent = {line: self.recency(span.source.path, line) for line in span.lines}
        # A new line counts if the tests ran it, if it runs at import, or if undoing it is known to fix them.
        counted = [
            w for line, w in recent.items() if line in ran or w == _CULPRIT or (span.node and span.kind == "lines")
        ]
        hints = sum(self._hints(span, test) for test in tests) / len(tests)
        # The square root keeps code that many passing tests also run from scoring too low.
        return math.sqrt(ochiai) + hints + max(counted, default=0.0)

    def _hints(self, span: Span, test: Outcome) -> float:
        used, title, cleared, frames = self._facts_of(test)
        owner, name = span.parts
        plain = name.strip("_").lower()
        path = span.source.path
        ran = any((path, line) not in cleared for line in _lines_run(test, path, span.lines))
        inside = [path == span.source.path and line in span.lines for path, line in frames]
        named = name in used or (name.startswith("__") and plain in used)
        # A statement that runs at import is in no test's coverage. A class's field counts if the test names the class.
        is_at_import = span.kind == "lines" and span.node is not None and (not owner or owner in used)
        may_have_run = ran or not test.covered
        hints = [
            (0.4, any(inside[-1:])),  # it raised the error
            (0.1, any(inside)),
            (0.25, named and (may_have_run or is_at_import)),
            (0.1, name == "__init__" and owner in used and (may_have_run or is_at_import)),
            (0.3, len(plain) > 2 and plain.replace("_", "") in title and may_have_run),
            (0.2, ran and _tested_module(path) == _tested_module(test.file)),
            (0.3, len(name) > 2 and name in self._prompt),
            (1.0, span.blank and any(inside)),
        ]
        return sum(weight for weight, applies in hints if applies)

    def _facts_of(self, test: Outcome) -> _TestFacts:
        if test.id not in self._facts:
            node = failures.find_test_node(self._baseline, test)
            used = syntax.mentioned(node) if node else set(re.findall(r"\w+", f"{test.id} {test.message}"))
            title = re.sub(r"[^a-z0-9]", "", test.id.partition("::")[2].partition("[")[0].lower())
            frames = [(path, line) for path, line in test.frames if not self._workspace.is_protected(path)]
            self._facts[test.id] = _TestFacts(used, title, failures.cleared_lines(self._baseline, test), frames)
        return self._facts[test.id]


def _tested_module(path: str) -> str:
    """Return `cart` for `cart.py`, `cart/__init__.py`, `test_cart.py` and `cart_test.py`."""
    return syntax.module_name(path).removeprefix("test_").removesuffix("_test")


def _lines_run(test: Outcome, path: str, lines: range) -> list[int]:
    """Return those of the lines that the test ran."""
    ran = test.covered.get(path, [])
    return ran[bisect_left(ran, lines.start) : bisect_left(ran, lines.stop)]
