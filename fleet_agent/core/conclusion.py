"""The final outcome of a search, before it is turned into a `Result`."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel

from fleet_agent.core.baseline import Changes


@dataclass(frozen=True)
class Finalist:
    """One of the best candidates. No two finalists behave the same."""

    key: str
    changes: Changes
    evidence: tuple[str, ...]


@dataclass(frozen=True)
class Conclusion:
    status: Literal["solved", "unsolved", "unverified", "nothing_to_fix"]
    changes: Changes = field(default_factory=dict)
    verified: bool = False  # in a fresh sandbox, the changes fix `fixed` and break nothing
    fixed: tuple[str, ...] = ()
    failing: tuple[str, ...] = ()
    flaky: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()  # warnings that make the confidence low
    unchecked: tuple[str, ...] = ()  # skipped checks, which make the confidence medium
    not_run: tuple[str, ...] = ()  # the warnings about tests that the final check left out
    reviewed: bool = False  # a model reviewed the patch and accepted it
    untested_lines: tuple[str, ...] | None = None  # None if that is not known
    finalists: tuple[Finalist, ...] = ()
    kept: tuple[str, ...] = ()  # the keys of the candidates that make up `changes`
    test_changes: Changes = field(default_factory=dict)  # an alternative patch that updates outdated tests
    new_tests: tuple[str, ...] = ()  # ids of the tests that `changes` adds
    tests_run: int = 0  # by the final check
    withheld: bool = False  # the patch is below --min-confidence, so it is not applied or committed

    @property
    def confidence(self) -> Literal["high", "medium", "low"] | None:
        if not self.verified:
            return None
        if self.doubts or self.failing:
            return "low"
        return "medium" if self.unchecked else "high"


class Rejection(BaseModel, frozen=True):
    """A patch that the user has rejected."""

    diff: str
    why: str
