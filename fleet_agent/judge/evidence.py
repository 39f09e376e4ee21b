"""All that is found out about passing patches by running code. Ranking and doubting them then run nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from fleet_agent.core.baseline import source_of
from fleet_agent.core.candidate import Candidate, Origin
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.judge.behaviour import Behaviour, observe
from fleet_agent.judge.changed_code import ChangedCode
from fleet_agent.languages.python.spans import label_at
from fleet_agent.repo.change import Change, hunks_between
from fleet_agent.suite.suite import Suite

_SOURCES = {
    "names": "From the error message",
    "history": "From your recent change",
    "templates": "From a template",
    "combinations": "From two edits combined",
    "conversation": "Written by the model",
    "model": "Written by the model",
    "patch": "Your patch",
}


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
    def effects(self) -> list[str]:
        """A few calls whose result the patch changes."""
        return self.behaviour.examples if self.behaviour else []


def gather(passing: Sequence[tuple[Candidate, Evaluation]], suite: Suite, change: Change) -> list[Evidence]:
    """Run the candidates, which share a baseline, on the same inputs, and return what each one does."""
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
    places = []
    for path in candidate.paths:
        new = source_of(path, candidate.changes[path])
        for hunk in hunks_between(candidate.baseline.source(path), new):
            last_line = hunk.around.start + hunk.new.rstrip().count("\n")
            places.append(label_at(new, new.offset(last_line + 1) - 1))
    source = _SOURCES.get(candidate.origin.generator, candidate.origin.generator.capitalize())
    if candidate.origin.generator not in ("model", "patch"):  # whose methods tell a reader nothing
        source += f" ({candidate.origin.how})"
    return f"{source}, in {', '.join(dict.fromkeys(places))}"
