"""Queues of candidates, each with an estimate of how likely its next one is to be the fix.

A cost is a negative log-likelihood, so the cheapest queue goes first.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Generator
from fleet_agent.core.outcome import COMMAND_ID, Outcome
from fleet_agent.diagnosis.failures import summary
from fleet_agent.diagnosis.site import Site
from fleet_agent.repairs.combinations import PairingGenerator
from fleet_agent.repairs.error_fixes.awaits import missing_awaits
from fleet_agent.repairs.error_fixes.errors import ErrorFixer
from fleet_agent.repairs.history.candidates import finishing_repairs, reverting_repairs
from fleet_agent.repairs.linter_fixes import linter_fixes, with_reported_tests
from fleet_agent.repairs.repair import EditFilter, Repair, RepairGenerator
from fleet_agent.repairs.screener import SWAP_EFFORT
from fleet_agent.repairs.templates.generator import template_generator
from fleet_agent.repairs.templates.hints import FailureHints
from fleet_agent.repo.change import Change
from fleet_agent.suite.suite import Suite

_REPLY_COST = 8.8  # of a small model's first reply, if there is only one site
_UNWRITTEN_WEIGHT = 10.0  # a reply is this much likelier where there is no code yet for a template to edit
_SITE_WEIGHT = 0.7  # the fraction of a site's cost that is added to its edits
_MIN_TEMPLATE_COST = 2.0
_IMPORT_TIME_COST = 3.0  # for a site that runs only at import, where each edit takes far longer to screen
_FIRST_BATCH, _LARGEST_BATCH, _BATCH_EFFORT = 4, 64, 1.0  # batches double, so that an early fix is seen early
_MAX_ERRORS = 8


@dataclass(eq=False)
class EditQueue:
    """Edits from a generator that needs no model. They are screened in batches."""

    generator: Generator
    edit_cost: float = 0.0  # of its latest edit
    tested: int = 0
    effective: int = 0  # edits that changed some test's outcome
    best_gain: float = 0.0
    effort_each: float = SWAP_EFFORT

    @property
    def cost(self) -> float:
        slowness = math.log(self.effort_each / SWAP_EFFORT)
        progress = math.log(1 + 2 * self.best_gain)
        return self.edit_cost + slowness + _no_effect_cost(self.tested, self.effective) - progress

    def ask(self, baseline: Baseline) -> list[Candidate]:
        size = min(_LARGEST_BATCH, max(_FIRST_BATCH, 2 * self.tested), math.ceil(_BATCH_EFFORT / self.effort_each))
        candidates = self.generator.ask(baseline, size)
        if candidates:
            self.edit_cost = candidates[-1].origin.cost
        return candidates

    def record(self, evaluations: Sequence[Evaluation], effort: float) -> None:
        """Update the statistics with a batch's evaluations, and the effort of screening it."""
        if evaluations:
            self.tested += len(evaluations)
            self.effective += sum(evaluation.changed for evaluation in evaluations)
            self.best_gain = max(self.best_gain, *(evaluation.gain for evaluation in evaluations))
            self.effort_each = effort / len(evaluations)

    def close(self) -> None:
        pass


@dataclass(eq=False)
class ModelQueue:
    """A small model at one site, or in a conversation. Each of its replies is tested in full."""

    generator: Generator
    share: float = 1.0  # of the model's turns
    close: Callable[[], None] = lambda: None
    tested: int = 0  # since its best reply so far
    effective: int = 0
    best_gain: float = 0.0

    @property
    def cost(self) -> float:
        return _REPLY_COST + math.log((1 + self.tested) / self.share) + _no_effect_cost(self.tested, self.effective)

    def ask(self, baseline: Baseline) -> list[Candidate]:
        return self.generator.ask(baseline, 1)

    def record(self, evaluation: Evaluation | None) -> None:
        if evaluation and evaluation.fixed and evaluation.gain > self.best_gain:
            self.tested, self.effective, self.best_gain = 0, 0, evaluation.gain
        else:
            self.tested += 1
            self.effective += evaluation is None or evaluation.changed


def _no_effect_cost(tested: int, effective: int) -> float:
    """Return the extra cost of a site whose edits seldom change any test's outcome."""
    return math.log((1 + tested) / (1 + effective)) / 2


