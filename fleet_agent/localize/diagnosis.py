"""Failures grouped by their cause."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from fleet_agent.code.change import Change
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.localize import failures
from fleet_agent.localize.site import Site

_SUSPECTS, _HUNKS, _HUNK_SIZE = 12, 3, 1500
_SAME_ANYWHERE = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "SyntaxError")


class Cause(BaseModel, frozen=True):
    error: str
    file: str
    line: int
    tests: list[str]
    suspects: list[str]  # likeliest first
    commit: str | None = None  # that brought it: a short name and a subject, or uncommitted work
    hunk: str | None = None


def diagnose(
    suite: SuiteResult, sites: Sequence[Site], change: Change, is_source: Callable[[str], bool]
) -> list[Cause]:
    """Return one entry for each cause, the one with the most tests first."""
    groups: dict[object, list[Outcome]] = {}
    for test in suite.failing.values():
        error = failures.summary(test).partition("\n")[0]
        if test.error in _SAME_ANYWHERE:
            key: object = error
        elif test.frames and is_source(test.frames[-1][0]):
            key = (test.error, test.frames[-1])
        else:
            key = (test.error, next((site.span.label for site in sites if test.id in site.group), error))
        groups.setdefault(key, []).append(test)
    return [_cause(tests, sites, change) for tests in sorted(groups.values(), key=len, reverse=True)]


def _cause(tests: Sequence[Outcome], sites: Sequence[Site], change: Change) -> Cause:
    first, names = tests[0], [test.id for test in tests]
    file, line = first.frames[-1] if first.frames else (first.file, first.line)
    own = [site for site in sites if not set(names).isdisjoint(site.group)] or sites
    cause = Cause(
        error=failures.summary(first),
        file=file,
        line=line,
        tests=names,
        suspects=[site.span.label for site in own[:_SUSPECTS]],
    )
    if set(names).isdisjoint(change.regressed):
        return cause
    hunk = "\n".join(hunk.as_diff()[:_HUNK_SIZE] for hunk in change.culprits[:_HUNKS])
    return cause.model_copy(update={"commit": change.commit, "hunk": hunk})
