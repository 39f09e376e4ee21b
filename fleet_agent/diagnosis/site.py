"""Sites, which are suspect spans of code, and the scope that limits where a patch may go."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fleet_agent.core.source import Source
from fleet_agent.languages.python.spans import Span


@dataclass(frozen=True)
class Evidence:
    """One failing test: its code, and how it failed."""

    code: str
    failure: str


@dataclass(frozen=True)
class PromptContext:
    """Everything that a prompt may include, apart from the span itself."""

    prompt: str = ""
    evidence: tuple[Evidence, ...] = ()
    context: tuple[Source, ...] = ()
    recent_change: str = ""  # the user's own hunks in the span, as a diff


@dataclass(frozen=True, eq=False)
class Site:
    """A span that may contain the bug, with its probability and the tests that it would fix."""

    span: Span
    context: PromptContext
    prior: float = 1.0
    group: tuple[str, ...] = ()  # the failing tests that it is meant to fix
    lines: Mapping[int, float] = field(default_factory=dict)  # the suspicion of each line that they ran
    reward: float = 0.0  # of the unchanged code


@dataclass(frozen=True)
class Scope:
    """The files or functions that may change. If empty, any file that is not protected may."""

    entries: tuple[tuple[str, str], ...] = ()  # (path, function or "")
    update_tests: bool = False  # existing tests may change too

    def allows(self, span: Span) -> bool:
        return not self.entries or any(
            path == span.source.path and (not wanted or span.source.tree is None or matches(span.name, wanted))
            for path, wanted in self.entries
        )


def matches(name: str, wanted: str) -> bool:
    """Return whether `wanted` names this span: as a function, a method with or without its class, or a class."""
    return f".{wanted}." in f".{name.partition(' (')[0]}."
