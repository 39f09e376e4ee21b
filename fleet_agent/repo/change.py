"""The user's recent change, as hunks."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher, unified_diff

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.candidate import Candidate, Edit, edited
from fleet_agent.core.source import Source, differences, split_lines

_TOKEN = re.compile(r"\w+|\s+|.")
_MAX_TOKENS = 4000
_DISTINCTIVE_LINE = re.compile(r"^ *(?!import |from )(\S.{23,})", re.M)  # long enough not to reappear by chance


@dataclass(frozen=True)
class Hunk:
    """`old` was replaced by `new`, which is now on `lines`. For a deletion, `lines` is an empty range."""

    path: str
    lines: range
    old: str
    new: str

    def undoing(self, baseline: Baseline) -> Edit:
        start = baseline.source(self.path).offset(self.lines.start)
        return Edit(self.path, start, start + len(self.new), self.old)

    @property
    def around(self) -> range:
        """Its lines or, for a deletion, the lines before and after it."""
        return self.lines or range(self.lines.start - 1, self.lines.start + 1)

    def as_diff(self) -> str:
        sides = (sign + line for sign, text in (("-", self.old), ("+", self.new)) for line in text.split("\n")[:-1])
        return "\n".join([f"@@ {self.path}:{self.lines.start}", *sides])


@dataclass(frozen=True)
class Change:
    """The source changes since an earlier commit. It is empty if there is no git history."""

    old: Mapping[str, bytes] = field(default_factory=dict)  # each changed file as it was
    regressed: tuple[str, ...] = ()  # failing tests that pass with the old files
    culprits: tuple[Hunk, ...] = ()  # the smallest set of hunks found that, when reverted, makes those tests pass
    commit: str = ""  # the commit that introduced the culprits
    has_new_tests: bool = False  # the failing tests' files have changed too
    upgrades: tuple[str, ...] = ()  # descriptions of dependency upgrades; set only if no test has regressed

    @property
    def name(self) -> str:
        return self.commit if self.commit.startswith("your ") else f"the commit {self.commit}"

    def before(self, path: str) -> Source:
        return source_of(path, self.old[path])

    def hunks(self, baseline: Baseline) -> list[Hunk]:
        return [hunk for path in self.old for hunk in hunks_between(self.before(path), baseline.source(path))]

    def is_culprit(self, hunk: Hunk) -> bool:
        """Return whether the hunk is a culprit. Texts are compared, because accepted patches shift line numbers."""
        return any((hunk.path, hunk.old) == (other.path, other.old) for other in self.culprits)

    def is_undone_by(self, baseline: Baseline, changes: Changes) -> bool:
        """Return whether the patch reverts part of a culprit: it removes added code, or restores deleted code."""
        for path in {hunk.path for hunk in self.culprits} & changes.keys():
            now, patched = baseline.source(path), source_of(path, changes[path])
            if _token_distance(self.before(path), patched) < _token_distance(self.before(path), now):
                return True
        return any(
            line in source_of(hunk.path, changes[hunk.path]).text and line not in baseline.source(hunk.path).text
            for hunk in self.culprits
            if hunk.path in changes
            for line in _DISTINCTIVE_LINE.findall(hunk.old)
        )

    def is_touched_by(self, baseline: Baseline, changes: Changes) -> bool:
        """Return whether the patch changes a line that a culprit added, or one next to a culprit's deletion."""
        return any(
            not set(culprit.around).isdisjoint(edit.lines)
            for culprit in self.culprits
            if culprit.path in changes
            for edit in hunks_between(source_of(culprit.path, changes[culprit.path]), baseline.source(culprit.path))
        )


def hunks_between(old: Source, new: Source) -> list[Hunk]:
    return [
        Hunk(new.path, range(first + 1, last + 1), "".join(old.lines[start:end]), "".join(new.lines[first:last]))
        for start, end, first, last in differences(old.lines, new.lines)
    ]


def diff_of(candidate: Candidate, context: int = 3) -> str:
    """Return the candidate's own changes as a unified diff."""
    sides = ((p, candidate.baseline.source(p).lines, split_lines(candidate.text(p))) for p in candidate.paths)
    return "".join(line for path, old, new in sides for line in unified_diff(old, new, path, path, n=context))


def undone(baseline: Baseline, hunks: Iterable[Hunk]) -> Changes:
    """Return the baseline's changes, with these hunks reverted."""
    edits = [hunk.undoing(baseline) for hunk in hunks]
    changes = dict(baseline.changes)
    for path in {edit.path for edit in edits}:
        source = baseline.source(path)
        changes[path] = source.encode(edited(source.text, [edit for edit in edits if edit.path == path]))
    return changes


def replacements(old: str, new: str) -> list[tuple[int, int, str]]:
    """Return (start, end, text) for each run of tokens where `new[start:end]` replaced `text`."""
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    if len(before) + len(after) > _MAX_TOKENS:
        return [(0, len(new), old)]
    return [
        (_length(after[:first]), _length(after[:last]), "".join(before[start:end]))
        for tag, start, end, first, last in SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        if tag != "equal"
    ]


def written_ranges(old: Source, new: Source) -> list[tuple[int, int]]:
    """Return the start and end in `new` of each run of added tokens. A deletion gives an empty range."""
    return [
        (new.offset(hunk.lines.start) + start, new.offset(hunk.lines.start) + end)
        for hunk in hunks_between(old, new)
        for start, end, _ in replacements(hunk.old, hunk.new)
    ]


def _length(tokens: Sequence[str]) -> int:
    return sum(map(len, tokens))


def _token_distance(old: Source, new: Source) -> int:
    """Count the tokens that differ, ignoring whitespace."""
    texts = [
        hunk.new[start:end] + " " + text
        for hunk in hunks_between(old, new)
        for start, end, text in replacements(hunk.old, hunk.new)
    ]
    return sum(not token.isspace() for text in texts for token in _TOKEN.findall(text))
