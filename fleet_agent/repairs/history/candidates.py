"""Repairs from the user's recent change: finish it, or revert as little of it as possible."""

import math
import re
from collections.abc import Iterator, Mapping

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit, edited, smallest_edit
from fleet_agent.core.source import split_lines
from fleet_agent.repairs.history.renames import finishing_edits, finishing_parts
from fleet_agent.repairs.repair import EditFilter, Repair
from fleet_agent.repo.change import Change, Hunk, replacements
from fleet_agent.repo.git_log import UNCOMMITTED
from fleet_agent.repo.secrets import secrets_in

_TOKENS_COST, _LINE_COST, _HUNK_COST, _ALL_HUNKS_COST = 1.0, 4.0, 8.0, 11.0
_NOT_A_CULPRIT_COST, _SIZE_COST = 1.0, 1.5  # for a hunk not known to break the tests; per log(tokens)
_MAX_HUNKS, _MAX_LINES = 8, 12


def finishing_repairs(
    baseline: Baseline, change: Change, modules: Mapping[str, str], permits: EditFilter
) -> Iterator[Repair]:
    """Yield repairs that update the callers of what the user renamed, moved or changed: each, and all at once."""
    parts = [
        (description, [edit for edit in edits if permits(baseline, edit)])
        for description, edits in finishing_parts(baseline, change, modules)
    ]
    parts = [(description, edits) for description, edits in parts if edits]
    for description, edits in parts:
        yield Repair(1.0, f"finish the change: {description}", tuple(edits), certain=True)
    descriptions = "; ".join(description for description, _ in parts)
    yield Repair(-2.0, f"finish the change: {descriptions}", tuple(finishing_edits(parts)), certain=True)


def reverting_repairs(baseline: Baseline, change: Change) -> Iterator[Repair]:
    """Yield repairs that revert part of the change, except those that would restore a removed secret."""
    removed = [
        secret
        for path in change.old
        for secret in secrets_in(path, change.before(path).text)
        if secret not in baseline.source(path).text
    ]
    for repair in _reverts(baseline, change):
        paths = {edit.path for edit in repair.edits} if removed else set()
        texts = [edited(baseline.source(path).text, [e for e in repair.edits if e.path == path]) for path in paths]
        if not any(secret in text for secret in removed for text in texts):
            yield repair


def _reverts(baseline: Baseline, change: Change) -> Iterator[Repair]:
    """Yield reverts of a few tokens, of a line, of a hunk, and of all the hunks that break the tests."""
    hunks = change.hunks(baseline)
    culprits = list(filter(change.is_culprit, hunks))
    tests = baseline.suite.failing.values()
    reached = [hunk for hunk in hunks if any(set(hunk.around) & set(test.covered.get(hunk.path, ())) for test in tests)]
    for hunk in (culprits or reached)[:_MAX_HUNKS]:
        whole, extra = hunk.undoing(baseline), 0.0 if culprits else _NOT_A_CULPRIT_COST
        for start, end, text in replacements(hunk.old, hunk.new):
            now = hunk.new[start:end]
            if hunk.old and hunk.new and _bracket_balance(text) == _bracket_balance(now) and (text + now).strip():
                edit = Edit(hunk.path, whole.start + start, whole.start + end, text)
                size = math.log(max(1, len(re.findall(r"\w+|\S", f"{text} {now}")) - 1)) * _SIZE_COST
                how = f"restore {text.strip()[:40]!r} from before the change"
                yield Repair(_TOKENS_COST + extra + size, how, (edit,))
        for edit in _line_restorations(hunk, whole.start):
            yield Repair(_LINE_COST + extra, "restore a line from before the change", (edit,))
        if culprits and not _is_only_copy(hunk, change):
            edit = smallest_edit(hunk.path, hunk.new, hunk.old, whole.start)
            yield Repair(_HUNK_COST, "undo a hunk of the change", (edit,))
    if not any(_is_only_copy(hunk, change) for hunk in culprits):
        edits = tuple(hunk.undoing(baseline) for hunk in culprits)
        yield Repair(_ALL_HUNKS_COST, "undo the hunks that break the tests", edits)


def _is_only_copy(hunk: Hunk, change: Change) -> bool:
    """Return whether reverting the hunk would discard several uncommitted lines."""
    return change.commit == UNCOMMITTED and sum(bool(line.strip()) for line in split_lines(hunk.new)) > 1


def _bracket_balance(code: str) -> int:
    """Return how many more brackets the code opens than it closes."""
    return sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))


def _line_restorations(hunk: Hunk, start: int) -> Iterator[Edit]:
    """Yield edits that insert each old line before each new one, or replace the new one with it."""
    old = [line for line in split_lines(hunk.old) if line.strip()][:_MAX_LINES]
    for new in split_lines(hunk.new)[:_MAX_LINES] or [""]:
        indent = new[: len(new) - len(new.lstrip())]
        if not new:  # the hunk is a deletion
            yield from (Edit(hunk.path, start, start, line) for line in old)
        elif new.strip():
            for line in old:
                yield Edit(hunk.path, start, start, indent + line.lstrip())
                yield smallest_edit(hunk.path, new, indent + line.lstrip(), start)
        start += len(new)