def error_fixes(
    wanted: Collection[str], baseline: Baseline, change: Change, suite: Suite, permits: EditFilter
) -> Iterator[RepairGenerator]:
    """Yield the generators of certain repairs: a linter's fixes, finishing the user's change, then error fixes."""
    failing = baseline.suite.failing

    def generator(name: str, repairs: Callable[[], Iterable[Repair]], tests: Iterable[Outcome]) -> RepairGenerator:
        return RepairGenerator(name, repairs, tuple(test.id for test in tests), permits)

    if "names" in wanted and COMMAND_ID in (*failing, *baseline.suite.passing):
        may_fix = with_reported_tests(permits, suite)
        repairs = partial(linter_fixes, baseline, suite.own_fixes, may_fix)
        yield RepairGenerator("names", repairs, tuple(failing), may_fix)
    if _has_only_findings(baseline):
        return
    errors = _by_error(failing.values())
    if "history" in wanted and change.old:
        for tests in errors:
            yield generator("history", partial(finishing_repairs, baseline, change, suite.modules, permits), tests)
    if "names" in wanted:
        for tests in errors:
            if tests[0].frames and tests[0].crashed:
                yield generator("names", ErrorFixer(baseline, tests[0], suite.modules, permits).repairs, tests)
            yield generator("names", partial(missing_awaits, baseline, tests), tests)


def edit_queues(
    wanted: Collection[str],
    baseline: Baseline,
    sites: Sequence[Site],
    change: Change,
    suite: Suite,
    permits: EditFilter,
) -> list[EditQueue]:
    """Return all queues of guesses that need no model."""
    if _has_only_findings(baseline):
        return []
    generators = list(error_fixes(wanted, baseline, change, suite, permits))
    if "history" in wanted and change.old:
        for group in dict.fromkeys(site.group for site in sites):
            generators.append(RepairGenerator("history", partial(reverting_repairs, baseline, change), group, permits))
    queues = [EditQueue(generator) for generator in generators]
    if "templates" in wanted:
        queues += template_queues(baseline, sites, change)
    return queues


def template_queues(baseline: Baseline, sites: Sequence[Site], change: Change) -> list[EditQueue]:
    failing = baseline.suite.failing
    usable = [site for site in sites if site.span.source.tree and not site.span.blank]
    if any(test.covered for test in failing.values()):  # skip functions that the failing tests never ran
        usable = [site for site in usable if site.lines or site.span.kind != "function" or change.culprits]
    hints = {site.group: FailureHints(baseline, [failing[name] for name in site.group]) for site in usable}
    helpful: list[tuple[float, Candidate]] = []
    queues = []
    for site in usable:
        cost = _site_cost(site, [other for other in sites if other.group == site.group])
        generator = PairingGenerator(template_generator(site, hints[site.group], cost), helpful)
        queues.append(EditQueue(generator, cost + _MIN_TEMPLATE_COST + (0.0 if site.lines else _IMPORT_TIME_COST)))
    return queues


def editor_queues(sites: Sequence[Site], generators: Sequence[Generator]) -> list[ModelQueue]:
    """Divide the small model's turns among the sites. A longer span gets more, as it has more ways to be wrong."""
    weights = [site.prior * math.sqrt(len(site.lines) or 1) for site in sites]
    queues = []
    for site, generator, weight in zip(sites, generators, weights, strict=True):
        share = (_UNWRITTEN_WEIGHT if site.span.blank else 1.0) * weight / sum(weights)
        queues.append(ModelQueue(generator, share))
    return queues


def _has_only_findings(baseline: Baseline) -> bool:
    """Return whether only a linter fails. Guesses are then unsafe, because a linter does not check behaviour."""
    return all(test.is_finding for test in baseline.suite.failing.values())


def _site_cost(site: Site, ranked: list[Site]) -> float:
    """Return the cost that the site adds to its edits. It is capped by rank, because the priors are often wrong."""
    return min(_SITE_WEIGHT * math.log(ranked[0].prior / site.prior), 1.0 + math.log(1 + ranked.index(site)))


def _by_error(tests: Iterable[Outcome]) -> list[list[Outcome]]:
    """Group crashes by their message, and other failures by their file."""
    groups: dict[str, list[Outcome]] = {}
    for test in tests:
        groups.setdefault(summary(test).partition("\n")[0] if test.crashed else test.file, []).append(test)
    return sorted(groups.values(), key=len, reverse=True)[:_MAX_ERRORS]
