"""Checking that a patch neither removes nor bypasses the user's uncommitted statements."""

import re
from collections.abc import Iterator, Mapping

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.judge.changed_code import ChangedCode, Line, blocks_between, code_lines, words_in
from fleet_agent.judge.coverage import Coverage
from fleet_agent.languages.python import syntax

_NO_WORK = re.compile(r"(import|from|use) |pass$|.*(NotImplemented|\b(todo|unimplemented)!)")
_CONTROL_FLOW = {"if", "and", "or", "return", "continue", "break", "raise", "False"}


def uncommitted_lines(candidate: Candidate, committed: Mapping[str, bytes]) -> list[Line]:
    """Return the user's lines that `committed`, which has files as they are in HEAD, lacks.

    Imports, placeholders and lines that a linter reports are no work to keep.
    """
    baseline = candidate.baseline
    reported = {place for test in baseline.suite.failing.values() if test.is_finding for place in test.frames}
    lines = []
    for path, content in committed.items():
        lines += [line for b in blocks_between(source_of(path, content), baseline.source(path)) for line in b.written]
    return [line for line in lines if not _NO_WORK.match(line.code) and (line.path, line.number) not in reported]


def removed_work(code: ChangedCode, work: list[Line]) -> Iterator[Line]:
    """Yield the lines of the work of which the patch keeps less than half, or whose result it no longer uses."""
    own = set(work)
    for block in code.blocks:
        is_shorter = sum(line.code != "pass" for line in block.written) < len(block.removed)
        for line in filter(own.__contains__, block.removed):
            words = words_in([line])
            gone = (words & code.gone_words).total()
            if 2 * gone > words.total() and (gone > 1 or is_shorter):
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
        if not coverage.has_followed(before.tests_that_ran(path)):
            continue
        old = candidate.baseline.source(path)
        new = code.new.get(path, old)
        changed = blocks_between(old, new)
        removed, written = {n for b in changed for n in b.removed}, {n for b in changed for n in b.written}
        kept_before = [line for line in code_lines(old) if line not in removed]
        kept_after = [line for line in code_lines(new) if line not in written]
        ran_before, ran_after, own = before.lines_run(path), coverage.lines_run(path), set(work)
        for was, now in zip(kept_before, kept_after, strict=True):
            if was in own and was.number in ran_before and now.number not in ran_after:
                bypassed.append(now)
    return bypassed
