"""Reduce a small model's rewrite of one function to the changes that the tests need."""

import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from fleet_agent.core.baseline import Changes
from fleet_agent.core.candidate import Candidate, Edit, edits_of
from fleet_agent.core.meter import OutOfTime
from fleet_agent.suite.suite import Suite

_MAX_GAP = 2  # edits with at most this many lines between them are kept or dropped together


def shrunk(candidate: Candidate, fixed: Sequence[str], suite: Suite) -> Candidate:
    """Return the candidate reduced to what the `fixed` tests need, or unchanged if time runs out."""
    with suppress(OutOfTime):
        return shrink(candidate, suite.sufficiency(candidate.baseline.suite, fixed))
    return candidate


def shrink(candidate: Candidate, suffices: Callable[[Changes], bool]) -> Candidate:
    """Revert each hunk in turn, and drop it if the rest still `suffices`.

    A hunk is kept while another one uses a new name from it, such as an import, because no test may run that use.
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
        if hunks and text.count("\n", hunks[-1][-1].end, edit.start) <= _MAX_GAP:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    return hunks
