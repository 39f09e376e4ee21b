"""Running passing patches and the old code on the same inputs, to see what each one changes."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.core.source import shared_start
from fleet_agent.sandbox.protocol import Job, Region, Sandbox
from fleet_agent.suite import screen
from fleet_agent.suite.jobs import Jobs
from fleet_agent.suite.regions import regions_to_probe

# Exceptions that code raises by accident. A new ValueError may well be the fix.
_CRASHES = {"!" + name for name in ("TypeError", "AttributeError", "NameError", "UnboundLocalError", "IndexError")}
_CRASHES |= {"!KeyError", "!ZeroDivisionError", "!RecursionError", "!StopIteration", "!slow"}
_SEVERAL = 2
_SHOWN = 100  # characters of a result


@dataclass(frozen=True)
class Call:
    text: str
    failing: bool  # it is, or varies, a call that a failing test made
    varied: bool
    old: str  # the baseline's result

    def now_gives(self, new: str) -> str:
        """Return a short sentence on the change. Long results are shown from where they begin to differ."""
        texts = _readable(self.old), _readable(new)
        start = max(0, shared_start(*texts) - _SHOWN // 4) if max(map(len, texts)) > _SHOWN else 0
        was, now = ("..." * bool(start) + _cut(text[start:]) for text in texts)
        return f"{_cut(self.text, 2 * _SHOWN)} gave {was}, and now gives {now}"


@dataclass(frozen=True)
class Behaviour:
    calls: Sequence[Call]
    results: tuple[str, ...]

    def changed(self, failing: bool) -> float:
        """Return the share of the calls that worked and now differ: near the failing tests, or the passing ones."""
        worked = [(call, new) for call, new in self._pairs() if call.failing == failing and call.old not in _CRASHES]
        return sum(call.old != new for call, new in worked) / max(1, len(worked))

    @property
    def new_crashes(self) -> list[tuple[Call, str]]:
        """Calls that gave a value, and now crash. The failing tests' own may be meant to raise."""
        wanted = {new for call, new in self._pairs() if call.failing and not call.varied}
        return [(c, new) for c, new in self._pairs() if new in _CRASHES - wanted and not c.old.startswith("!")]

    @property
    def old_crashes(self) -> float:
        """The share of the calls near the failing tests that crashed and still do."""
        crashed = [new in _CRASHES for call, new in self._pairs() if call.failing and call.old in _CRASHES]
        return sum(crashed) / max(1, len(crashed))

    @property
    def collapse(self) -> float:
        """The share of the different values that the old code gave which are no longer told apart."""
        pairs = [(call.old, new) for call, new in self._pairs() if not call.old.startswith("!") and new[:1] != "!"]
        before, after = {old for old, _ in pairs}, {new for _, new in pairs}
        return max(0, len(before) - len(after)) / max(1, len(before))

    @property
    def side_effects(self) -> list[tuple[Call, str]]:
        """Where the failing calls all crashed: calls that gave a value, and now give another."""
        if not all(call.old.startswith("!") for call in self.calls if call.failing and not call.varied):
            return []
        return [(call, new) for call, new in self._pairs() if call.old != new and not call.old.startswith("!")]

    @property
    def silenced(self) -> list[str]:
        """Exceptions that several calls raised on purpose, and that none raises now."""
        raised = Counter(call.old for call in self.calls if call.old.startswith("!") and call.old not in _CRASHES)
        return [kind[1:] for kind, count in raised.items() if count >= _SEVERAL and kind not in self.results]

    @property
    def unchanged(self) -> set[Call]:
        return {call for call, new in self._pairs() if call.old == new}

    @property
    def examples(self) -> list[str]:
        """A few short calls that the patch changes: one of the failing tests' own first, and then side effects."""
        changed = [(call, new) for call, new in self._pairs() if call.old != new]
        changed.sort(key=lambda pair: (pair[0].varied, not pair[0].failing, len(pair[0].text)))
        return [call.now_gives(new) for call, new in (*changed[:1], *self.side_effects[:2])]

    def changes_less_than(self, other: "Behaviour") -> bool:
        """Return whether the other changes all that this one does, in the same way, and also calls that worked."""
        rows = [row for row in zip(self.calls, self.results, other.results, strict=True) if row[1] != row[2]]
        return all(mine == call.old and mine not in _CRASHES for call, mine, _ in rows)

    def difference(self, other: "Behaviour", skipped: Container[Call] = ()) -> str:
        """Return the shortest call on which the other departs from this one's answer or deliberate exception."""
        sentences = [
            f"{_cut(call.text, 2 * _SHOWN)} would give {_cut(_readable(theirs))} and not {_cut(_readable(mine))}"
            for call, mine, theirs in zip(self.calls, self.results, other.results, strict=True)
            if mine != theirs and mine not in _CRASHES and call not in skipped
        ]
        return min(sentences, key=len, default="")

    def _pairs(self) -> list[tuple[Call, str]]:
        return list(zip(self.calls, self.results, strict=True))


def observe(
    candidates: Sequence[Candidate], suite: SuiteResult, jobs: Jobs, sandbox: Sandbox
) -> dict[Candidate, Behaviour]:
    """Return the behaviour of those candidates that can be swapped in, if the tests make any call to go by."""
    tests = [suite.failing[name] for name in candidates[0].origin.targets]
    if jobs.plain.command or not tests or not tests[0].covered:
        return {}
    regions = {candidate: found for candidate in candidates if (found := regions_to_probe(candidate))}
    if not regions:
        return {}
    _, *patched = probe(screen.screening_job(list(regions), suite, jobs), list(regions.values()), sandbox)
    return {candidate: seen for candidate, seen in zip(regions, patched, strict=True) if seen}


def probe(job: Job, patches: Sequence[Sequence[Region]], sandbox: Sandbox) -> list[Behaviour | None]:
    """Return the behaviour of the job's own code and then of each patch, on the calls whose results are repeatable."""
    assert job.screening is not None
    probed = sandbox.run(replace(job, screening=replace(job.screening, patches=patches, probe=True))).probed
    if len(probed.results) != len(patches) + 2 or any(len(row) != len(probed.inputs) for row in probed.results[:2]):
        return [None] * (len(patches) + 1)
    old, *rows = probed.results
    steady = [n for n in range(len(old)) if old[n] == rows[0][n]]
    calls = [Call(*probed.inputs[n], old[n]) for n in steady]
    return [Behaviour(calls, tuple(row[n] for n in steady)) if calls and len(row) == len(old) else None for row in rows]


def _readable(result: str) -> str:
    return "no answer in time" if result == "!slow" else result.removeprefix("!")


def _cut(text: str, most: int = _SHOWN) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
