"""Choosing the code to show: the few definitions that a failure or a request points to, likeliest first."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from fleet_agent.agent.context.failures import lines_of_test
from fleet_agent.agent.context.ranking import Ranked, rank
from fleet_agent.agent.context.visible import Visible, words_in
from fleet_agent.agent.context.wording import definitions_named, most_alike, places_named
from fleet_agent.core.conclusion import Rejection
from fleet_agent.core.file_kinds import is_auxiliary, is_generated
from fleet_agent.core.outcome import Location, Outcome
from fleet_agent.diagnosis.failures import missing_definition
from fleet_agent.diagnosis.site import Scope, Site, matches
from fleet_agent.languages.language import Definition
from fleet_agent.languages.registry import TEXT, language_of, outline
from fleet_agent.languages.usages import definitions_using, files_declaring, files_with
from fleet_agent.repo.change import Change

Piece = tuple[str, range]  # a path and lines

_FEW, _MANY = 4, 20  # pieces of each kind, in the usual view and in a wide one
_MAIN_ODDS = 8  # the main code has suspects that are up to this many times less likely than the first
_AROUND, _SHORT, _LONG = 15, 60, 150  # lines
_SMALL_PROJECT = 8000  # bytes of code, all of which is shown
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "constructor", "new", "setUp", "setup_method")

_CALLED = re.compile(r"(?<!def )\b(\w+)\(")
_CONSTANT = re.compile(r"\b(?:[A-Z][A-Z\d_]+|_\w+)\b")
_OWN_MEMBER = re.compile(r"\b(?:self|cls|this)\.(\w+)")  # it may be inherited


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

    @cached_property
    def ranked(self) -> list[Ranked]:
        return rank(self.visible, self.sites, self.prompt)


def ranked_pieces(brief: Brief, tests: Sequence[Outcome], is_wide: bool = False) -> list[Piece]:
    """Return the code to show, likeliest first. `tests` are the failing ones that are shown."""
    likeliest = Chooser(brief, tests).pieces()
    if not is_wide:
        return likeliest
    more = Chooser(brief, tests, _MANY).pieces()
    files = list(dict.fromkeys(path for path, _ in more if brief.visible.is_source(path)))[:_MANY]
    return [*likeliest, *more, *(piece for path in files for piece in _whole_file(brief.visible, path))]


class Chooser:
    def __init__(self, brief: Brief, tests: Sequence[Outcome], count: int = _FEW) -> None:
        """`count` is the most pieces that are taken for any one reason."""
        self._brief, self._visible, self._tests, self._count = brief, brief.visible, tests, count
        self._test_code = [(test.file, lines) for test in tests for lines in lines_of_test(test, brief.visible)]
        self._ran = sorted({path for test in tests for path in test.covered if not is_auxiliary(path)})
        self.helpers = self._showable(self._test_helpers())

    def pieces(self) -> list[Piece]:
        return self._showable([*self.main, *self.related, *self.helpers])

    @cached_property
    def main(self) -> list[Piece]:
        """The code that is likely to need the change, and the files that the user asked to show."""
        brief = self._brief
        likeliest = self._code_of(self._suspects(_MAIN_ODDS))
        named = self._first(self._holding(*place) for place in definitions_named(brief.prompt, self._visible))
        in_prompt = self._at(reversed(places_named(brief.prompt, self._visible)))
        innermost = self._at(place for test in self._tests for place in self._traceback(test)[:1])
        first = [*self._named_functions(), *likeliest[:1], *in_prompt, *innermost, *named]
        data = self._data_files([*self._test_code, *self.helpers, *first])
        return self._showable(
            [
                *(piece for path in brief.context for piece in _whole_file(self._visible, path)),
                *first,
                *(piece for piece in data[:1] if len(piece[1]) <= _SHORT),
                *likeliest,
                *self._recently_changed(),
                *self._surroundings(first[:1]),
            ]
        )

    @cached_property
    def related(self) -> list[Piece]:
        """Less likely places, and what the main code and the tests use or are used by."""
        count, entries = self._count, self._brief.scope.entries
        leading = [piece for piece in self.main if self._visible.is_source(piece[0])][: count // 2]
        return self._showable(
            [
                *self._used_by(leading[:1]),
                *self._code_of(self._suspects(count**2)),
                *self._at(place for test in self._tests for place in self._traceback(test)),
                *self._data_files([*self._test_code, *self.helpers, *self.main]),
                *(piece for path, _ in entries[:count] for piece in _whole_file(self._visible, path)),
                *self._users(leading[: count // 4]),
                *self._used_by(leading),
                *self._used_by([*self._test_code, *self.helpers]),
                *self._surroundings(leading),
                *self._small_project(),
            ]
        )

    def _showable(self, pieces: Iterable[Piece]) -> list[Piece]:
        return [(path, lines) for path, lines in dict.fromkeys(pieces) if lines and self._visible.can_show(path)]

    def _suspects(self, odds: int) -> list[Ranked]:
        """Return the likeliest definition, and a few more that are at most `odds` times less likely."""
        ranked = self._brief.ranked[: 2 * self._count]
        return [each for each in ranked if each.chance * odds >= ranked[0].chance]

    def _code_of(self, suspects: Iterable[Ranked]) -> list[Piece]:
        return [piece for each in suspects for lines in each.focus for piece in self._holding(each.path, lines)]

    def _named_functions(self) -> Iterator[Piece]:
        for path, wanted in self._brief.scope.entries:
            for found in outline(self._visible.source(path)) if wanted else ():
                if matches(found.name, wanted):
                    yield path, found.lines

    def _traceback(self, test: Outcome) -> list[Location]:
        """Return the frames in the source, innermost first, and then the places that the failure's message names."""
        places = [*test.frames[::-1], *test.cause_frames[::-1], *places_named(test.message, self._visible)]
        return [place for place in places if self._visible.is_source(place[0])]

    def _recently_changed(self) -> list[Piece]:
        change = self._brief.change
        hunks = sorted(change.hunks(self._visible.baseline), key=lambda hunk: not change.is_culprit(hunk))
        return self._first(self._holding(hunk.path, hunk.around) for hunk in hunks if self._is_own(hunk.path))

    def _data_files(self, code: Sequence[Piece]) -> list[Piece]:
        """Return the templates and data that the tests opened, and those that the code names.

        An earlier test may have left one in a cache, and a test command does not report what it opens.
        """
        named = [path for path, _ in places_named(self._text(code), self._visible) if language_of(path) is TEXT]
        opened = [path for test in self._tests for path in test.opened]
        paths = [path for path in dict.fromkeys([*opened, *named]) if self._is_own(path)]
        paths = [path for path in paths if self._visible.content(path).count(b"\n") <= self._count * _LONG // _FEW]
        about = " ".join(test.id + " " + test.message for test in self._tests) + self._text(self._test_code)
        return self._at((path, 0) for path in most_alike(about + self._brief.prompt, paths, self._visible))

    def _used_by(self, users: Sequence[Piece]) -> list[Piece]:
        """Return what the code calls and the constants that it names, from its own files, imports and what ran."""
        visible, text = self._visible, self._text(users)
        words, called = set(words_in([text])), set(_CALLED.findall(text))
        constants, own_members = set(_CONSTANT.findall(text)), set(_OWN_MEMBER.findall(text))
        own = list(dict.fromkeys(path for path, _ in users))
        imported = [other for path in own for other in language_of(path).imported(visible.source(path), visible.code)]
        paths = [path for path in dict.fromkeys([*own, *imported, *self._ran]) if visible.is_source(path)]
        used = []
        for path in islice(files_declaring(visible.baseline, called | constants, paths), 2 * self._count):
            for found in outline(visible.source(path)):
                is_named = found.short_name in (constants if found.kind == "variable" else called)
                is_in_reach = (
                    found.owner in {"", *words} or found.short_name in own_members or self._has_run(path, found)
                )
                is_constructor = found.short_name in _CONSTRUCTORS and found.owner in called
                if ((is_named and is_in_reach) or is_constructor) and (path, found.lines) not in users:
                    used.append((path, found))
        used = [(path, found) for path, found in used if found.kind != "class" or len(found.lines) <= _SHORT]
        used.sort(key=lambda entry: not self._has_run(*entry))
        return [(path, _start(found)) for path, found in used[: 2 * self._count]]

    def _users(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Return the code that uses a name which a crash blames, or one of these definitions, if little does."""
        visible = self._visible
        names = [name for test in self._tests for name in self._blamed_names(test)]
        for piece in pieces:
            names += [d.owner if d.short_name in _CONSTRUCTORS else d.short_name for d in self._definitions(*piece)[:1]]
        found = []
        for name, paths in files_with(visible.baseline, filter(None, names), visible.code).items():
            if len(paths) <= self._count:
                users = [(path, user) for path in paths for user in definitions_using(visible.source(path), name)]
                has_its_own = {path for path, user in users if user.short_name == name} - {path for path, _ in pieces}
                users = [(path, user) for path, user in users if user.short_name != name and path not in has_its_own]
                found += [(path, user.lines) for path, user in users if len(user.lines) <= _SHORT][: self._count]
        return found

    def _surroundings(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Return the files and the classes that hold the pieces, if they are short. A change often spreads there."""
        found = []
        for path, lines in pieces:
            classes = (d.lines for d in outline(self._visible.source(path)) if d.kind == "class")
            holders = [self._all_lines(path), *(holder for holder in classes if lines.start in holder)]
            found += [(path, holder) for holder in holders if len(holder) <= _LONG]
        return found

    def _small_project(self) -> list[Piece]:
        """Return all of the project's code, if there is little."""
        visible = self._visible
        if sum(map(visible.baseline.size, visible.code)) > _SMALL_PROJECT:
            return []
        return [(path, self._all_lines(path)) for path in visible.code if self._is_own(path)]

    def _test_helpers(self) -> Iterator[Piece]:
        """Yield the fixtures, helpers and tables that the tests name, and their classes' set-up."""
        for test_file, lines in self._test_code:
            words = set(words_in([self._text([(test_file, lines)])]))
            owners = {found.owner for found in self._definitions(test_file, lines)} - {""}
            folders = [test_file[: found.end()] for found in re.finditer("^|/", test_file)]
            for path in (test_file, *(f"{folder}conftest.py" for folder in folders)):
                for found in outline(self._visible.source(path)):
                    is_member = path == test_file and found.owner in owners
                    is_named = found.short_name in words and (is_member or not found.owner)
                    is_set_up = is_member and found.short_name in _CONSTRUCTORS
                    if (is_named or is_set_up) and found.kind != "import" and len(found.lines) <= _SHORT:
                        yield path, found.lines

    def _blamed_names(self, test: Outcome) -> list[str]:
        """Return what a crash says is missing or wrong, since code that no test runs may use that too."""
        if missing := missing_definition(test):
            return [missing[2]]
        lines = [self._visible.source(path).between(line, line) for path, line in test.frames[-1:] if test.crashed]
        return [word for word in re.findall(r"[`'\"](\w+)[`'\"]", test.message[:500]) if word in words_in(lines)]

    def _at(self, places: Iterable[Location]) -> list[Piece]:
        """Return the code at the first few places. Line 0 stands for the start of the file."""
        return self._first(
            self._holding(path, range(line, line + 1)) if line else [(path, self._all_lines(path)[:_LONG])]
            for path, line in places
        )

    def _holding(self, path: str, lines: range) -> list[Piece]:
        """Return the definitions that hold the lines, and the lines around them in case those do not fit."""
        holders = self._definitions(path, lines)
        pieces = [(path, found.lines) for found in holders if len(found.lines) <= _LONG]
        if not holders or any(len(found.lines) > _SHORT for found in holders):
            within = range(holders[0].lines.start, holders[-1].lines.stop) if holders else self._all_lines(path)
            around = range(max(within.start, lines.start - _AROUND), min(within.stop, lines.stop + _AROUND))[:_LONG]
            pieces += [*((path, found.header) for found in holders), (path, around)]
        return pieces

    def _definitions(self, path: str, lines: range) -> list[Definition]:
        """Return the definitions that overlap the lines, other than classes."""
        return [
            found
            for found in outline(self._visible.source(path))
            if found.kind != "class" and found.lines.start < lines.stop and lines.start < found.lines.stop
        ]

    def _first(self, groups: Iterable[list[Piece]]) -> list[Piece]:
        """Return the pieces of the first few groups that differ. Later groups are not computed."""
        kept: dict[Piece, list[Piece]] = {}
        for group in filter(None, groups):
            kept[group[0]] = [*kept.get(group[0], ()), *group]
            if len(kept) == self._count:
                break
        return [piece for group in kept.values() for piece in group]

    def _has_run(self, path: str, found: Definition) -> bool:
        ran = (line for test in self._tests for line in test.covered.get(path, ()))
        return found.kind == "function" and any(line in found.body for line in ran)

    def _is_own(self, path: str) -> bool:
        return self._visible.can_show(path) and not is_generated(self._visible.baseline, path)

    def _all_lines(self, path: str) -> range:
        return range(1, len(self._visible.source(path).lines) + 1)

    def _text(self, pieces: Iterable[Piece]) -> str:
        return "".join(self._visible.source(path).between(lines.start, lines.stop - 1) for path, lines in pieces)


def _whole_file(visible: Visible, path: str) -> list[Piece]:
    """Return the file, and then its parts in case it does not fit."""
    source = visible.source(path)
    lines = range(1, len(source.lines) + 1)
    parts = [found.lines for found in outline(source) if found.kind != "class"]
    pages = [lines[start : start + _SHORT] for start in range(0, len(lines), _SHORT)]
    return [(path, part) for part in (lines, *(parts or pages))]


def _start(found: Definition) -> range:
    """Return a short definition whole, and the signature of a long one."""
    return found.lines if len(found.lines) <= _SHORT else found.header
