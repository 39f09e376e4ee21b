"""Code whose result may depend on Python's hash seed, which is fixed in a sandbox and random in the user's own run."""

import re

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.outcome import SuiteResult
from fleet_agent.core.source import differences
from fleet_agent.repo.workspace import Workspace

_ORDERLESS = re.compile(
    r"\b(set|frozenset|hash|union|intersection|difference)\(|(?<![\w'\"])\{[^:{}]+\}|keys\(\) *[-&|^]"
)


def tests_with_sets(suite: SuiteResult, workspace: Workspace) -> list[str]:
    """Return the passing tests that run a line of the project which makes a set."""
    ran = {path for outcome in suite.passing.values() for path in outcome.covered if workspace.is_editable(path)}
    sets = {
        path: {n for n, line in enumerate(workspace.baseline.source(path).lines, 1) if _ORDERLESS.search(line)}
        for path in ran
    }
    return [
        o.id for o in suite.passing.values() if any(sets[p].intersection(o.covered[p]) for p in ran & o.covered.keys())
    ]


def may_hang_on_hashes(baseline: Baseline, changes: Changes) -> bool:
    """Return whether a line that the patch writes makes a set, or uses one that is made nearby."""
    for path, content in changes.items():
        if not path.endswith(".py"):
            continue
        old, new = baseline.source(path).lines, source_of(path, content).lines
        hunks = differences(old, new)
        written = "".join(line for _, _, first, last in hunks for line in new[first:last])
        nearby = [line for _, _, first, last in hunks for line in new[max(0, first - 20) : last + 20]]
        sets = {found[1] for line in nearby if _ORDERLESS.search(line) and (found := re.match(r"\s*([\w.]+) =", line))}
        if _ORDERLESS.search(written) or sets & set(re.findall(r"[\w.]+", written)):
            return True
    return False
