"""The weights by which a passing patch is chosen, against taking the first or a random one."""

from collections.abc import Sequence

import numpy as np
from logit import Contest, Weights, held_out
from pools import CasePool

from fleet_agent.repairs import ranking

# By judgement.
START = {
    "prior": 1.0,
    "changed_near_passing": 6.0,
    "changed_near_failing": 1.0,
    "new_crashes": 3.0,
    "old_crashes": 1.5,
    "side_effects": 1.5,
    "collapse": 5.0,
    "smells": 2.5,
    "newly_read": -2.0,
    "more_fixed": -3.0,
}
SPREAD = 0.5
FITTED = {name: weight for name, weight in START.items() if name != "prior"}  # which sets the scale


def contest_of(pool: CasePool) -> Contest:
    """Return the passing patches, in the order of their costs."""
    features = {entry.evidence: entry.features for entry in ranking.rank([each.evidence for each in pool.passing])}
    rows = [[float(features[each.evidence].get(name, 0)) for name in FITTED] for each in pool.passing]
    costs = [each.evidence.candidate.origin.cost for each in pool.passing]
    return Contest(pool.case.repo, np.array(costs), np.array(rows), np.array([each.right for each in pool.passing]))


def fit_selection(pools: Sequence[CasePool]) -> dict[str, Weights]:
    """Return the weights fitted without each repository and, under no name, those fitted on all."""
    contests = [contest_of(pool) for pool in pools if any(each.right for each in pool.passing)]
    folds = {repo: held_out(contests, FITTED, SPREAD, repo) for repo in {"", *(pool.case.repo for pool in pools)}}
    chosen = sum(c.right[np.argmin(c.offsets + c.features @ np.array(list(folds[c.repo].values())))] for c in contests)
    first, random = sum(c.right[0] for c in contests), sum(c.right.mean() for c in contests)
    print(f"selection, on {len(contests)}: right for {chosen}; the first for {first}; a random one for {random:.1f}")
    return {repo: START | weights for repo, weights in folds.items()}
