"""Ranking the candidates of a task without tests."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.diagnosis.locate import Locator
from fleet_agent.diagnosis.site import Site
from fleet_agent.judge.untested.checks import CRASH, Checks
from fleet_agent.judge.untested.reward_model import RewardScorer, rank
from fleet_agent.languages.python.spans import spans_of

_STEADY = 8  # attempts for which a choice that passes every hard check must stand, to end the search
_FINALISTS = 3


@dataclass(frozen=True, eq=False)
class _Entry:
    key: str
    changes: Changes
    verdict: Evaluation
    head_start: float

    @property
    def checked(self) -> float:
        return self.verdict.passed / self.verdict.total if self.verdict.total else 1.0

    @property
    def fingerprint(self) -> object:
        """Equal for candidates that were not seen to behave differently."""
        return (self.verdict.behaviour, self.verdict.failure) if self.verdict.behaviour else self.key


class Ranking:
    """Scores candidates as well as ranking them, since a reward model's score means something only beside others."""

    def __init__(
        self, baseline: Baseline, locator: Locator, checks: Checks, scorer: RewardScorer, rejected: Sequence[Changes]
    ) -> None:
        self.baseline, self._locator, self._checks, self._scorer = baseline, locator, checks, scorer
        self._sites: dict[str, Site] = {}
        blank = [site.span.label for site in locator.named_sites(baseline) if site.span.blank]
        self._current, self._waiting, self.unwritten = blank[:1], blank[1:], len(blank)
        self._pool: list[_Entry] = []
        self._before: dict[str, tuple[str, ...]] = {}  # how each site's old code behaves
        self._leader: object = None
        self._steady, self._rejected = 0, rejected
        self._ruled_out: set[object] = set()

    @property
    def is_steady(self) -> bool:
        return self._steady >= _STEADY

    def has_had(self, share: int) -> bool:
        """Return whether the current function has had this many attempts, while others are waiting."""
        return bool(self._waiting) and len(self._pool) >= share

    def sites(self) -> list[Site]:
        named = self._locator.named_sites(self.baseline)
        self._sites = {site.span.label: site for site in named if not self._current or site.span.label in self._current}
        return list(self._sites.values())

    def _site_of(self, candidate: Candidate) -> Site:
        """Return the function at which to check an edit: the one being written, or else the one it changes most."""
        if site := self._sites.get(candidate.origin.site) or self._sites.get("".join(self._current)):
            return site
        path, _, name = candidate.origin.site.partition("::")
        spans = spans_of(candidate.baseline.source(path))
        return Site(next((span for span in spans if span.name == name), spans[0]), self._locator.prompt_context)

    def score(self, candidate: Candidate) -> Evaluation:
        site = self._site_of(candidate)
        seen = self._checks.observe(site, candidate.changes)
        if not site.span.blank and site.span.label not in self._before:
            self._before[site.span.label] = self._checks.observe(site, self.baseline.changes).behaviour
        (score,) = self._scorer([candidate])
        standing = rank(score, [score, *self._scores()])
        # The reward model counts for less than one hard check, so it only breaks ties.
        reward = (seen.passed + standing) / (seen.total + 1)
        mean = sum(c.verdict.reward for c in self._pool) / len(self._pool) if self._pool else reward
        return Evaluation(
            reward=reward,
            gain=reward - mean,
            passed=seen.passed,
            total=seen.total,
            changed=not seen.behaviour or seen.behaviour != self._before.get(site.span.label),
            failure=seen.failure,
            score=score,
            behaviour=seen.behaviour,
        )

    def add(self, candidate: Candidate, evaluation: Evaluation) -> None:
        # Changes to old code agree wherever they all keep its fault, so there the search's own order counts as well.
        head_start = 0.0 if self._site_of(candidate).span.blank else 1 / (len(self._pool) + 1)
        entry = _Entry(candidate.key, candidate.changes, evaluation, head_start)
        if candidate.changes in self._rejected:
            self._ruled_out.add(entry.fingerprint)
        self._pool = [other for other in (*self._pool, entry) if other.fingerprint not in self._ruled_out]
        if not self._pool:
            return
        best = self._ranked()[0]
        self._steady = self._steady + 1 if best.fingerprint == self._leader and best.checked == 1 else 0
        self._leader = best.fingerprint

    def go_to_next_function(self) -> bool:
        """Keep the best candidate, and return whether a function is still unwritten."""
        if not (self._waiting and self._pool):
            return False
        self.baseline = replace(self.baseline, changes=self._ranked()[0].changes)
        blank = {site.span.label for site in self._locator.named_sites(self.baseline) if site.span.blank}
        self._waiting = [label for label in self._waiting if label in blank]  # a whole edit may have written more
        if not self._waiting:
            return False
        self._current, self._pool, self._steady = [self._waiting.pop(0)], [], 0
        return True

    def conclusion(self) -> Conclusion:
        different: dict[object, _Entry] = {}
        for candidate in self._ranked():
            different.setdefault(candidate.fingerprint, candidate)
        top = list(different.values())[:_FINALISTS]
        changes = top[0].changes if top else self.baseline.changes
        if not changes:
            return Conclusion("unsolved", warnings=("No attempt was made.",))
        warnings = [f"{label} is still unwritten." for label in (*([] if top else self._current), *self._waiting)]
        if top and top[0].checked < 1:
            warnings.append(f"Even the best candidate fails a check: {top[0].verdict.failure}")
        finalists = tuple(Finalist(c.key, c.changes, self._evidence(c)) for c in top)
        return Conclusion("unverified", changes, warnings=tuple(warnings), finalists=finalists)

    def _scores(self) -> list[float]:
        return [c.verdict.score for c in self._pool if c.verdict.score is not None]

    def _ranked(self) -> list[_Entry]:
        """Sort by hard checks first. A candidate that changes no behaviour comes after those that do."""
        scores = self._scores()

        def merit(candidate: _Entry) -> tuple[float, bool, float]:
            opinion = rank(candidate.verdict.score or 0.0, scores)
            support = self._agreement(candidate) + opinion / 4 + candidate.head_start
            return candidate.checked, candidate.verdict.changed, support

        return sorted(self._pool, key=merit, reverse=True)

    def _agreement(self, candidate: _Entry) -> float:
        """Return the share of generated inputs on which it agrees with candidates that pass as many checks."""
        mine = candidate.verdict.behaviour
        peers = [c.verdict.behaviour for c in self._pool if c.checked == candidate.checked and c.verdict.changed]
        same = sum(a == b and not a.startswith(CRASH) for peer in peers for a, b in zip(mine, peer, strict=False))
        return same / max(1, len(mine) * len(peers))

    def _evidence(self, candidate: _Entry) -> tuple[str, ...]:
        verdict, scores = candidate.verdict, self._scores()
        lines = [f"passes {verdict.passed} of {verdict.total} hard checks: import, examples, existing tests"]
        lines = lines if verdict.total else ["was not run: it is not Python, and there are no tests"]
        if verdict.failure:
            lines.append(f"fails with: {verdict.failure}")
        if verdict.behaviour:
            alike = sum(other.fingerprint == candidate.fingerprint for other in self._pool)
            crashes = sum(value.startswith(CRASH) for value in verdict.behaviour)
            lines.append(
                f"on {len(verdict.behaviour)} generated inputs it raises on {crashes}, "
                f"and behaves like {alike - 1} of the {len(self._pool) - 1} other attempts"
            )
        if not verdict.changed:
            lines.append("behaves like the code that it replaces")
        place = 1 + sum(score > (verdict.score or 0.0) for score in scores)
        return (*lines, f"the judge ranks it {place} of {len(scores)}")
