"""From failing tests to sites: spans worth searching, each with a prior and a context."""

import ast
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from fleet_agent.code import syntax
from fleet_agent.code.spans import Span, lines_span, new_function, spans_of
from fleet_agent.code.workspace import Workspace
from fleet_agent.generators.llm.prompts import PromptContext
from fleet_agent.localize import failures
from fleet_agent.localize.suspicion import Suspicion
from fleet_agent.sandbox.protocol import Outcome

_SITES_PER_GROUP = 12
_TESTS_RANKED = 20  # of a group's tests; more add cost and no information
_SOFTNESS = 0.2  # a lead of this much suspicion makes a site e times likelier
_CERTAIN = 2.0


@dataclass(frozen=True)
class Scope:
    """What may change: whole files, or named functions. Empty means any file that is not protected."""

    entries: tuple[tuple[str, str], ...] = ()  # (path, function or "")

    def allows(self, span: Span) -> bool:
        return not self.entries or any(
            path == span.source.path and (not wanted or span.source.tree is None or matches(span.name, wanted))
            for path, wanted in self.entries
        )


@dataclass(frozen=True, eq=False)
class Site:
    span: Span
    context: PromptContext
    prior: float = 1.0
    group: tuple[str, ...] = ()  # the failing tests that it is meant to fix
    lines: Mapping[int, float] = field(default_factory=dict)  # Ochiai, for the lines that they ran
    reward: float = 0.0  # of the code as it is: attempt zero


def matches(name: str, wanted: str) -> bool:
    """`wanted` may name a function, a method with or without its class, or a whole class."""
    return f".{wanted}." in f".{name.partition(' (')[0]}."


def _ranked_lines(span: Span, tests: Sequence[Outcome], suspicion: Suspicion) -> dict[int, float]:
    """Ochiai's scores, doubled for a line that is in a traceback."""
    frames = {line for test in tests for path, line in test.frames if path == span.source.path}
    return {line: score * (1 + (line in frames)) for line, score in suspicion.lines(span, tests).items()}


