"""Hints for the templates from the failing tests: expected exceptions, literals, and differing values."""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis import failures
from fleet_agent.languages.python import syntax

_MAX_TESTS, _MAX_LITERALS, _MAX_DIFFERENCES = 4, 12, 12
_UNKNOWN = object()


class FailureHints:
    def __init__(self, baseline: Baseline, tests: Sequence[Outcome]) -> None:
        self.baseline, self.tests = baseline, sorted(tests, key=lambda test: not test.values)[:_MAX_TESTS]

    @cached_property
    def expected_errors(self) -> list[tuple[str, str]]:
        """(exception, message text) for each failing check that expects an exception."""
        found = []
        for node in (node for check in self._checks for node in ast.walk(check)):
            if isinstance(node, ast.Call) and node.args and re.search("(?i)raises", ast.unparse(node.func)):
                wanted = [given.value for given in node.keywords if given.arg == "match"]
                wanted += node.args[1:2] if "Regex" in ast.unparse(node.func) else []
                pattern = next(
                    (w.value for w in wanted if isinstance(w, ast.Constant) and isinstance(w.value, str)), ""
                )
                kind = node.args[0].elts[0] if isinstance(node.args[0], ast.Tuple) else node.args[0]
                found.append((ast.unparse(kind).rpartition(".")[2], re.sub(r"\\(\W)|\.[*+]|[\^$]", r"\1", pattern)))
        return list(dict.fromkeys(found))

    @cached_property
    def errors(self) -> list[tuple[str, str, int]]:
        """(exception, file, line) for each frame of the exceptions that ended the tests, and of their causes."""
        raised = [(test.error, *frame) for test in self.tests if test.crashed for frame in test.frames]
        return [*raised, *((test.cause, *frame) for test in self.tests for frame in test.cause_frames)]

    @cached_property
    def unset(self) -> list[str]:
        """The variables that were read before they had a value."""
        kinds = ("NameError", "UnboundLocalError", "SyntaxError: no binding for nonlocal")
        errors = (test.message for test in self.tests if test.message.startswith(kinds))
        return list(dict.fromkeys(found[1] for message in errors if (found := re.search(r"'(\w+)'", message))))

    @cached_property
    def literals(self) -> list[Any]:
        """The numbers and short strings in the failing checks."""
        values = [node.value for check in self._checks for node in ast.walk(check) if isinstance(node, ast.Constant)]
        plain = [v for v in values if type(v) in (int, float) or (type(v) is str and len(v) <= 24 and "\n" not in v)]
        return list(dict.fromkeys(plain))[:_MAX_LITERALS]

    @cached_property
    def sides(self) -> list[Any]:
        """The values on both sides of the failed comparisons, where they are literals."""
        return [value for pair in self._compared for value in pair if value is not _UNKNOWN]

    @cached_property
    def differences(self) -> list[tuple[Any, Any]]:
        """The innermost values that should have been equal, in both orders, since either may be the expected one."""
        # For objects that are not literals, compare the strings inside their reprs.
        strings = [[_strings(text) for text in test.compared] for test in self.tests if test.compared]
        pairs = [shown if _UNKNOWN in pair else pair for pair, shown in zip(self._compared, strings, strict=True)]
        leaves = [leaf for left, right in pairs for leaf in _differing(left, right)][:_MAX_DIFFERENCES]
        return [*leaves, *((right, left) for left, right in leaves)]

    @cached_property
    def rewrites(self) -> list[tuple[str, str, str, str]]:
        """(before, old, new, after) for each difference between two strings that should have been equal."""
        found = []
        for old, new in self.differences:
            if isinstance(old, str) and isinstance(new, str):
                for tag, start, end, first, last in SequenceMatcher(None, old[:2000], new[:2000], False).get_opcodes():
                    if tag != "equal":
                        before, after = old[max(0, start - 3) : start], old[end : end + 3]
                        found.append((before, old[start:end], new[first:last], after))
        return list(dict.fromkeys(found))[: 2 * _MAX_DIFFERENCES]

    @cached_property
    def _compared(self) -> list[tuple[Any, Any]]:
        return [(_value(test.compared[0]), _value(test.compared[1])) for test in self.tests if test.compared]

    @cached_property
    def _checks(self) -> list[ast.AST]:
        """The statement at which each test failed, with any `with` around it, and the test's decorators."""
        checks: list[ast.AST] = []
        for test in self.tests:
            function = failures.find_test_node(self.baseline, test)
            if isinstance(function, syntax.Function):
                lines = [line for path, line in test.frames if path == test.file] or [function.body[-1].lineno]
                for node in ast.walk(function):
                    if isinstance(node, ast.stmt) and any(line in syntax.lines_of(node) for line in lines):
                        if isinstance(node, ast.With):
                            checks += node.items
                        elif not hasattr(node, "body"):
                            checks.append(node)
                checks += [node for node in function.decorator_list if "parametrize" not in ast.unparse(node)]
        return checks


def _value(text: str) -> Any:
    """Return the value of a repr. That of a subclass of `str` or `dict` is the part inside its brackets."""
    for attempt in (text, re.sub(r"^\w+\((.*)\)$", r"\1", text)):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError):
            return ast.literal_eval(attempt)
    return _UNKNOWN


def _strings(text: str) -> list[Any]:
    return [_value(found[0]) for found in re.finditer(r"""(["'])(\\.|(?!\1).)*\1""", text)]


def _differing(left: Any, right: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(left, dict) and isinstance(right, dict):
        yield from (leaf for key in left if key in right for leaf in _differing(left[key], right[key]))
        only_left, only_right = [key for key in left if key not in right], [key for key in right if key not in left]
        yield from zip(only_left, only_right, strict=False)
    elif isinstance(left, list | tuple) and isinstance(right, list | tuple) and len(left) == len(right):
        yield from (leaf for pair in zip(left, right, strict=True) for leaf in _differing(*pair))
    elif left is not _UNKNOWN and right is not _UNKNOWN and left != right:
        yield left, right
