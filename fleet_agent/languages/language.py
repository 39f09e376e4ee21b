"""The interface to a programming language. The base class serves any text file, of which it knows nothing."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from fleet_agent.core.source import Source


@dataclass(frozen=True)
class Definition:
    """A named stretch of a file. Lines count from 1, and take in its decorators or attributes."""

    name: str  # with its class's, as in `Cart.total`. An import is named by its own text
    kind: Literal["function", "class", "variable", "import"]
    lines: range
    header: range  # the lines that an outline shows: a signature, or the first line
    notes: range = range(0)  # its docstring, where that stands inside it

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
    tags: tuple[str, ...] = ("text",)  # by which Markdown names it, the usual one first
    suffixes: tuple[str, ...] = ()
    # A pattern for the names that a file may define. It spares parsing, so it may find too many.
    declaration = (
        rb"(?:^[ \t]*|\b(?:function\*?|func(?: \(.{0,200}?\))?|fn|class|struct|enum|trait|type|interface|namespace|mod"
        rb"|const|let|var|static|async|public|private|protected|readonly|get|set) +|exports\.|prototype\.)(?=(\w+))"
    )

    def outline(self, source: Source) -> list[Definition]:
        """Return the definitions outside functions, in order. A class comes before its members."""
        return []

    def syntax_error(self, source: Source) -> str:
        """Return why the text does not parse, with the line, or nothing if it does."""
        return ""

    def is_test_or_settings(self, path: str) -> bool:
        """Return whether projects in this language keep tests, or settings that affect them, at such a path."""
        return False

    def inline_tests(self, source: Source) -> list[range]:
        """Return the lines of the tests that stand inside a source file. A patch may not change them."""
        return []

    def imported(self, source: Source, paths: Collection[str]) -> list[str]:
        """Return those of the project's files that the source imports, or can use with no import."""
        return []

    def silencers(self, source: Source) -> Counter[str]:
        """Count each way in which the text keeps a linter or a type checker from looking, such as `# noqa`."""
        return Counter()

    def guards(self, source: Source) -> int:
        """Count the branches that refuse to go on, as by throwing."""
        return 0

    def catch_alls(self, source: Source) -> int:
        """Count the places that catch every error and pass none on."""
        return 0

    def test_tricks(self, source: Source) -> list[str]:
        """Return each piece of the text that asks whether a test is running, or changes how tests are checked."""
        return []
