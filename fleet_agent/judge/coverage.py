"""Finding the changed lines that no test runs."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fleet_agent.core.outcome import Outcome
from fleet_agent.judge.changed_code import ChangedCode, Line
from fleet_agent.languages.python import syntax


@dataclass(frozen=True)
class Coverage:
    outcomes: Mapping[str, Outcome]
    has_all_tests: bool = True  # that may run the changed code

    @property
    def is_whole(self) -> bool:
        """Whether a line that was not seen to run did not run."""
        ran = [name for name, test in self.outcomes.items() if test.outcome not in ("skipped", "broken")]
        return self.has_all_tests and self.has_followed(ran)

    def has_followed(self, names: Collection[str]) -> bool:
        """Return whether each of these tests was traced to its end."""
        return all(name in self.outcomes and self.outcomes[name].trace_is_whole for name in names)

    def lines_run(self, path: str) -> set[int]:
        tests = self.outcomes.values()
        return {number for test in tests for lines in (test.covered, test.untraced) for number in lines.get(path, ())}


def lines_not_run(code: ChangedCode, coverage: Coverage) -> list[Line] | None:
    """Return the first changed line of each statement in a Python function that was not seen to run.

    Return None if the traces show nothing of the changed files, as when the tests run them in another process.
    """
    missed: dict[Line, None] = {}
    for path, source in code.new.items():
        written = {line.number: line for line in code.written if line.path == path}
        ran = coverage.lines_run(path)
        for node in source.nodes(ast.stmt):
            if _only_declares(node):
                continue
            lines = syntax.lines_of(node)
            if lines.start in written or not hasattr(node, "body"):
                changed = [written[number] for number in lines if number in written]
                if changed and syntax.function_at(source.module, node.lineno) and ran.isdisjoint(lines):
                    missed[changed[0]] = None
    is_traced = any(test.covered for test in coverage.outcomes.values())
    if not is_traced or (missed and not any(map(coverage.lines_run, code.new))):
        return None
    return sorted(missed, key=lambda line: (line.path, line.number))


def _only_declares(node: ast.stmt) -> bool:
    is_bare_annotation = isinstance(node, ast.AnnAssign) and node.value is None
    return is_bare_annotation or isinstance(node, ast.Global | ast.Nonlocal | syntax.Function)
