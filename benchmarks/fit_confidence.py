"""The threshold of doubt, and how often "Solved" is right on repositories that it was not fitted on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from unittest.mock import patch

from logit import Weights
from pools import CasePool, Passed

from fleet_agent.bench.cases import InjectedBug, RealBug
from fleet_agent.config.fitted import WEIGHTS
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.suspicions import suspicions
from fleet_agent.repairs import confidence, ranking
from fleet_agent.repo.change import Change

GRID = [{"alternative": cost} for cost in (2.0, 1.0, 3.0, 4.0)]  # the unfitted default is first, and wins a tie
WRONG_COSTS = 3  # right patches, which is where 9 in 10 being right and 3 in 4 being solved weigh the same


@cache
def _ranked(evidence: Evidence) -> ranking.Ranked:
    return ranking.rank([evidence])[0]


@cache
def _signs(evidence: Evidence, pool: CasePool) -> dict[str, str]:
    return suspicions(evidence, pool.change)


def outcome(pool: CasePool, passing: Sequence[Passed], **weights: Weights) -> str:
    """Return what `fix` would say of the best of these, and whether it is right."""
    if not passing:
        return "none"
    with patch.dict(WEIGHTS, weights):
        ranked = sorted((_ranked(each.evidence) for each in passing), key=lambda entry: entry.cost)
        with patch.object(confidence, "suspicions", lambda evidence, _: _signs(evidence, pool)):
            best = confidence.with_doubts(ranked, pool.change, False, {})[0]
    is_right = next(each.right for each in passing if each.evidence is best.evidence)
    return f"{'doubted' if best.doubts else 'solved'} and {'right' if is_right else 'wrong'}"


def fit_confidence(pools: Sequence[CasePool], selection: dict[str, Weights]) -> Weights:
    """`selection` has, for each repository, the weights for choosing that were fitted without it."""
    searched = [pool for pool in pools if pool.passing]
    table = {
        pool.case.id: [outcome(pool, pool.passing, doubt=each, selection=selection[pool.case.repo]) for each in GRID]
        for pool in searched
    }

    def best(among: Iterable[CasePool]) -> int:
        rows = [table[pool.case.id] for pool in among]
        counts = [Counter(row[n] for row in rows) for n in range(len(GRID))]
        return max(
            range(len(GRID)), key=lambda n: counts[n]["solved and right"] - WRONG_COSTS * counts[n]["solved and wrong"]
        )

    for kind in (RealBug, InjectedBug):
        own = [pool for pool in searched if isinstance(pool.case, kind)]
        folds = (table[pool.case.id][best(p for p in searched if p.case.repo != pool.case.repo)] for pool in own)
        print(f"fix, on {kind.__name__}s: {dict(sorted(Counter(folds).items()))}")
    theirs = [bool(suspicions(pool.theirs, Change())) for pool in pools if pool.theirs]
    wrong = [bool(suspicions(p.evidence, Change())) for pool in pools for p in pool.passing if not p.right]
    print(
        f"verify accepts {theirs.count(False)} of {len(theirs)} fixes, and refuses {sum(wrong)} of {len(wrong)} wrong"
    )
    return GRID[best(searched)]


def print_wins(pools: Sequence[CasePool]) -> None:
    """For each kind of edit: the cases that are no longer solved rightly without it, and the wrong edits it passes."""

    def kind(each: Passed) -> str:
        origin = each.evidence.candidate.origin
        return origin.how.partition(":")[0].partition(" ")[0] if origin.generator == "templates" else origin.generator

    for name in sorted({kind(each) for pool in pools for each in pool.passing}):
        own = [(pool, each) for pool in pools for each in pool.passing if kind(each) == name]
        lost = [
            pool.case
            for pool in {id(pool): pool for pool, _ in own}.values()
            if outcome(pool, pool.passing)
            == "solved and right"
            != outcome(pool, [p for p in pool.passing if kind(p) != name])
        ]
        right = sum(each.right for pool, each in own)
        repos = len({case.repo for case in lost})
        print(f"  {name}: wins {len(lost)} in {repos} repositories; {right} of {len(own)} passing are right")
