"""All that is found out about passing patches by running code. Ranking and doubting them then run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet_agent.core.candidate import Candidate, Edit, Origin, edited
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.source import Source
from fleet_agent.judge.behaviour import Behaviour, observe
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.languages.python.spans import label_at
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite


@dataclass(frozen=True, eq=False)
class Evidence:
    candidate: Candidate
    evaluation: Evaluation
    behaviour: Behaviour | None = None
    is_as_before: bool | None = None  # it behaves as the code did before the user's change, where that can be run

    @cached_property
    def code(self) -> ChangedCode:
        return ChangedCode(self.candidate)

    @property
    def examples(self) -> list[str]:
        """A few calls whose results the patch changes."""
        side_effects = self.behaviour.side_effects[:2] if self.behaviour else []
        return [*self.effects[1:], *(call.now_gives(new) for call, new in side_effects)]

    @property
    def effects(self) -> tuple[str, ...]:
        """How many of the tried calls the patch changes, and one of them."""
        seen = self.behaviour
        if seen is None:
            return ()
        differing = sum(call.old != new for call, new in zip(seen.calls, seen.results, strict=True))
        count = (
            f"of {len(seen.calls)} calls recorded from the tests or varied from them, it changes {differing} "
            f"and newly crashes on {len(seen.new_crashes)}"
        )
        return (count, seen.example) if seen.example else (count,)


def gather(passing: Sequence[tuple[Candidate, Evaluation]], suite: Suite, change: Change) -> list[Evidence]:
    """The candidates share a baseline, and are all run on the same inputs."""
    candidates = [candidate for candidate, _ in passing]
    if len(candidates) == 1 and candidates[0].origin.certain:
        return [Evidence(*passing[0])]
    baseline = candidates[0].baseline
    culprits = tuple(hunk.undoing(baseline) for hunk in change.hunks(baseline) if change.is_culprit(hunk))
    undoing = Candidate(baseline, culprits, Origin("history", "", "", candidates[0].origin.targets))
    programs, results = [*candidates, undoing] if culprits else candidates, suite.with_sentinels(baseline.suite)
    seen = suite.pool.submit(lambda worker: observe(programs, results, suite.jobs, worker.for_screening)).result()
    found = []
    for candidate, evaluation in passing:
        own, before = seen.get(candidate), seen.get(undoing)
        is_as_before = own.results == before.results if own and before else None
        found.append(Evidence(candidate, evaluation, own, is_as_before))
    return found


def source_and_places(candidate: Candidate) -> str:
    """Return a line on where the candidate came from, and what it changes."""
    places = dict.fromkeys(_place(candidate, edit) for edit in candidate.edits)
    return f"{candidate.origin.generator}: {candidate.origin.how}, in {', '.join(places)}"


def _place(candidate: Candidate, edit: Edit) -> str:
    """Return the function that the edit changes or, where it only adds, the one that the new text is in."""
    source = candidate.baseline.source(edit.path)
    if edit.end > edit.start or not edit.text.strip():
        return label_at(source, edit.start)
    after = Source(edit.path, edited(source.text, [edit]).encode(errors="replace"))
    return label_at(after, edit.start + len(edit.text.rstrip()) * 3 // 4)
