"""From the steps that a search has accepted to its verdict, with every reason to doubt it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline, Changes
from fleet_agent.core.conclusion import Conclusion, Finalist
from fleet_agent.core.outcome import COMMAND_ID, SuiteResult
from fleet_agent.repo.change import Change
from fleet_agent.suite.jobs import under


@dataclass(frozen=True)
class Step:
    """A candidate that has become part of the baseline."""

    key: str
    certain: bool
    doubts: Sequence[str] = ()
    finalists: Sequence[Finalist] = ()
    chosen: bool = False  # it cleared its tests, and was not merely the nearest
    updates_tests: bool = False


def conclusion(
    first: Baseline,
    last: Baseline,
    steps: Sequence[Step],
    change: Change,
    nearest: Changes,
    refusals: Sequence[str],
    stale_tests: Callable[[], Changes],
) -> Conclusion:
    """`nearest` is the failing attempt that gained most, if any did. `stale_tests` runs the tests."""
    suite, fixed = last.suite, _fixed(first.suite, last.suite)
    solved = bool(steps) and not suite.failing
    found = Conclusion(
        "solved" if solved else "unsolved" if suite.failing else "nothing_to_fix",
        changes=last.changes if fixed or solved else nearest or last.changes,
        verified=solved or bool(fixed),
        fixed=fixed,
        failing=tuple(suite.failing),
        flaky=tuple(sorted(suite.flaky)),
        finalists=_finalists(steps),
        kept=tuple(step.key for step in steps if step.key),
    )
    if found.status == "nothing_to_fix":
        return found
    if not solved:
        found = replace(
            found, warnings=tuple(f"An attempt passed its tests, and was refused: {why}." for why in refusals[:3])
        )
    doubts = [doubt for step in steps for doubt in step.doubts]
    if any(step.updates_tests for step in steps):
        note = f"The patch changes what the tests expect, to match {change.name}. Check that the new values are right."
        return replace(found, doubts=tuple(doubts), warnings=(*found.warnings, note))
    if any(not step.chosen and not step.certain for step in steps):
        doubts.append("Part of the patch was kept only because it brought the tests nearer to passing.")
    if change.regressed and (doubts or not solved) and (tests := stale_tests()):
        note = (
            f"The tests passed before {change.name}. If that change was meant, they are out of date: "
            "`test_patch` updates them, and --update-tests takes it."
        )
        found = replace(found, test_changes=tests, warnings=(*found.warnings, note))
    if not found.verified:
        return replace(found, warnings=(*found.warnings, *doubts))
    return replace(found, doubts=tuple(dict.fromkeys(doubts)))


def _finalists(steps: Sequence[Step]) -> tuple[Finalist, ...]:
    """Return the last step's. The first of those is the whole patch, so it gets the evidence of every step."""
    if not steps or not steps[-1].finalists:
        return ()
    chosen, *rivals = steps[-1].finalists
    return replace(chosen, evidence=tuple(line for s in steps for f in s.finalists[:1] for line in f.evidence)), *rivals


def _fixed(first: SuiteResult, last: SuiteResult) -> tuple[str, ...]:
    """Of a file that could not be collected and now fails in part, return only the tests that pass."""
    fixed: list[str] = []
    for name in first.failing:
        if name == COMMAND_ID or name in last.failing or name in last.flaky:
            continue
        partly = any(under(other, name) for other in last.failing)
        fixed += [other for other in last.passing if under(other, name)] if partly else [name]
    return tuple(fixed)
