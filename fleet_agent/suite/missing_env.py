"""Failures that depend on a withheld variable that no look-up shows: a shell read it, or the code read them all.

The tests run again with a placeholder for each variable. No value that the project does not already hold gets in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fleet_agent.core.outcome import SuiteResult
from fleet_agent.diagnosis.failures import summary
from fleet_agent.sandbox.pool import Pool
from fleet_agent.suite.jobs import Jobs

_MAX_TESTS, _MAX_VARIABLES = 40, 8


def depending(suite: SuiteResult, placeholders: Mapping[str, str], jobs: Jobs, pool: Pool) -> dict[str, str]:
    """Return, for each failing test that gets another result with one of the variables, that variable's name."""

    def changed(names: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        job = replace(jobs.some(suite, {}, names), variables=variables)
        outcomes = pool.run(lambda sandbox: sandbox.run(job)).outcomes if names else {}
        # A placeholder may well be malformed, so a crash shows nothing.
        ended = [outcomes[name] for name in names if name in outcomes and not outcomes[name].crashed]
        return [test.id for test in ended if test.passed or summary(test) != summary(suite.failing[test.id])]

    failed = [name for name, test in suite.failing.items() if test.outcome == "failed"][:_MAX_TESTS]
    suspects = changed(failed, placeholders) if placeholders else []
    unsteady = changed(suspects, {})
    suspects = [name for name in suspects if name not in unsteady]
    variables = list(placeholders.items())[:_MAX_VARIABLES]
    return {test: variable for variable, value in reversed(variables) for test in changed(suspects, {variable: value})}
