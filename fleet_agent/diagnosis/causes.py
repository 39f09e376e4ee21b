"""Group failing tests by their cause."""

from collections.abc import Callable, Sequence

from pydantic import BaseModel

from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.diagnosis import failures
from fleet_agent.diagnosis.site import Site
from fleet_agent.repo.change import Change

_MAX_SUSPECTS = 12
_MAX_HUNKS, _MAX_HUNK_LENGTH = 3, 1500
_GROUPED_BY_MESSAGE = ("ImportError", "ModuleNotFoundError", "AttributeError", "NameError", "SyntaxError")


class Cause(BaseModel, frozen=True):
    error: str
    file: str
    line: int
    tests: list[str]
    suspects: list[str]  # likeliest first
    commit: str | None = None  # that introduced it: a short hash and a subject, or uncommitted work
    hunk: str | None = None


def diagnose(
    suite: SuiteResult,
    sites: Sequence[Site],
    change: Change,
    is_source: Callable[[str], bool],
    mask: Callable[[str], str],
) -> list[Cause]:
    """Return one entry for each cause, the one with the most tests first."""

    def crashed_in_source(test: Outcome) -> bool:
        return bool(test.frames) and is_source(test.frames[-1][0])

    groups: dict[object, list[Outcome]] = {}
    crashes: dict[str, object] = {}  # the group of the first crash with each top suspect
    suspects = {name: site.span.label for site in reversed(sites) for name in site.group}
    for test in sorted(suite.failing.values(), key=crashed_in_source, reverse=True):
        error = failures.summary(test).partition("\n")[0]
        suspect = suspects.get(test.id, error)
        key: object
        if test.error in _GROUPED_BY_MESSAGE:
            key = error
        elif crashed_in_source(test):
            key = (test.error, test.frames[-1])
        else:  # a failed assertion with the same suspect as a crash probably has the same cause
            key = crashes.get(suspect, suspect)
        if crashed_in_source(test):
            crashes.setdefault(suspect, key)
        groups.setdefault(key, []).append(test)
    return [_cause(tests, sites, change, mask) for tests in sorted(groups.values(), key=len, reverse=True)]


def _cause(tests: Sequence[Outcome], sites: Sequence[Site], change: Change, mask: Callable[[str], str]) -> Cause:
    first, names = tests[0], [test.id for test in tests]
    file, line = first.frames[-1] if first.frames else (first.file, first.line)
    own = [site for site in sites if not set(names).isdisjoint(site.group)] or sites
    cause = Cause(
        error=failures.summary(first),
        file=file,
        line=line,
        tests=names,
        suspects=[site.span.label for site in own[:_MAX_SUSPECTS]],
    )
    if set(names).isdisjoint(change.regressed):
        return cause
    hunk = "\n".join(mask(hunk.as_diff())[:_MAX_HUNK_LENGTH] for hunk in change.culprits[:_MAX_HUNKS])
    return cause.model_copy(update={"commit": change.commit, "hunk": hunk})
