"""The interface to a programming language. The base class itself handles plain text."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from fleet_agent.core.source import Source


@dataclass(frozen=True)
class Definition:
    """A function, class, variable or import in a file. Lines are 1-based, and include its decorators."""

    name: str  # qualified, as in `Cart.total`. An import's name is its own text
    kind: Literal["function", "class", "variable", "import"]
    lines: range
    header: range  # the lines that an outline shows: a signature, or the first line
    notes: range = range(0)  # the lines of its docstring

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def body(self) -> range:
        return range(self.header.stop, self.lines.stop)

    @property
    def owner(self) -> str:
        return self.name.rpartition(".")[0]


class Language:
    tags: tuple[str, ...] = ("text",)  # its names in Markdown code fences, the usual one first
    suffixes: tuple[str, ...] = ()
    # Matches the names that a file may define. It avoids parsing, so it can have false positives.
    declaration = (
        rb"(?:^[ \t]*|\b(?:function\*?|func(?: \(.{0,200}?\))?|fn|class|struct|enum|trait|type|interface|namespace|mod"
        rb"|const|let|var|static|async|public|private|protected|readonly|get|set) +|exports\.|prototype\.)(?=(\w+))"
    )

    def outline(self, source: Source) -> list[Definition]:
        """Return the definitions outside functions, in order. A class comes before its members."""
        return []

    def syntax_error(self, source: Source) -> str:
        """Return the syntax error with its line, or "" if there is none."""
        return ""

    def is_test_or_settings(self, path: str) -> bool:
        """Return whether this language keeps tests or test configuration at such a path."""
        return False

    def inline_tests(self, source: Source) -> list[range]:
        """Return the lines of tests that are embedded in a source file. A patch may not change them."""
        return []

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        """Return those of `paths` that the source imports, or can use without an import."""
        return []

    def silencers(self, source: Source) -> Counter[str]:
        """Count each way in which the text silences a linter or a type checker, such as `# noqa`."""
        return Counter()

    def guards(self, source: Source) -> int:
        """Count the checks that raise or return an error."""
        return 0

    def catch_alls(self, source: Source) -> int:
        """Count the handlers that catch every error and do not re-raise it."""
        return 0

    def test_tricks(self, source: Source) -> list[str]:
        """Return the code that detects a test run, or changes how assertions work."""
        return []
