"""What each definition in the repository is worth to someone who has to make the change."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fleet_agent.agent.context.failures import lines_of_test
from fleet_agent.agent.context.visible import Visible, words_in
from fleet_agent.agent.context.wording import likely_places, places_named
from fleet_agent.core.conclusion import Rejection
from fleet_agent.core.file_kinds import is_aside
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis.failures import missing_definition
from fleet_agent.diagnosis.site import Scope, Site, matches
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import TEXT, language_of, outline
from fleet_agent.repo.change import Change

Piece = tuple[str, range]  # a path and lines

# The worth of code that the task names, that is in a traceback, the likeliest suspect, and so on.
_ASKED, _IN_TRACEBACK, _SUSPECT, _CHANGED, _NAMED, _RAN, _TEST_HELPER = 100.0, 50.0, 40.0, 30.0, 25.0, 15.0, 14.0
# The shares of a definition's worth that pass to what it uses, to its users, and to what stands beside it.
_USED, _USER, _BESIDE, _WHOLE_FILE = 0.4, 0.35, 0.12, 0.5
_SEEDS, _TESTS, _FILES_WITH_A_NAME = 12, 20, 12
_LONG, _AROUND, _SHORT_CLASS, _SHORT_FILE = 250, 30, 60, 120  # lines
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "constructor", "new", "setUp", "setup_method")


@dataclass(frozen=True)
class Brief:
    """All that is known of the job before the model is asked."""

    visible: Visible
    prompt: str = ""
    scope: Scope = field(default_factory=Scope)
    context: Sequence[str] = ()  # files to show, which may not change
    sites: Sequence[Site] = ()
    change: Change = field(default_factory=Change)
    rejections: Sequence[Rejection] = ()

    @property
    def failing(self) -> list[Outcome]:
        return list(self.visible.baseline.suite.failing.values())


def ranked_pieces(brief: Brief, tests: Sequence[Outcome]) -> list[tuple[Piece, float]]:
    """Return pieces of code with their worth, best first. `tests` are the failing ones that are shown."""
    ranking = _Ranking(brief.visible)
    ranking.add_task(brief)
    ranking.add_failures(brief.failing[:_TESTS], tests)
    for rank, site in enumerate(brief.sites):
        ranking.add_lines(site.span.source.path, site.span.lines, _SUSPECT / (1 + rank / 3))
    for hunk in brief.change.hunks(brief.visible.baseline):
        ranking.add_lines(hunk.path, hunk.around, _CHANGED if brief.change.is_culprit(hunk) else _RAN)
    if brief.prompt:
        ranking.add_words(brief.prompt, _RAN if tests else _SUSPECT)
    ranking.add_related()
    ranking.add_files()
    return ranking.best_first()


class _Ranking:
    def __init__(self, visible: Visible) -> None:
        self._visible = visible
        self._worth: dict[Piece, float] = {}
        self._definitions: dict[Piece, Definition] = {}

    def best_first(self) -> list[tuple[Piece, float]]:
        """A long piece has to be worth more to come as early."""
        return sorted(self._worth.items(), key=lambda item: -item[1] / (20 + len(item[0][1])) ** 0.25)

    def add_task(self, brief: Brief) -> None:
        for path in brief.context:
            self._add_file(path, _ASKED)
        for path, wanted in brief.scope.entries:
            if wanted:
                for found in outline(self._visible.source(path)):
                    if matches(found.name, wanted):
                        self._add(path, found, _ASKED)
            self._add_file(path, _NAMED / len(brief.scope.entries))

    def add_failures(self, failing: Sequence[Outcome], shown: Sequence[Outcome]) -> None:
        for test in failing:
            for path, line in (*test.frames, *test.cause_frames):
                if self._visible.is_source(path) or test in shown:
                    self.add_lines(path, range(line, line + 1), _IN_TRACEBACK if test in shown else _RAN, once=True)
        self._add_coverage(failing)
        for test in shown:
            source, ranges = self._visible.source(test.file), lines_of_test(test, self._visible)
            words = words_in([*(source.between(r.start, r.stop - 1) for r in ranges), test.message[:2000]])
            self._add_names(words, _NAMED)
            self._add_test_helpers(test, ranges, words)
            for word in self._blamed_names(test):
                self._add_users(word, _RAN)
            for path, line in places_named(test.message, self._visible):
                self._add_place(path, line, _NAMED)

    def add_words(self, text: str, worth: float) -> None:
        for path, line in places_named(text, self._visible):
            self._add_place(path, line, _IN_TRACEBACK)
        self._add_names([word for word in words_in([text]) if len(word) > 2], _NAMED)
        for path, lines, score in likely_places(text, self._visible):
            self.add_lines(path, lines, worth * score)

    def add_related(self) -> None:
        """Add what the best definitions use, what uses them, and their neighbours."""
        seeds = [(piece, worth) for piece, worth in self.best_first() if self._visible.is_source(piece[0])]
        for (path, lines), worth in seeds[:_SEEDS]:
            source, worth = self._visible.source(path), min(worth, _IN_TRACEBACK)
            found = self._definitions.get((path, lines))
            code = (source.lines[n - 1] for n in lines if not (found and n in found.notes))
            self._add_names(words_in(code), _USED * worth, near=path)
            if found is None:
                continue
            everything = outline(source)
            at = everything.index(found)
            for other in everything[max(0, at - 2) : at + 3]:
                if other.kind != "class":
                    self._add(path, other, _BESIDE * worth)
            for other in everything:
                if found.owner and other.name == found.owner:
                    self._add(path, other, _USED * worth)
            self._add_users(found.owner if found.short_name in _CONSTRUCTORS else found.short_name, _USER * worth)

    def add_files(self) -> None:
        """Add short files whole, and last of all the rest of each file that has been touched on, and its folder."""
        best: dict[str, float] = {}
        for (path, _), worth in self._worth.items():
            if self._visible.is_source(path):
                best[path] = max(worth, best.get(path, 0.0))
        for path, worth in best.items():
            size = len(self._visible.source(path).lines)
            self._add_file(path, worth * _WHOLE_FILE * min(1.0, _SHORT_FILE / max(1, size)) ** 2, once=True)
        self._add_data_files({path: worth for path, worth in best.items() if worth >= _RAN})
        folders = {path.rpartition("/")[0] for path in best}
        code = [path for path in self._code_files() if path not in best]
        beside = code if len(code) <= _FILES_WITH_A_NAME else [p for p in code if p.rpartition("/")[0] in folders]
        for path in beside[: 2 * _FILES_WITH_A_NAME]:
            is_short = self._visible.paths[path].count(b"\n") <= _SHORT_FILE
            self._add_file(path, _RAN / (1 + len(code)) if is_short else 0.01)

    def add_lines(self, path: str, lines: range, worth: float, once: bool = False) -> None:
        """Add the functions and variables that hold the lines or, where there are none, the lines around them."""
        source = self._visible.source(path)
        lines = lines or range(lines.start - 1, lines.start + 1)
        holders = [
            d
            for d in outline(source)
            if d.kind != "class" and d.lines.start < lines.stop and lines.start < d.lines.stop
        ]
        for found in holders:
            self._add(path, found, worth if len(found.lines) <= _LONG else worth / 4, once)
        if not holders or any(len(found.lines) > 2 * _AROUND for found in holders):  # which may not fit whole
            is_all = not holders or any(len(found.lines) > _LONG for found in holders)
            around = _AROUND if holders or language_of(path) is TEXT else 3
            self._raise(
                (path, range(max(1, lines.start - around), min(len(source.lines) + 1, lines.stop + around))),
                worth if is_all else 0.9 * worth,
                once,
            )

    def _add_data_files(self, users: dict[str, float]) -> None:
        """Add each short file that is no code, such as a template, and that one of these files names."""
        visible, worths = self._visible, dict[str, float]()
        for path in sorted(users, key=users.__getitem__):
            worths |= dict.fromkeys(re.findall(r"[\w.-]+", visible.source(path).text), min(users[path], _SUSPECT))
        for path, content in visible.paths.items():
            name = path.rpartition("/")[2]
            is_data = "." in name and name in worths and language_of(path) is TEXT and visible.is_source(path)
            if is_data and content.count(b"\n") <= _SHORT_FILE:
                self._add_file(path, _USED * worths[name], once=True)

    def _blamed_names(self, test: Outcome) -> list[str]:
        """Return what a crash says is missing or wrong, since code that no test runs may use that too."""
        if missing := missing_definition(test):
            return [missing[2]]
        lines = [self._visible.source(path).between(line, line) for path, line in test.frames[-1:] if test.crashed]
        return [word for word in re.findall(r"[`'\"](\w+)[`'\"]", test.message[:500]) if word in words_in(lines)]

    def _add_place(self, path: str, line: int, worth: float) -> None:
        if line:
            self.add_lines(path, range(line, line + 1), worth, once=True)
        elif self._visible.is_source(path):
            self._add_file(path, worth / 3, once=True)

    def _add_coverage(self, failing: Sequence[Outcome]) -> None:
        """A function that the failing tests ran counts for more if few passing ones ran it."""
        passing = self._visible.baseline.suite.passing.values()
        for path in filter(self._visible.is_source, sorted({path for test in failing for path in test.covered})):
            ran = {line for test in failing for line in test.covered.get(path, ())}
            others = Counter(line for test in passing for line in test.covered.get(path, ()) if line in ran)
            for found in outline(self._visible.source(path)):
                lines = ran.intersection(range(found.header.stop, found.lines.stop))
                if found.kind == "function" and lines:
                    self._add(path, found, _RAN / (1 + min(others[line] for line in lines)) ** 0.25)

    def _add_test_helpers(self, test: Outcome, ranges: Sequence[range], words: Sequence[str]) -> None:
        """Add the fixtures, helpers and tables that the test names, and its class's set-up."""
        beside = [p for p in self._visible.paths if p.endswith("conftest.py") and test.file.startswith(p[:-11])]
        own = outline(self._visible.source(test.file))
        owners = {found.owner for found in own if ranges and ranges[0].start in found.lines}
        for path in (test.file, *beside):
            for found in outline(self._visible.source(path)):
                is_own = path == test.file and found.owner in owners
                is_set_up = is_own and bool(found.owner) and found.short_name in _CONSTRUCTORS
                is_named = found.short_name in words and (is_own or not found.owner)
                if (is_set_up or is_named) and len(found.lines) <= _SHORT_CLASS:
                    self._add(path, found, _TEST_HELPER, once=True)

    def _add_names(self, words: Iterable[str], worth: float, near: str = "") -> None:
        """Add the definitions of these names. A name that many files have is sought only in those already in view."""
        known = {path for path, _ in self._worth if self._visible.is_source(path)}
        code = set(self._code_files())
        for word in words:
            paths = [path for path in self._visible.holding(word) if path in code]
            if len(paths) > _FILES_WITH_A_NAME:
                paths = [path for path in paths if path in known][: 2 * _FILES_WITH_A_NAME]
            homes = [(p, d) for p in paths for d in outline(self._visible.source(p)) if d.short_name == word]
            homes = [(path, found) for path, found in homes if found.kind != "import"]
            for path, found in homes:
                share = 1.0 if path == near or (not near and path in known) else 0.6
                self._add(path, found, worth * share / len(homes) ** 0.75)

    def _add_users(self, name: str, worth: float) -> None:
        code = set(self._code_files())
        users = []
        for path in [path for path in self._visible.holding(name) if path in code][: 2 * _FILES_WITH_A_NAME]:
            source = self._visible.source(path)
            for found in outline(source):
                text = source.between(found.lines.start, found.lines.stop - 1)
                if found.kind in ("function", "variable") and name in text and name in words_in([text]):
                    users.append((path, found))
        for path, found in users:
            self._add(path, found, worth / math.sqrt(max(1, len(users) - 1)))

    def _code_files(self) -> list[str]:
        paths = filter(self._visible.is_source, self._visible.paths)
        return [path for path in paths if language_of(path) is not TEXT and not is_aside(path)]

    def _add_file(self, path: str, worth: float, once: bool = False) -> None:
        """A file that does not fit whole can still be shown in part."""
        source = self._visible.source(path)
        self._raise((path, range(1, len(source.lines) + 1)), worth, once)
        parts = [found.lines for found in outline(source) if found.kind != "class"]
        starts = range(1, len(source.lines) + 1, _SHORT_FILE)
        for lines in parts or [range(start, min(start + _SHORT_FILE, starts.stop)) for start in starts]:
            self._raise((path, lines), worth / 3, once=True)

    def _add(self, path: str, found: Definition, worth: float, once: bool = False) -> None:
        """Of a long class, add the docstring, the variables and the constructor, and the rest for less."""
        if found.kind == "class" and len(found.lines) > _SHORT_CLASS:
            members = [other for other in outline(self._visible.source(path)) if other.owner == found.name]
            self._raise((path, range(found.lines.start, max(found.header.stop, found.notes.stop))), worth / 2, True)
            for member in members:
                is_main = member.kind == "variable" or member.short_name in _CONSTRUCTORS
                self._add(path, member, worth if is_main else worth / math.sqrt(4 * len(members)), once=True)
        else:
            self._definitions[path, found.lines] = found
            self._raise((path, found.lines), worth, once)

    def _raise(self, piece: Piece, worth: float, once: bool) -> None:
        """A second reason adds a little to the stronger one, unless it is of a kind that counts `once`."""
        if piece[0] in self._visible.paths and piece[1]:
            low, high = sorted((worth, self._worth.get(piece, 0.0)))
            self._worth[piece] = high if once else high + low / 4
