"""How likely each span is to be at fault, from coverage, tracebacks and the names that the tests use."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from fleet_agent.repair import failures, syntax
from fleet_agent.repair.spans import Span
from fleet_agent.repair.workspace import Workspace
from fleet_agent.sandbox.protocol import Outcome


class Suspicion:
    def __init__(self, workspace: Workspace, passing: Iterable[Outcome], prompt: str) -> None:
        self._workspace = workspace
        self._prompt = set(re.findall(r"\w+", prompt))
        self._passing: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for outcome in passing:
            for path, lines in outcome.covered.items():
                self._passing[path].update(lines)
        self._names: dict[str, tuple[set[str], str]] = {}

    def lines(self, span: Span, tests: Sequence[Outcome]) -> dict[int, float]:
        """Ochiai's score for each of the span's lines that the failing `tests` ran."""
        path, lines = span.source.path, span.lines
        hits = Counter(line for test in tests for line in test.covered.get(path, ()) if line in lines)
        return {n: hit / math.sqrt(len(tests) * (hit + self._passing[path][n])) for n, hit in hits.items()}

    def of(self, span: Span, tests: Sequence[Outcome]) -> float:
        """The best line's Ochiai score, plus what the tests' tracebacks and names say about the span."""
        ochiai = max(self.lines(span, tests).values(), default=0.0)
        hints = sum(self._hints(span, test) for test in tests) / len(tests)
        # The root keeps code that many passing tests share from being written off.
        return math.sqrt(ochiai) + hints

    def _hints(self, span: Span, test: Outcome) -> float:
        if test.id not in self._names:
            self._names[test.id] = self._read(test)
        used, title = self._names[test.id]
        owner, _, name = span.name.rpartition(".")
        owner, name = owner.rpartition(".")[2], name.partition(" ")[0]
        plain = name.strip("_").lower()
        ran = any(line in span.lines for line in test.covered.get(span.source.path, ()))
        frames = [(path, line) for path, line in test.frames if not self._workspace.is_protected(path)]
        inside = [path == span.source.path and line in span.lines for path, line in frames]
        named = name in used or (name.startswith("__") and plain in used)
        return (
            0.4 * any(inside[-1:])
            + 0.1 * any(inside)
            + (0.25 * named + 0.1 * (name == "__init__" and owner in used))
            * (ran or span.kind != "function" or not test.covered)
            + 0.3 * (len(plain) > 2 and plain.replace("_", "") in title and (ran or not test.covered))
            + 0.3 * (name in self._prompt and len(name) > 2)
            + 1.0 * (span.blank and any(inside))
        )

    def _read(self, test: Outcome) -> tuple[set[str], str]:
        """The names that a test's code uses, and its id squashed for matching."""
        node = failures.node_of(self._workspace, test)
        used = syntax.mentioned(node) if node else set(re.findall(r"\w+", f"{test.id} {test.message}"))
        return used, re.sub(r"[^a-z0-9]", "", test.id.partition("::")[2].partition("[")[0].lower())
