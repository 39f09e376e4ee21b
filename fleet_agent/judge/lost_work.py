"""Checking that a patch neither removes nor bypasses the user's uncommitted statements."""

import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import PurePosixPath

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge.changed_code import ChangedCode, Line, changed_lines, code_lines, words_in
from fleet_agent.judge.coverage import Coverage
from fleet_agent.languages.python import syntax

_NO_WORK = re.compile(r"(import|from|use) |pass$|.*(NotImplemented|\b(todo|unimplemented)!)")
_REMOVAL = re.compile(r"(?i)(?<!not )(?<!n't )\b(?:remove|delete|drop|revert|undo|take out|get rid of) (.*)")
_CONTROL_FLOW = {"if", "and", "or", "return", "continue", "break", "raise", "False"}


def uncommitted_lines(candidate: Candidate, committed: Mapping[str, bytes]) -> list[Line]:
    """Return the user's lines that `committed`, which has files as they are in HEAD, lacks.

    Imports, placeholders and lines that a linter reports are no work to keep.
    """
    baseline = candidate.baseline
    reported = {place for test in baseline.suite.failing.values() if test.is_finding for place in test.frames}
    lines = []
    for path, content in committed.items():
        _, written = changed_lines(source_of(path, content), baseline.source(path))
        lines += written
    return [line for line in lines if not _NO_WORK.match(line.code) and (line.path, line.number) not in reported]


def removed_work(code: ChangedCode, work: list[Line]) -> Iterator[Line]:
    """Yield the lines of the work of which the patch keeps less than half, or whose result it no longer uses."""
    own, written = set(work), [line.code for line in code.written]
    for line in filter(own.__contains__, code.removed):
        words = words_in([line])
        gone = (words & code.gone_words).total()
        if 2 * gone > words.total() and (gone > 1 or not get_close_matches(line.code, written)):
            yield line
    for path, before, after in code.functions():
        for name in syntax.unread(after) - syntax.unread(before):
            inside = (line for line in work if line.path == path and line.number in syntax.lines_of(before))
            yield from (line for line in inside if re.match(rf"{name}\b[^=(]*=", line.code))


def bypassed_work(candidate: Candidate, code: ChangedCode, work: list[Line], coverage: Coverage) -> list[Line]:
    """Return the lines of the work that a test reached, and that none reaches past the patch's new control flow."""
    if _CONTROL_FLOW.isdisjoint(code.new_words):
        return []
    suite = candidate.baseline.suite
    before = Coverage({**suite.passing, **suite.failing})
    bypassed = []
    for path in dict.fromkeys(line.path for line in work):
        if coverage.has_followed([name for name, test in before.outcomes.items() if path in test.covered]):
            ran_before, ran_after = before.lines_run(path), coverage.lines_run(path)
            lines = code_lines(code.new.get(path) or candidate.baseline.source(path))
            reached = {line.code for line in work if line.path == path and line.number in ran_before}
            lost = reached - {line.code for line in lines if line.number in ran_after}
            bypassed += [line for line in lines if line.code in lost]
    return bypassed


def is_asked_for(lines: list[Line], request: str) -> bool:
    """Return whether the user's request says to remove something, and names a word or the file of these lines."""
    named = set(re.findall(r"\w{4,}", " ".join(_REMOVAL.findall(request))))
    return not named.isdisjoint([*words_in(lines), *(PurePosixPath(line.path).stem for line in lines)])
