"""Fault localization without coverage: score the code that a failure names, and the code that its test calls."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.file_kinds import is_auxiliary, is_generated
from fleet_agent.core.outcome import Outcome
from fleet_agent.languages.python.spans import Span, lines_span, spans_of
from fleet_agent.languages.registry import CODE_SUFFIXES, MAX_TEXT_BYTES, TEXT, language_of, outline

# A span's score, by where it is mentioned: in the stack trace, in the test, or only through an import.
_INNERMOST, _IN_TRACE = 1.5, 1.0
_IN_TITLE, _AT_FAILURE, _IN_TEST, _IN_FILE = 0.9, 0.8, 0.7, 0.3
_IMPORTED = 0.1
# Factors for a callee, a member of a mentioned class, a file that the test does not import, and a type or constant.
_CALLED, _MEMBER, _FAR, _DATA = 0.7, 0.5, 0.5, 0.7
_BESIDE_TEST = 0.3  # a bonus, divided among the files whose paths are most like the test's
_CALL_DEPTH, _MAX_CALLERS = 4, 12
_MAX_NEIGHBOURS = 5
_CONTEXT_LINES = 15
_MAX_FILES, _MAX_BYTES = 100, 400_000  # to parse of the imported files, and again of the others
_CODE_WORD = re.compile(r"""\b(?:\w+(?=[('"`])|[a-z0-9]*[A-Z_]\w*)""")  # in a message, unlike `line` or `last`
_PATH_WORD = re.compile(r"[a-z0-9]+")


class Mentions:
    def __init__(self, baseline: Baseline, is_editable: Callable[[str], bool]) -> None:
        self._baseline, self._is_editable = baseline, is_editable
        self._imports: dict[str, list[str]] = {}

    def scores(self, tests: Sequence[Outcome]) -> dict[Span, float]:
        """Score spans by the tests' stack traces, and by following the names that the tests use."""
        scores: dict[Span, float] = {}
        for test in tests:
            frame_spans = [span for frame in test.frames if (span := self._span_at(*frame))]
            _keep_highest(scores, ((span, _IN_TRACE) for span in frame_spans))
            _keep_highest(scores, ((span, _INNERMOST) for span in frame_spans[-1:]))
        if all(test.is_finding for test in tests):
            return scores
        starts = [path for test in tests for path in (test.file, *dict(test.frames)) if path]
        shared_words = self._shared_words(" ".join(starts) or tests[0].message)
        max_shared = max(shared_words.values(), default=0)
        neighbours = [path for path, count in shared_words.items() if count == max_shared]
        if not max_shared or len(neighbours) > _MAX_NEIGHBOURS:
            neighbours = []
        near = self._with_imports([*starts, *neighbours])
        others = self._within_limits(path for path, _ in shared_words.most_common() if path not in near)
        names: defaultdict[str, list[Span]] = defaultdict(list)
        members: defaultdict[str, list[Span]] = defaultdict(list)
        for path in (*filter(self._is_editable, near), *others):
            for span in spans_of(self._baseline.source(path)):
                if isinstance(span.node, ast.Import | ast.ImportFrom):
                    continue
                names[span.parts[1]].append(span)
                members[span.parts[0]].append(span)
                scores.setdefault(span, _IMPORTED * (_FAR if path not in near else 1))

        def follow(words: set[str], score: float, caller_path: str = "") -> None:
            for word in words & names.keys():
                found = names[word]
                meant = [s for s in found if s.source.path == caller_path or s.parts[0] in words] or found
                share = score / math.sqrt(len([span for span in meant if span.source.path in near] or meant))
                _keep_highest(scores, ((s, share * (1 if s.source.path in near else _FAR) * _weight(s)) for s in meant))
            for owner in sorted(words & members.keys()):
                _keep_highest(scores, ((span, _MEMBER * score) for span in members[owner]))

        for test in tests:
            title = re.findall(r"[a-z]+|[A-Z][a-z]*", re.sub(r"(?i)test", " ", test.id.partition("::")[2]))
            phrases = {"".join(title[a:b]).lower() for a in range(len(title)) for b in range(a + 1, a + 5)}
            follow({name for name in names if name.replace("_", "").lower() in phrases}, _IN_TITLE)
            for text, score in self._texts(test):
                follow(set(re.findall(r"\w+", text)), score)
        followed: set[Span] = set()
        for _ in range(_CALL_DEPTH):
            callers = sorted((s for s in scores if s not in followed), key=lambda span: -scores[span])[:_MAX_CALLERS]
            for span in callers:
                follow(span.mentions, _CALLED * min(scores[span], _IN_TRACE), span.source.path)
            followed.update(callers)
        for span in scores:
            if span.source.path in neighbours:
                scores[span] += _BESIDE_TEST / len(neighbours)
        return scores

    def _texts(self, test: Outcome) -> list[tuple[str, float]]:
        source, at = self._baseline.source(test.file), test.own_line or test.line
        own = next((d.lines for d in outline(source) if test.line in d.lines and d.kind == "function"), None)
        lines = own or range(test.line or max(1, at - _CONTEXT_LINES), (test.own_line or at + _CONTEXT_LINES) + 1)
        return [
            (source.between(at, at) if at else "", _AT_FAILURE),
            (source.between(lines.start, lines.stop - 1) + " ".join(_CODE_WORD.findall(test.message)), _IN_TEST),
            ("" if test.in_source else source.text, _IN_FILE),
        ]

    def _span_at(self, path: str, line: int) -> Span | None:
        source = self._baseline.source(path)
        in_test = any(line in lines for lines in language_of(path).inline_tests(source))
        if in_test or not self._is_editable(path):
            return None
        # A function's span leaves out its signature.
        body_starts = [d.header.stop for d in outline(source) if d.kind == "function" and line in d.header]
        found = (span for at in (line, *body_starts) for span in spans_of(source) if at in span.lines)
        return next(found, None) or lines_span(source, min(line, len(source.lines)) - 2, line + 2)

    def _with_imports(self, starts: Sequence[str]) -> dict[str, None]:
        """Return the files, and the nearest ones that they import directly or indirectly."""
        found = list(dict.fromkeys(starts))
        for path in self._within_limits(found):  # the list grows during the loop
            if path not in self._imports:
                self._imports[path] = language_of(path).imported(self._baseline.source(path), self._code)
            found += [other for other in dict.fromkeys(self._imports[path]) if other not in found]
        return dict.fromkeys(self._within_limits(found))

    def _shared_words(self, text: str) -> Counter[str]:
        """Count, for each file of the product's code, the words that its path shares with the text."""
        words = set(_PATH_WORD.findall(text.lower()))
        paths = (p for p in self._code if self._baseline.size(p) and not is_auxiliary(p) and self._is_editable(p))
        return Counter({path: len(words.intersection(_PATH_WORD.findall(path.lower()))) for path in paths})

    def _within_limits(self, paths: Iterable[str]) -> Iterator[str]:
        """Yield the first files, as many as can be parsed quickly. Generated files are left out."""
        size = 0
        for path in islice(paths, _MAX_FILES):
            if size > _MAX_BYTES:
                return
            if self._baseline.size(path) <= MAX_TEXT_BYTES and not is_generated(self._baseline, path):
                size += self._baseline.size(path)
                yield path

    @cached_property
    def _code(self) -> list[str]:
        """The files in the tests' language or a supported one. If there are none, all text files."""
        files, failing = self._baseline.files, self._baseline.suite.failing.values()
        known = [path for path in files if path.endswith(CODE_SUFFIXES)]
        suffixes = tuple("." + test.file.rpartition(".")[2] for test in failing if language_of(test.file) is TEXT)
        alike = [path for path in files if path.endswith(suffixes)]
        others = (path for path in files if self._baseline.size(path) <= MAX_TEXT_BYTES and not path.endswith(".md"))
        return [*alike, *known] or [path for path in others if b"\0" not in files[path]]


@lru_cache(maxsize=2**14)
def _weight(span: Span) -> float:
    """Return a factor for the span's kind. A function is likelier to be at fault than a type or a constant."""
    kinds = (found.kind for found in outline(span.source) if span.lines.start in found.lines)
    return 1.0 if "function" in kinds else _DATA


def _keep_highest(scores: dict[Span, float], new: Iterable[tuple[Span, float]]) -> None:
    for span, score in new:
        scores[span] = max(score, scores.get(span, 0.0))
