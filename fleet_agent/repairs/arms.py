"""The (generator, site) pairs for a baseline, each with its share of the effort."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.generator import Arm, Author, Generator
from fleet_agent.core.outcome import COMMAND_ID, Outcome
from fleet_agent.diagnosis.failures import summary
from fleet_agent.diagnosis.locate import Locator
from fleet_agent.diagnosis.site import Site
from fleet_agent.repairs.combinations import Combining
from fleet_agent.repairs.drafts import Draft, DraftGenerator
from fleet_agent.repairs.error_fixes.awaits import missing_awaits
from fleet_agent.repairs.error_fixes.errors import Mender
from fleet_agent.repairs.history.candidates import finishing, undoing
from fleet_agent.repairs.linter_fixes import OwnFixes, linter_fixes
from fleet_agent.repairs.small_model.generator import ModelGenerator, Spares
from fleet_agent.repairs.templates.clues import Clues
from fleet_agent.repairs.templates.generator import TemplateGenerator
from fleet_agent.repo.change import Change

# Priors, beside the templates' 1. The first three are so large that those arms go first, in this order.
_LINTER, _FINISHING, _NAMES, _UNDOING, _UNWRITTEN = 1e16, 1e12, 1e8, 2.0, 10.0
_MODEL_EFFORT, _PROMPT_EFFORT = 2.5, 6.0
_SITE, _LIKELIEST_TEMPLATE = 0.7, 2.0  # the share of a site's improbability that its edits bear; a cost
_FROM_FILES = 3.0  # for a site that runs only at import, where each edit takes far longer to screen
_BATCH, _MOST_ERRORS = 64, 8


def plain_arms(
    wanted: Collection[str],
    baseline: Baseline,
    sites: Sequence[Site],
    change: Change,
    locator: Locator,
    modules: Mapping[str, str],
    own_fixes: OwnFixes,
) -> list[Arm]:
    """Return the arms that need no model."""
    failing, permits = baseline.suite.failing, locator.permits
    arms = []

    def add(name: str, prior: float, drafts: Callable[[], Iterable[Draft]], tests: Iterable[str]) -> None:
        generator = DraftGenerator(name, drafts, tuple(tests), permits)
        arms.append(Arm(name, generator, prior, _BATCH, screened=True, sequential=prior > _UNDOING))

    if "names" in wanted and COMMAND_ID in (*failing, *baseline.suite.passing):
        fixes = DraftGenerator("names", partial(linter_fixes, baseline, own_fixes, permits), tuple(failing), permits)
        arms.append(Arm("names", fixes, _LINTER, sequential=True))
    if all(test.is_finding for test in failing.values()):  # a guess that satisfies a linter says nothing of behaviour
        return arms
    errors = _by_error(failing.values())
    if "history" in wanted and change.old:
        for tests in errors:
            add(
                "history",
                _FINISHING,
                partial(finishing, baseline, change, modules, permits),
                (t.id for t in tests),
            )
        for group in dict.fromkeys(site.group for site in sites):
            add("history", _UNDOING, partial(undoing, baseline, change), group)
    for tests in errors if "names" in wanted else ():
        if tests[0].frames and tests[0].crashed:
            add("names", _NAMES, Mender(baseline, tests[0], modules, permits).drafts, (test.id for test in tests))
        add("names", _NAMES, partial(missing_awaits, baseline, tests), (test.id for test in tests))
    return arms + template_arms(baseline, sites, change) if "templates" in wanted else arms


def template_arms(baseline: Baseline, sites: Sequence[Site], change: Change) -> list[Arm]:
    failing = baseline.suite.failing
    usable = [site for site in sites if site.span.source.tree and not site.span.blank]
    if any(test.covered for test in failing.values()):  # a function that they never ran is no use to edit
        usable = [site for site in usable if site.lines or site.span.kind != "function" or change.culprits]
    materials = {site.group: Clues(baseline, [failing[name] for name in site.group]) for site in usable}
    helpful: list[tuple[float, Candidate]] = []
    arms = []
    for site in usable:
        cost = _site_cost(site, [other for other in sites if other.group == site.group])
        generator = Combining(TemplateGenerator(site, materials[site.group], cost), helpful)
        first = cost + _LIKELIEST_TEMPLATE + (0.0 if site.lines else _FROM_FILES)
        arms.append(Arm("templates", generator, 1.0, _BATCH, screened=True, first_cost=first))
    return arms


def model_arms(sites: Sequence[Site], generators: Sequence[Generator], can_screen: bool) -> list[Arm]:
    """A longer span has more ways to be wrong, and unwritten code has no other generator to wait for."""
    weights = [site.prior * math.sqrt(len(site.lines) or 1) for site in sites]
    return [
        Arm(
            "model",
            generator,
            (_UNWRITTEN if site.span.blank else 1.0) * weight / sum(weights),
            sequential=True,
            effort=_MODEL_EFFORT,
            first_effort=_PROMPT_EFFORT,
            follower=_spares(generator) if can_screen and site.group else None,
        )
        for site, generator, weight in zip(sites, generators, weights, strict=True)
    ]


def conversation_arm(author: Author, share: Callable[[], float]) -> Arm:
    return Arm("conversation", author, 1.0, sequential=True, effort=_MODEL_EFFORT, author=author, share=share)


def _spares(generator: Generator) -> Arm | None:
    return (
        Arm("model", Spares(generator), 0.0, _BATCH, screened=True) if isinstance(generator, ModelGenerator) else None
    )


def _site_cost(site: Site, ranked: list[Site]) -> float:
    """Locating is often wrong by a wide margin, so a site costs no more than its rank says."""
    return min(_SITE * math.log(ranked[0].prior / site.prior), 1.0 + math.log(1 + ranked.index(site)))


def _by_error(tests: Iterable[Outcome]) -> list[list[Outcome]]:
    """Group crashes by their message, and other failures by their file."""
    groups: dict[str, list[Outcome]] = {}
    for test in tests:
        groups.setdefault(summary(test).partition("\n")[0] if test.crashed else test.file, []).append(test)
    return sorted(groups.values(), key=len, reverse=True)[:_MOST_ERRORS]
