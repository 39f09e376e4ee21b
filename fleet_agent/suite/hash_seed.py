"""Code whose result may depend on Python's hash seed, which is fixed in a sandbox and random in the user's own run."""

import ast
import re

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.outcome import Outcome, SuiteResult
from fleet_agent.core.source import Source, differences
from fleet_agent.repo.workspace import Workspace

_ORDERLESS = re.compile(r"\b(set|frozenset|hash|union|intersection|difference)\(|keys\(\) *[-&|^]")
_NEARBY = 20  # lines


def tests_with_sets(suite: SuiteResult, workspace: Workspace) -> list[str]:
    """Return the passing tests that run a line of the project which makes a set."""
    ran = {path for outcome in suite.passing.values() for path in outcome.covered if workspace.is_editable(path)}
    sets = {path: _lines_with_sets(workspace.baseline.source(path)) for path in ran}

    def makes_a_set(test: Outcome) -> bool:
        return any(sets[path].intersection(test.covered[path]) for path in ran & test.covered.keys())

    return [test.id for test in suite.passing.values() if makes_a_set(test)]


def may_depend_on_hashes(baseline: Baseline, changes: Changes) -> bool:
    """Return whether a line that the patch writes makes a set, or uses one that is made nearby."""
    for path, content in changes.items():
        if not path.endswith(".py"):
            continue
        new = source_of(path, content)
        making = _lines_with_sets(new)
        for _, _, first, last in differences(baseline.source(path).lines, new.lines):
            nearby = making.intersection(range(first + 1 - _NEARBY, last + 1 + _NEARBY))
            sets = {found[1] for line in nearby if (found := re.match(r"\s*([\w.]+) =", new.lines[line - 1]))}
            used = re.findall(r"[\w.]+", "".join(new.lines[first:last]).replace(".pop(", "("))
            if making.intersection(range(first + 1, last + 1)) or sets.intersection(used):
                return True
    return False


def _lines_with_sets(source: Source) -> set[int]:
    nodes = ast.walk(source.tree) if source.tree else ()
    literals = {node.lineno for node in nodes if isinstance(node, ast.Set | ast.SetComp)}
    return literals | {number for number, line in enumerate(source.lines, 1) if _ORDERLESS.search(line)}
