"""Cutting a small model's rewrite of one function down to what the tests need."""

import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate, Edit, edits_of
from fleet_agent.core.meter import OutOfTime
from fleet_agent.suite.suite import Suite

_NEAR = 2  # edits with at most this many lines between them stand or fall together


def shrunk(candidate: Candidate, fixed: Sequence[str], suite: Suite) -> Candidate:
    """Return the candidate cut down to what the `fixed` tests need, or whole if there is no time for that."""
    with suppress(OutOfTime):
        return shrink(candidate, suite.sufficiency(candidate.baseline.suite, fixed))
    return candidate


def shrink(candidate: Candidate, suffices: Callable[[Changes], bool]) -> Candidate:
    """Undo each hunk in turn, and leave it undone if the rest still `suffices`.

    A hunk stays while another shares a new name with it, such as an import's, since no test may run that use.
    """
    hunks = _hunks(candidate)
    needed, best = [edit for hunk in hunks for edit in hunk], candidate
    known = _words(candidate.baseline.source(path).text for path in candidate.paths)
    for hunk in hunks:
        rest = [edit for edit in needed if edit not in hunk]
        shared = _words(edit.text for edit in hunk) & _words(edit.text for edit in rest)
        trial = Candidate(candidate.baseline, tuple(rest), candidate.origin)
        if rest and shared <= known and suffices(trial.changes):
            needed, best = rest, trial
    return best


def _words(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in re.findall(r"[^\W\d]\w*", text) if not keyword.iskeyword(word)}


def _hunks(candidate: Candidate) -> list[list[Edit]]:
    """Return an edit for each run of changed lines, with the near ones grouped. The candidate changes one file."""
    (path,) = candidate.paths
    text = candidate.baseline.source(path).text
    edits, _ = edits_of({path: candidate.text(path)}, candidate.baseline)
    hunks: list[list[Edit]] = []
    for edit in edits:
        if hunks and text.count("\n", hunks[-1][-1].end, edit.start) <= _NEAR:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    return hunks
