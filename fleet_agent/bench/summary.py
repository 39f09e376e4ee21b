"""Summarising trials as curves, totals and confidence intervals."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pydantic import BaseModel

from fleet_agent.bench.picks import Picks
from fleet_agent.bench.trials import Trial

COUNTS = ("tokens_emitted", "tokens_computed", "passes", "repeats", "unusable")  # summed over trials
_Z = 1.96
_SECONDS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600)


class Difference(BaseModel):
    """Problems solved by the first strategy, minus those by this one, with a paired 95% bootstrap interval."""

    problems: int
    interval: tuple[int, int]


class StrategySummary(BaseModel):
    problems: int
    solved_at: dict[str, int]
    solved_at_interval: dict[str, tuple[float, float]]  # Wilson's, 95%, as shares
    solved_by_seconds: dict[str, int]
    behind_first: dict[str, Difference]
    solved_by_tokens: dict[str, int] | None = None  # by reply tokens, with --tokens
    behind_first_by_tokens: dict[str, Difference] | None = None
    attempts: int
    seconds: float
    attempts_per_second: float
    tokens_emitted: int
    tokens_computed: int
    passes: int
    repeats: int
    unusable: int
    peak_memory: int
    time: dict[str, float]
    picks: Picks | None


class Summary(BaseModel):
    strategies: dict[str, StrategySummary]


def summarise(trials: Sequence[Trial], strategies: Sequence[str], budget: int, tokens: int | None = None) -> Summary:
    groups = {name: [trial for trial in trials if trial.strategy == name] for name in strategies}
    first = groups[strategies[0]]
    summaries = {name: _summarise_strategy(group, first, budget) for name, group in groups.items() if group}
    if tokens:
        checks = {str(n): partial(_solved_within, tokens=n) for n in (tokens // part for part in (16, 8, 4, 2, 1))}
        for name, summary in summaries.items():
            summary.solved_by_tokens = {n: sum(map(is_solved, groups[name])) for n, is_solved in checks.items()}
            if groups[name] is not first:
                summary.behind_first_by_tokens = {n: _paired(first, groups[name], f) for n, f in checks.items()}
    return Summary(strategies=summaries)


def shown_attempts(budget: int) -> list[int]:
    """Return the attempt numbers that get a row in the table."""
    return sorted({n for n in (1, 3, 5, *(2**power for power in range(3, 20))) if n < budget} | {budget})


def _summarise_strategy(trials: Sequence[Trial], first: Sequence[Trial], budget: int) -> StrategySummary:
    solved = {str(n): sum(_solved(trial, n) for trial in trials) for n in range(1, budget + 1)}
    totals: dict[str, Any] = {key: sum(getattr(t, key) for t in trials) for key in ("attempts", *COUNTS)}
    seconds = sum(trial.seconds for trial in trials)
    time: Counter[str] = Counter()
    for trial in trials:
        time.update(trial.time)
    times = [*time.most_common(), ("other", max(0, seconds - time.total()))]
    picks = [trial.picks for trial in trials if trial.picks]
    pick_totals = {key: round(sum(getattr(each, key) for each in picks), 2) for key in Picks.model_fields}
    compared = [] if trials is first else shown_attempts(budget)
    return StrategySummary(
        problems=len(trials),
        solved_at=solved,
        solved_at_interval={n: _wilson(count, len(trials)) for n, count in solved.items()},
        solved_by_seconds={str(s): sum(_solved(t, budget) and t.seconds <= s for t in trials) for s in _SECONDS},
        behind_first={str(n): _paired(first, trials, partial(_solved, attempts=n)) for n in compared},
        seconds=round(seconds, 2),
        attempts_per_second=round(totals["attempts"] / max(seconds, 0.01), 3),
        peak_memory=max(trial.peak_memory for trial in trials),
        time={part: round(spent, 2) for part, spent in times},
        picks=Picks(**pick_totals) if picks else None,
        **totals,
    )


def _solved(trial: Trial, attempts: int) -> bool:
    return trial.solved_at is not None and trial.solved_at <= attempts


def _solved_within(trial: Trial, tokens: int) -> bool:
    return trial.solved_at is not None and trial.tokens_emitted <= tokens


def _wilson(count: int, total: int) -> tuple[float, float]:
    centre = (count + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4) / (total + _Z**2)
    return round(max(0.0, centre - half), 3), round(centre + half, 3)


def _paired(first: Sequence[Trial], second: Sequence[Trial], is_solved: Callable[[Trial], bool]) -> Difference:
    theirs = {trial.problem: is_solved(trial) for trial in second}
    gaps = [is_solved(trial) - theirs[trial.problem] for trial in first if trial.problem in theirs]
    generator = random.Random(0)
    sums = sorted(sum(generator.choices(gaps, k=len(gaps))) for _ in range(2000)) if gaps else [0] * 2000
    return Difference(problems=sum(gaps), interval=(sums[50], sums[1949]))
