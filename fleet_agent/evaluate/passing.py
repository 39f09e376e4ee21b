"""The goal of a task with tests. Keeps each change that a fresh sandbox confirms, and goes on from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fleet_agent.code import cheats
from fleet_agent.code.shrink import shrink
from fleet_agent.code.workspace import Changes, Workspace
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.source import Source
from fleet_agent.evaluate.goal import Conclusion
from fleet_agent.evaluate.score import TestJudge
from fleet_agent.generators.llm.editor import SpanEdit
from fleet_agent.localize import failures
from fleet_agent.localize.locate import Locator, Site
from fleet_agent.sandbox.reports import COMMAND_ID

_TIES = 16
# Attempts for which a half-fix waits for a whole one, before other sites build on it: a sure step, or a doubtful one.
_PATIENCE, _LONG_PATIENCE = 12, 120


@dataclass(frozen=True)
class _Tried:
    changes: Changes
    verdict: Evaluation
    edit: SpanEdit


class Passing:
    def __init__(self, workspace: Workspace, locator: Locator, judge: TestJudge, say: Callable[[str], None]) -> None:
        self._workspace, self._locator, self._judge, self._say = workspace, locator, judge, say
        self.tie_breaker: Callable[[Sequence[SpanEdit]], list[float]] | None = None
        self._best: list[_Tried] = []  # the attempts that share the highest gain
        self._half_fix: _Tried | None = None  # the best attempt that came nearer and broke nothing
        self._waited, self._several_sites = 0, False
        self._refusals: dict[str, None] = {}

    @property
    def reached(self) -> bool:
        return not self._judge.standing.failing

    def sites(self) -> Sequence[Site]:
        standing = self._judge.standing
        sites = self._locator.sites(list(standing.failing.values()), list(standing.passing.values()))
        self._several_sites = len(sites) > 1 or not self._locator.is_confined
        if sites:
            self._say(f"{len(standing.failing)} failing; looking in {', '.join(s.span.label for s in sites[:3])}")
        return sites

    def score(self, site: Site, edit: SpanEdit) -> Evaluation:
        return self._judge.score(site, self._with(edit))

    def advance(self, edit: SpanEdit, verdict: Evaluation) -> bool:
        tried = _Tried(self._with(edit), verdict, edit)
        if not self._best or verdict.gain > self._best[0].verdict.gain:
            self._best = [tried]
        elif verdict.gain == self._best[0].verdict.gain and len(self._best) < _TIES:
            self._best.append(tried)
        if verdict.clears:
            return self._keep(tried)
        self._waited += 1
        if not verdict.broken and verdict.gain > (self._half_fix.verdict.gain if self._half_fix else 0):
            self._half_fix, self._waited = tried, 0
        patience = _PATIENCE if self._half_fix and self._half_fix.verdict.on_track else _LONG_PATIENCE
        if self._half_fix and self._several_sites and self._waited >= patience:
            tried, self._half_fix = self._half_fix, None
            return self._keep(tried)
        return False

    def conclude(self, *, in_haste: bool = False) -> Conclusion:
        if self._half_fix and self._half_fix.verdict.fixed and not in_haste:
            self._keep(self._half_fix, final=True)
        first, now = self._judge.first, self._judge.standing
        fixed = tuple(name for name in first.failing if name not in now.failing and name != COMMAND_ID)
        failing = tuple(now.failing)
        changes: Changes = self._workspace.kept
        found = Conclusion("unsolved", changes, bool(fixed), fixed, failing, tuple(sorted(now.flaky)))
        if not first.failing:
            return replace(found, status="nothing_to_fix")
        if self.reached:
            return replace(found, status="solved", verified=True, warnings=self._special_cases(changes))
        warnings = tuple(f"An attempt passed its tests, and was refused: {why}." for why in self._refusals)[:3]
        if not fixed and self._best:
            ties = [tried.edit for tried in self._best]
            scores = self.tie_breaker(ties) if self.tie_breaker and not in_haste else [0.0]
            changes = self._best[scores.index(max(scores))].changes
        elif not changes:
            warnings += ("No attempt could be made. Say where the fault may be with `files` or --file.",) * (
                not in_haste
            )
        return replace(found, changes=changes, warnings=warnings + self._special_cases(changes))

    def _with(self, edit: SpanEdit) -> Changes:
        return {**self._workspace.kept, edit.span.source.path: edit.content}

    def _keep(self, tried: _Tried, final: bool = False) -> bool:
        judge, fixed = self._judge, tried.verdict.fixed
        left = {name: outcome for name, outcome in judge.standing.failing.items() if name not in fixed}
        versions = [tried.changes]
        if final or not left:
            aim = replace(judge.standing, failing=left)
            small = shrink(self._workspace, tried.changes, lambda changes: judge.suffices(changes, aim))
            versions = [small, *versions] if small != tried.changes else versions
        for changes in versions:
            self._say("verifying in a fresh sandbox")
            checked = judge.verify(changes)
            undone = [name for name in fixed if name in checked.standing.failing]
            objection = checked.objection or (f"{undone[0]} fails in a fresh sandbox" if undone else "")
            if not objection:
                judge.standing, self._workspace.kept = checked.standing, dict(changes)
                self._best, self._half_fix = [], None
                return True
        self._say(f"refused: {objection}")
        self._refusals[objection] = None
        return False

    def _special_cases(self, changes: Changes) -> tuple[str, ...]:
        workspace = self._workspace
        tests = [node for o in self._judge.first.failing.values() if (node := failures.node_of(workspace, o))]
        warnings = []
        for path, content in changes.items():
            new, old = Source(path, content).tree, Source(path, workspace.original(path) or b"").tree
            if new and (literals := cheats.special_cases(new, old, tests)):
                warnings.append(
                    f"{path} may special-case the tests: it now uses their {', '.join(literals[:3])[:120]}."
                )
        return tuple(warnings)
