"""The goal of a task with tests. It accepts each change that a fresh sandbox confirms, and goes on from there."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Author
from fleet_agent.core.meter import OutOfTime
from fleet_agent.diagnosis.locate import Locator
from fleet_agent.diagnosis.site import Site
from fleet_agent.judge.judge import Judge
from fleet_agent.judge.select import Ranked, distinct
from fleet_agent.judge.verification import HOLDOUT_FAILS
from fleet_agent.pipeline.goals.stale_tests import stale_tests
from fleet_agent.pipeline.goals.verdict import Step, conclusion
from fleet_agent.repairs.shrink import shrink
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

_FINALISTS, _SHOWN, _TIES, _LAST_CHECKS = 12, 3, 16, 3
_HOPELESS = 3.5  # a candidate that costs this much more than the best that passes could not be chosen
_LONG_SHOT = 10.0  # the cost above which a passing candidate is not good enough to pause the model for
# Effort for which a candidate waits for a better one: if it passes, if it passes but is a long shot or doubtful, if
# it is a sure step nearer, and if it is a doubtful one.
_PATIENCE, _PATIENCE_FOR_DOUBT, _PATIENCE_FOR_STEP, _PATIENCE_FOR_DOUBTFUL_STEP = 9.0, 70.0, 40.0, 400.0
_TURNS_FOR_DOUBT, _TURNS_FOR_STEP = 6, 3  # the same in a conversation's turns
_GRACE = 5.0  # seconds for which a template's patch waits for the model's first edit


@dataclass(frozen=True)
class _Tried:
    candidate: Candidate
    evaluation: Evaluation
    effort: float
    turns: int  # that the conversation had ended by then
    moment: float = field(default_factory=time.monotonic)


class TestsGoal:
    def __init__(
        self,
        baseline: Baseline,
        change: Change,
        locator: Locator,
        suite: Suite,
        judge: Judge,
        say: Callable[[str], None],
    ) -> None:
        self.baseline = self._first = baseline
        self._change, self._locator, self._suite, self._judge, self._say = change, locator, suite, judge, say
        self.tie_breaker: Callable[[Sequence[Candidate]], list[float]] | None = None
        self.author: Author | None = None
        self._steps: list[Step] = []
        self._refusals: dict[str, None] = {}
        self._several_sites = self._model_has_tried = self._has_reasoned_step = False
        self._unwritten: set[str] = set()  # the sites that have no code yet
        self._forget_attempts()

    def _forget_attempts(self) -> None:
        self._passing: list[_Tried] = []  # that have not been judged yet
        self._doubtful: list[_Tried] = []  # that have, and are kept while the search goes on
        self._nearest: list[_Tried] = []  # the attempts that share the highest gain
        self._half_fix: _Tried | None = None  # the best attempt that came nearer and broke nothing

    @property
    def reached(self) -> bool:
        return not self.baseline.suite.failing

    @property
    def in_hand(self) -> bool:
        return self._least_cost < _LONG_SHOT and not self._awaits_whole_fix

    @property
    def ceiling(self) -> float:
        return self._least_cost + _HOPELESS

    def sites(self) -> Sequence[Site]:
        sites = self._locator.sites(self.baseline, self._change)
        self._several_sites = len(sites) > 1 or not self._locator.is_confined
        self._unwritten = {site.span.label for site in sites if site.span.blank}
        if sites:
            places = ", ".join(site.span.label for site in sites[:3])
            self._say(f"{len(self.baseline.suite.failing)} failing; looking in {places}")
        return sites

    def wants(self, candidate: Candidate, screening: Evaluation) -> bool:
        cost = candidate.origin.cost
        if screening.clears:
            costs = sorted(tried.candidate.origin.cost for tried in (*self._passing, *self._doubtful))
            return cost < self.ceiling and (len(costs) < _FINALISTS or cost < costs[_FINALISTS // 2])
        if self._passing or self._doubtful or screening.broken:
            return False
        if candidate.origin.certain and screening.changed:
            return not (self._half_fix and _is_sure_step(self._half_fix)) or screening.on_track
        best = self._half_fix
        return screening.on_track and (best is None or screening.gain > best.evaluation.gain + 1e-9)

    def consider(self, candidate: Candidate, evaluation: Evaluation, effort: float) -> None:
        tried = _Tried(candidate, evaluation, effort, self.author.ended if self.author else 0)
        self._model_has_tried |= candidate.trace is not None
        if not self._nearest or evaluation.gain > self._nearest[0].evaluation.gain:
            self._nearest = [tried]
        elif evaluation.gain == self._nearest[0].evaluation.gain and len(self._nearest) < _TIES:
            self._nearest.append(tried)
        if evaluation.clears:
            self._passing.append(tried)
        elif evaluation.broken:
            if evaluation.fixed:
                self._add_sentinel(evaluation.broken[0])
        elif _worth(tried) > (_worth(self._half_fix) if self._half_fix else 0):
            self._half_fix = tried

    def advance(self, effort: float, exhausted: bool) -> bool:
        if self._passing:
            return self._is_time_to_choose(effort, exhausted) and self._choose(takes_doubtful=False)
        if self._doubtful:
            return self._has_looked_further(effort, exhausted) and self._choose(takes_doubtful=True)
        return self._half_fix is not None and self._is_time_to_step(self._half_fix, effort, exhausted) and self._step()

    def take_test_update(self) -> None:
        """Accept the edit of the stale tests, where there is one."""
        changes = stale_tests(self._suite, self.baseline, self._change)
        if changes:
            self._say("verifying the updated tests in a fresh sandbox")
            checked = self._suite.verifier.verify(self.baseline, changes, self._change.regressed)
            if not checked.objection:
                self.baseline = Baseline(self.baseline.originals, changes, checked.suite)
                self._steps.append(Step("", certain=True, updates_tests=True))

    def conclude(self, *, in_haste: bool = False) -> Conclusion:
        best = self._nearest
        if not in_haste:
            self._judge.reader = None
            if self._passing or self._doubtful:
                self._choose(takes_doubtful=True, most=_LAST_CHECKS)
            if self._half_fix and (self._half_fix.evaluation.fixed or self._collects_more(self._half_fix)):
                self._step()
            if self.tie_breaker and len(best) > 1 and best[0].evaluation.gain > 0:
                scores = self.tie_breaker([tried.candidate for tried in best])
                best = [best[scores.index(max(scores))]]
        # A patch that passed and was then refused gains nothing.
        gains = best and best[0].evaluation.gain > 0 and not (best[0].evaluation.clears and self._refusals)
        nearest = best[0].candidate.changes if gains and self._nearest else {}
        stale = (dict) if in_haste else lambda: stale_tests(self._suite, self._first, self._change)
        return conclusion(self._first, self.baseline, self._steps, self._change, nearest, list(self._refusals), stale)

    @property
    def _least_cost(self) -> float:
        return min((tried.candidate.origin.cost for tried in self._passing), default=math.inf)

    @property
    def _writing(self) -> Author | None:
        """The conversation, if it has begun and may have more to say."""
        author = self.author
        return author if author and author.is_open and (author.is_busy or author.ended) else None

    @property
    def _awaits_whole_fix(self) -> bool:
        """Whether the patches in hand mend only some tests. Taking one would cut short a model that may mend all."""
        is_whole = (len(tried.evaluation.fixed) == len(self.baseline.suite.failing) for tried in self._passing)
        return self._writing is not None and self._writing.ended < _TURNS_FOR_STEP and not any(is_whole)

    def _is_time_to_choose(self, effort: float, exhausted: bool) -> bool:
        # The model's rivals are slow to come, and what the error spells out has none.
        if any(tried.candidate.origin.certain or tried.candidate.trace for tried in self._passing):
            return True
        first, author = self._passing[0], self._writing
        is_early = author and author.is_busy and not author.ended and time.monotonic() < first.moment + _GRACE
        has_waited = exhausted or effort >= first.effort + (_PATIENCE if self.in_hand else _PATIENCE_FOR_DOUBT)
        return has_waited and not is_early and not self._awaits_whole_fix

    def _has_looked_further(self, effort: float, exhausted: bool) -> bool:
        """Return whether a doubtful patch has waited long enough for a better. A model always gets its turn first."""
        first = self._doubtful[0]
        if author := self._writing:
            return author.ended >= first.turns + _TURNS_FOR_DOUBT
        is_models_turn = self.author is not None and not self._model_has_tried
        has_waited = effort >= first.effort + _PATIENCE_FOR_DOUBT and not is_models_turn
        return exhausted or has_waited or self._suite.jobs.task.min_confidence == "low"

    def _is_time_to_step(self, step: _Tried, effort: float, exhausted: bool) -> bool:
        is_whole_edit = step.candidate.origin.generator == "conversation"
        if _is_sure_step(step):
            return True
        if author := self._writing:
            return is_whole_edit and bool(step.evaluation.fixed) and author.ended >= step.turns + _TURNS_FOR_STEP
        evaluation, origin = step.evaluation, step.candidate.origin
        # Any body at all gets past unwritten code, and a patch that is built on a wrong one is doubtful.
        shows_next_error = evaluation.past_error and evaluation.failed_test in origin.targets
        is_any_body = origin.site in self._unwritten and not shows_next_error
        is_nearer = evaluation.passed > len(self.baseline.suite.passing) if is_any_body else evaluation.on_track
        patience = _PATIENCE_FOR_STEP if is_nearer else _PATIENCE_FOR_DOUBTFUL_STEP
        if step.candidate.trace is None:  # among thousands of edits, some get a little further by chance
            patience *= 2
        return self._several_sites and (effort >= step.effort + patience or (exhausted and step.evaluation.on_track))

    def _step(self) -> bool:
        """Accept the attempt that came nearest."""
        assert self._half_fix is not None
        candidate, evaluation, self._half_fix = self._half_fix.candidate, self._half_fix.evaluation, None
        is_judged = candidate.origin.reasoned and evaluation.fixed
        return self._accept(candidate, evaluation, self._judge.rank([(candidate, evaluation)]) if is_judged else ())

    def _choose(self, takes_doubtful: bool, most: int = _FINALISTS) -> bool:
        """Accept the best passing candidate that a fresh sandbox confirms, or else keep them all as doubtful."""
        fresh, self._doubtful, self._passing = self._passing, [*self._doubtful, *self._passing], []
        tried = sorted(self._doubtful, key=lambda t: (not t.candidate.origin.reasoned, t.candidate.origin.cost))
        # Those for another group of tests are found again from the next baseline.
        leader = set(next((t for t in tried if t in fresh), tried[0]).evaluation.fixed)
        passing = [(t.candidate, t.evaluation) for t in tried if leader.intersection(t.evaluation.fixed)]
        ranked = self._judge.rank(passing[:_FINALISTS])
        kept = {entry.candidate for entry in ranked}
        for candidate in (candidate for candidate, _ in passing[:_FINALISTS] if candidate not in kept):
            self._refusals["it behaves like the patch that you rejected"] = None
            self._object(candidate, ["It behaves like the patch that the user rejected."])
            self._drop({candidate})
        for _ in range(min(most, len(ranked))):
            ranked = self._judge.reviewed(ranked)
            best = ranked[0]
            if set(best.evaluation.fixed) <= self.baseline.suite.flaky:
                self._forget_attempts()
                return True
            if best.doubts and not takes_doubtful:
                new = [entry for entry in ranked if any(entry.candidate is tried.candidate for tried in fresh)]
                for entry in new:
                    self._object(entry.candidate, entry.doubts)
                doubt = next((entry.doubts[0] for entry in new if entry.doubts), best.doubts[0])
                self._say(f"a patch passes, but is doubtful, so the search goes on. {doubt}")
                return False
            if self._accept(best.candidate, best.evaluation, ranked):
                return True
            self._drop({ranked.pop(0).candidate})
        return False

    def _accept(self, candidate: Candidate, evaluation: Evaluation, ranked: Sequence[Ranked]) -> bool:
        """Verify the candidate, and return whether there is a new baseline."""
        before = self.baseline.suite
        versions = self._versions(candidate, evaluation)
        if any(map(self._judge.is_rejected, versions)):
            return False
        for changes in versions:
            self._say("verifying in a fresh sandbox")
            checked = self._suite.verifier.verify(self.baseline, changes, evaluation.fixed)
            if not checked.objection:
                self.baseline = Baseline(self.baseline.originals, changes, checked.suite)
                rivals = [Finalist(r.candidate.key, r.candidate.changes, r.summary) for r in distinct(ranked)]
                finalists = [replace(rivals[0], changes=changes), *rivals[1:_SHOWN]] if rivals else []
                doubts = ranked[0].doubts if ranked else []
                self._has_reasoned_step |= candidate.origin.reasoned
                self._steps.append(Step(candidate.key, candidate.origin.certain, doubts, finalists, bool(ranked)))
                break
            self.baseline = replace(self.baseline, suite=checked.suite)
        else:
            self._say(f"refused: {checked.objection}")
            self._refusals[checked.objection] = None
            if checked.objection != HOLDOUT_FAILS:
                self._object(candidate, [f"In a run of the whole suite, {checked.objection}."])
            if checked.suite.failing.keys() == before.failing.keys():
                return False
        self._forget_attempts()
        return True

    def _versions(self, candidate: Candidate, evaluation: Evaluation) -> list[Changes]:
        """Return the last patch cut down to the hunks that the tests need, and then as it is."""
        is_last = len(evaluation.fixed) == len(self.baseline.suite.failing)
        # What a rename or a capable model does to untested code may be needed, though no test says so.
        is_meant = candidate.origin.certain or candidate.origin.reasoned or self._has_reasoned_step
        is_meant |= any(step.certain for step in self._steps) or None in candidate.changes.values()
        if is_last and not is_meant and (candidate.trace or self._steps):
            with suppress(OutOfTime):
                suffices = self._suite.sufficiency(self._first.suite, self.baseline.suite)
                is_whole = candidate.origin.generator == "conversation"
                small = shrink(self.baseline.originals, candidate.changes, suffices, is_whole_edit=is_whole)
                return [small, candidate.changes] if small != candidate.changes else [small]
        return [candidate.changes]

    def _object(self, candidate: Candidate, reasons: Sequence[str]) -> None:
        if self.author and reasons:
            self.author.object_to(candidate, list(reasons))

    def _drop(self, candidates: set[Candidate]) -> None:
        self._doubtful = [tried for tried in self._doubtful if tried.candidate not in candidates]
        self._nearest = [tried for tried in self._nearest if tried.candidate not in candidates]

    def _add_sentinel(self, name: str) -> None:
        suite = self.baseline.suite
        if name not in suite.sentinels:
            self.baseline = replace(self.baseline, suite=replace(suite, sentinels=(*suite.sentinels, name)))

    def _collects_more(self, step: _Tried) -> bool:
        broken = any(self.baseline.suite.failing[name].outcome == "broken" for name in step.candidate.origin.targets)
        return broken and step.evaluation.on_track and step.evaluation.passed > len(self.baseline.suite.passing)


def _is_sure_step(tried: _Tried) -> bool:
    """An edit that the error spells out is a step forward once that error is gone, even if another follows."""
    evaluation = tried.evaluation
    return tried.candidate.origin.certain and (evaluation.past_error or bool(evaluation.fixed)) and evaluation.gain >= 0


def _worth(tried: _Tried) -> float:
    return tried.evaluation.gain + _is_sure_step(tried)