class Locator:
    def __init__(self, workspace: Workspace, scope: Scope, context: PromptContext, modules: Mapping[str, str]) -> None:
        self._workspace, self._scope, self._context, self._modules = workspace, scope, context, modules
        self._spans_of = cache(spans_of)

    @property
    def is_confined(self) -> bool:
        """Whether the task names one function, so that no fix can bring another site to light."""
        return len(self._scope.entries) == 1 and bool(self._scope.entries[0][1])

    def named_sites(self) -> list[Site]:
        """Without tests to go by: the places that the task names, unwritten ones if there are any."""
        spans = self._named()
        spans = [span for span in spans if span.blank] or [span for span in spans if span.kind == "function"] or spans
        asked = [span for span in spans if span.name and span.name.rpartition(".")[2] in self._context.prompt]
        return [Site(span, self._context, 1 / len(asked or spans)) for span in asked or spans]

    def sites(self, failing: Sequence[Outcome], passing: Sequence[Outcome]) -> list[Site]:
        """Best first. Tests whose likeliest culprit is the same form a group, and groups share the prior."""
        suspicion = Suspicion(self._workspace, passing, self._context.prompt)
        groups: defaultdict[str, list[Outcome]] = defaultdict(list)
        for test in failing:
            if ranked := self._rank([test], suspicion):
                groups[ranked[0][1].label].append(test)
        found: dict[str, Site] = {}
        share = len(passing) / max(1, len(passing) + len(failing))
        for tests in sorted(groups.values(), key=len, reverse=True):
            ranked = self._rank(tests[:_TESTS_RANKED], suspicion)[:_SITES_PER_GROUP]
            weights = [math.exp((score - ranked[0][0]) / _SOFTNESS) for score, _ in ranked]
            context = replace(self._context, evidence=tuple(failures.evidence(self._workspace, t) for t in tests[:8]))
            for weight, (_, span) in zip(weights, ranked, strict=True):
                prior = weight / sum(weights) / len(groups)
                site = Site(
                    span, context, prior, tuple(test.id for test in tests), _ranked_lines(span, tests, suspicion), share
                )
                if rival := found.get(span.label):
                    site = replace(max(rival, site, key=lambda s: s.prior), prior=rival.prior + prior)
                found[span.label] = site
        return sorted(found.values(), key=lambda site: -site.prior)

    def _rank(self, tests: Sequence[Outcome], suspicion: Suspicion) -> list[tuple[float, Span]]:
        paths = {path for test in tests for path in (*test.covered, *(path for path, _ in test.frames))}
        spans = [span for path in sorted(paths) if self._workspace.is_editable(path) for span in self._spans(path)]
        spans = list({span.label: span for span in (*spans, *self._named())}.values())
        scores = {span: suspicion.of(span, tests) for span in spans}
        # Module-level code runs before any test does, so it takes its suspicion from the code that uses it.
        users = [(scores[span], span) for span in spans if scores[span] and (span.kind == "function" or not span.node)]
        reach: defaultdict[str, float] = defaultdict(float)
        for score, span in users:
            for name in (*span.mentions, f"{span.name} (signature)"):
                reach[name] = max(reach[name], score)
        for span in spans:
            if span.kind == "lines" and span.node and not isinstance(span.node, ast.Import | ast.ImportFrom):
                borrowed = max(reach[span.name], reach[span.name.rpartition(".")[2]])
                scores[span] = max(scores[span], borrowed - (0.6 if "(signature)" in span.name else 0.3))
        for test in tests:
            scores |= self._lacking(test)
        ranked = [(score, span) for span, score in scores.items() if self._scope.allows(span)]
        best = {span.label: (score, span) for score, span in sorted(ranked, key=lambda entry: entry[0])}
        ranked = sorted(best.values(), key=lambda entry: (-entry[0], entry[1].label))
        return (
            [entry for entry in ranked if entry[0] > 0] or ranked * bool(self._scope.entries) or self._imported(tests)
        )

    def _spans(self, path: str) -> list[Span]:
        return self._spans_of(self._workspace.source(path))

    def _named(self) -> list[Span]:
        spans: list[Span] = []
        for path, wanted in self._scope.entries:
            existing = [span for span in self._spans(path) if not wanted or matches(span.name, wanted)]
            source = self._workspace.source(path)
            spans += existing or filter(None, [new_function(source, wanted)]) if source.tree else self._spans(path)
        return spans

    def _lacking(self, test: Outcome) -> dict[Span, float]:
        """Places that no trace can reach: a line that does not parse, or a definition that does not exist."""
        workspace = self._workspace
        if test.frames and workspace.is_editable(test.frames[-1][0]):
            source, line = workspace.source(test.frames[-1][0]), test.frames[-1][1]
            if source.is_python and source.tree is None:
                return {lines_span(source, line - 2, line + 1): _CERTAIN, lines_span(source, line - 12, line + 4): 1.7}
        if not (missing := failures.missing_definition(test)):
            return {}
        module, owner, name = missing
        own = [self._modules[module]] if module in self._modules else []
        paths = (
            own
            if module
            else [p for p in self._modules.values() if f"class {owner}".encode() in workspace.source(p).content]
        )
        spans = [
            new_function(workspace.source(p), syntax.qualified(owner, name))
            for p in paths
            if not workspace.is_protected(p)
        ]
        asked_by_test = not test.frames or workspace.is_protected(test.frames[-1][0])
        return dict.fromkeys(filter(None, spans), _CERTAIN if asked_by_test and not name[0].isupper() else 0.8)

    def _imported(self, tests: Sequence[Outcome]) -> list[tuple[float, Span]]:
        """Where nothing of the project was seen to run: what the tests name, in the modules that they import."""
        spans: dict[Span, float] = {}
        for test in tests:
            tree, node = self._workspace.source(test.file).tree, failures.node_of(self._workspace, test)
            used = syntax.mentioned(node) if node else set()
            for module in syntax.imported(tree) if tree else ():
                path = self._modules.get(module, "")
                for span in self._spans(path) if self._workspace.is_editable(path) else ():
                    spans[span] = 0.5 * (span.name.rpartition(".")[2] in used)
        return sorted(((score, span) for span, score in spans.items()), key=lambda entry: -entry[0])
