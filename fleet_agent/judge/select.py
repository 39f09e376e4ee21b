"""Ordering the candidates that pass."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.core.candidate import Candidate, Edit, edited, smallest_edit
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.source import Source
from fleet_agent.judge.behaviour import Behaviour
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.smells import newly_read, smells
from fleet_agent.languages.python.spans import label_at

Reader = Callable[[Sequence[Candidate]], Sequence[float]]  # nats by which each reads less naturally than the old code

_WORTH_READING, _MOST_READ = 2.5, 6
_SHORT = 24  # characters


@dataclass(frozen=True, eq=False)
class Ranked:
    evidence: Evidence
    features: Mapping[str, float]
    doubts: Sequence[str] = ()

    @property
    def candidate(self) -> Candidate:
        return self.evidence.candidate

    @property
    def evaluation(self) -> Evaluation:
        return self.evidence.evaluation

    @property
    def behaviour(self) -> Behaviour | None:
        return self.evidence.behaviour

    @property
    def cost(self) -> float:
        return sum(WEIGHTS["selection"][name] * value for name, value in self.features.items())

    @property
    def fingerprint(self) -> object:
        """Equal for candidates that were seen to behave alike."""
        return self.behaviour.results if self.behaviour else self.candidate.key

    @property
    def summary(self) -> tuple[str, ...]:
        """Where it came from, each place that it changes, and a call that now gives something else."""
        candidate = self.candidate
        places = (_place(candidate, edit) for edit in candidate.edits)
        lines = [f"{candidate.origin.generator}: {candidate.origin.how}, in {', '.join(dict.fromkeys(places))}"]
        if seen := self.behaviour:
            differing = sum(call.old != new for call, new in zip(seen.calls, seen.results, strict=True))
            lines.append(
                f"of {len(seen.calls)} calls recorded from the tests or varied from them, it changes {differing} "
                f"and newly crashes on {len(seen.new_crashes)}"
            )
            lines += [seen.example] if seen.example else []
        return tuple(lines)


def rank(passing: Sequence[Evidence], reader: Reader | None) -> list[Ranked]:
    """Return the candidates, best first. The model is asked only if the rest leaves the choice open."""
    fewest = min(len(evidence.evaluation.fixed) for evidence in passing)
    ranked = []
    for evidence in passing:
        candidate, seen = evidence.candidate, evidence.behaviour
        features = {"prior": candidate.origin.cost, "smells": len(smells(candidate))}
        features["newly_read"] = bool(newly_read(candidate))
        features["more_fixed"] = math.log(max(1, len(evidence.evaluation.fixed)) / max(1, fewest))
        if seen:
            features |= {"changed_near_passing": seen.changed(False), "changed_near_failing": seen.changed(True)}
            features |= {"new_crashes": bool(seen.new_crashes), "old_crashes": seen.old_crashes}
            features |= {"side_effects": bool(seen.side_effects), "collapse": seen.collapse}
        ranked.append(Ranked(evidence, features))
    ranked.sort(key=lambda entry: entry.cost)
    close = [entry for entry in ranked[:_MOST_READ] if entry.cost <= ranked[0].cost + _WORTH_READING]
    close = [entry for entry in close if _is_short(entry.candidate)]
    if reader and len(close) > 1 and close[0] is ranked[0] and not ranked[0].candidate.origin.certain:
        surprises = reader([entry.candidate for entry in close])
        read = [
            replace(entry, features={**entry.features, "surprise": surprise - min(surprises)})
            for entry, surprise in zip(close, surprises, strict=True)
        ]
        ranked = sorted([*read, *(entry for entry in ranked if entry not in close)], key=lambda entry: entry.cost)
    return ranked


def _place(candidate: Candidate, edit: Edit) -> str:
    """Return the function that the edit changes or, where it only adds, the one that the new text is in."""
    source = candidate.baseline.source(edit.path)
    if edit.end > edit.start or not edit.text.strip():
        return label_at(source, edit.start)
    after = Source(edit.path, edited(source.text, [edit]).encode(errors="replace"))
    return label_at(after, edit.start + len(edit.text.rstrip()) * 3 // 4)


def _is_short(candidate: Candidate) -> bool:
    """A model finds any long text unlikely, such as an error's message, so only short edits are compared by it."""
    changes = [
        smallest_edit(e.path, candidate.baseline.source(e.path).text[e.start : e.end], e.text) for e in candidate.edits
    ]
    return all(max(len(edit.text), edit.end - edit.start) <= _SHORT and "\n" not in edit.text for edit in changes)


def distinct(ranked: Sequence[Ranked]) -> list[Ranked]:
    """Return the best of each group that behaves alike."""
    groups: dict[object, Ranked] = {}
    for entry in ranked:
        groups.setdefault(entry.fingerprint, entry)
    return list(groups.values())
