"""From failing tests to sites: spans worth searching, each with a prior and what a prompt may say of it."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Edit
from fleet_agent.core.file_kinds import is_auxiliary, is_generated
from fleet_agent.core.outcome import Outcome
from fleet_agent.diagnosis import failures
from fleet_agent.diagnosis.mentions import Mentions
from fleet_agent.diagnosis.new_function import parameters_for
from fleet_agent.diagnosis.site import PromptContext, Scope, Site, matches
from fleet_agent.diagnosis.suspicion import Suspicion
from fleet_agent.languages.python import syntax
from fleet_agent.languages.python.spans import Span, lines_span, new_function, spans_of
from fleet_agent.languages.registry import language_of
from fleet_agent.languages.usages import files_with
from fleet_agent.repo.change import Change
from fleet_agent.repo.workspace import Workspace

_DEFINITIONS_PER_GROUP = 12  # the parts of a long function count as one
_TESTS_RANKED = 20  # of a group's tests; more add cost and no information
_SOFTNESS = 0.2  # a lead of this much suspicion makes a site e times likelier
_CERTAIN = 2.0
_ASIDE = 0.5  # the share of its suspicion that an example or a migration keeps
_RECENT_LINE = 2.5  # how much the recency of a line multiplies its score within a site
_CHECK = re.compile(r"(assert|expect|raises|should)")
Ranking = list[tuple[float, Span]]


class Locator:
    def __init__(
        self,
        workspace: Workspace,
        scope: Scope,
        context: PromptContext,
        modules: Mapping[str, str],
        has_coverage: bool = True,
    ) -> None:
        self._workspace, self._scope, self._context, self._modules = workspace, scope, context, modules
        self._has_coverage = has_coverage
        self._is_called: dict[str, bool] = {}
        self._latest: tuple[Baseline, list[Site]] | None = None

    @property
    def prompt_context(self) -> PromptContext:
        return self._context

    def permits(self, baseline: Baseline, edit: Edit) -> bool:
        """Return whether the task lets this edit be made. A named function may be given an import."""
        if not self._workspace.is_editable(edit.path):
            return False
        source = baseline.source(edit.path)
        for lines in language_of(edit.path).inline_tests(source):
            if edit.start < source.offset(lines.stop) and edit.end > source.offset(lines.start):
                return False
        wanted = [name for path, name in self._scope.entries if path == edit.path]
        if not self._scope.entries or "" in wanted:
            return True
        if wanted and edit.start == edit.end and edit.text.startswith(("import ", "from ")):
            return True
        spans = filter(self._scope.allows, spans_of(source))
        return any(span.start <= edit.start and edit.end <= span.end + 1 for span in spans)

    def named_sites(self, baseline: Baseline) -> list[Site]:
        """Without tests to go by: return the places that the task names, unwritten ones if there are any."""
        spans = self._named(baseline)
        spans = [span for span in spans if span.blank] or [span for span in spans if span.kind == "function"] or spans
        asked = [span for span in spans if span.name and span.name.rpartition(".")[2] in self._context.prompt]
        return [Site(span, self._context, 1 / len(asked or spans)) for span in asked or spans]

    def sites(self, baseline: Baseline, change: Change) -> list[Site]:
        """Return the sites, best first. Tests whose likeliest culprit is the same form a group, with one share."""
        if self._latest is None or self._latest[0] is not baseline:
            self._latest = baseline, self._sites(baseline, change)
        return self._latest[1]

    def _sites(self, baseline: Baseline, change: Change) -> list[Site]:
        suspicion, suite = Suspicion(self._workspace, baseline, change, self._context.prompt), baseline.suite
        if self._has_coverage:
            rank = partial(self._rank, baseline, suspicion=suspicion)
        else:
            rank = partial(self._rank_by_mentions, baseline, Mentions(baseline, self._workspace.is_editable), suspicion)
        groups: defaultdict[str, list[Outcome]] = defaultdict(list)
        culprits_by_failure: dict[object, str] = {}
        for number, test in enumerate(suite.failing.values()):
            if self._workspace.is_protected(test.file) and failures.is_mistake_in_test(baseline, test):
                continue
            # Past the first few, tests that fail alike are taken to share their culprit.
            alike = (test.error, test.frames[-1:] if test.crashed or test.is_finding else test.file)
            if number < _TESTS_RANKED or alike not in culprits_by_failure:
                ranked = rank([test])
                culprits_by_failure[alike] = ranked[0][1].label if ranked else ""
            if culprits_by_failure[alike]:
                groups[culprits_by_failure[alike]].append(test)
        found: dict[str, Site] = {}
        share = len(suite.passing) / max(1, len(suite.passing) + len(suite.failing))
        culprits = list(filter(change.is_culprit, change.hunks(baseline)))
        for tests in sorted(groups.values(), key=len, reverse=True):
            ranked = _leading(rank(tests[:_TESTS_RANKED]))
            weights = [math.exp((score - ranked[0][0]) / _SOFTNESS) for score, _ in ranked]
            evidence = tuple(failures.evidence(baseline, test) for test in tests[:8])
            for weight, (_, span) in zip(weights, ranked, strict=True):
                own = [h for h in culprits if h.path == span.source.path and h.old and h.lines.start in span.lines]
                context = replace(self._context, evidence=evidence, recent_change="\n".join(h.as_diff() for h in own))
                prior, group = weight / sum(weights) / len(groups), tuple(test.id for test in tests)
                site = Site(span, context, prior, group, _ranked_lines(span, tests, suspicion), share)
                if earlier := found.get(span.label):
                    site = replace(max(earlier, site, key=lambda s: s.prior), prior=earlier.prior + prior)
                found[span.label] = site
        return sorted(found.values(), key=lambda site: -site.prior)

    def _rank(self, baseline: Baseline, tests: Sequence[Outcome], suspicion: Suspicion) -> Ranking:
        ran = {*(path for test in tests for path in test.covered), *suspicion.recent_files()}
        paths = {path for path in ran if not is_generated(baseline, path)}
        paths.update(path for test in tests for path, _ in test.frames)
        editable = filter(self._workspace.is_editable, sorted(paths))
        spans = [
            span
            for path in editable
            if path.endswith(".py") or path in suspicion.recent_files()
            for span in spans_of(baseline.source(path))
        ]
        spans = list({span.label: span for span in (*spans, *self._named(baseline))}.values())
        scores = {span: suspicion.of(span, tests) for span in spans}
        # Module-level code runs before any test does, so it takes its suspicion from the code that uses it.
        users: defaultdict[str, list[tuple[float, Span]]] = defaultdict(list)
        for span in (span for span in spans if scores[span] and (span.kind == "function" or not span.node)):
            for name in (*span.mentions, f"{span.name} (signature)"):
                users[name].append((scores[span], span))
        homes = Counter(span.name.rpartition(".")[2] for span in spans)
        for span in spans:
            if span.kind == "lines" and span.node and not isinstance(span.node, ast.Import | ast.ImportFrom):
                name = span.name.rpartition(".")[2]
                candidates = [*users[span.name], *users[name]]
                borrowed = max((score for score, user in candidates if _may_use(user, span, homes[name])), default=0.0)
                recency = max(suspicion.recency(span.source.path, line) for line in span.lines or [0])
                if borrowed:
                    scores[span] = max(scores[span], borrowed + recency - (0.6 if "(signature)" in span.name else 0.3))
            elif isinstance(span.node, ast.Import | ast.ImportFrom) and not suspicion.implicates(span, tests):
                scores[span] = 0.0
            if is_auxiliary(span.source.path) and scores[span] and not suspicion.implicates(span, tests):
                scores[span] *= _ASIDE
        for test in tests:
            scores |= self._lacking(baseline, test)
        checks = self._checks(baseline, [span for span, score in scores.items() if score > 0])
        if any(score > 0 and span not in checks for span, score in scores.items()):
            scores = {span: score for span, score in scores.items() if span not in checks}
        allowed = [(score, span) for span, score in scores.items() if self._scope.allows(span)]
        best = {span.label: (score, span) for score, span in sorted(allowed, key=lambda entry: entry[0])}
        ranked = sorted(best.values(), key=lambda entry: (-entry[0], entry[1].source.path, entry[1].start))
        if suspected := [entry for entry in ranked if entry[0] > 0]:
            return suspected
        return ranked if self._scope.entries else self._imported(baseline, tests)

    def _rank_by_mentions(
        self, baseline: Baseline, mentions: Mentions, suspicion: Suspicion, tests: Sequence[Outcome]
    ) -> Ranking:
        scores = mentions.scores(tests)
        if not scores or not all(test.is_finding for test in tests):
            editable = filter(self._workspace.is_editable, suspicion.recent_files())
            changed = [path for path in editable if not is_generated(baseline, path)]
            others = [*self._named(baseline), *(span for path in changed for span in spans_of(baseline.source(path)))]
            scores = dict.fromkeys(others, 0.0) | scores
        for span in scores:
            scores[span] += max((suspicion.recency(span.source.path, line) for line in span.lines), default=0.0)
        best = {span.label: (score, span) for span, score in scores.items() if self._scope.allows(span)}
        return sorted(best.values(), key=lambda entry: (-entry[0], entry[1].source.path, entry[1].start))

    def _checks(self, baseline: Baseline, spans: Sequence[Span]) -> set[Span]:
        """Return the tests' helpers that live among the source: they are named so, and nothing else calls them."""
        asked = {name for _, name in self._scope.entries}
        spans = [span for span in spans if _CHECK.match(span.name) and span.name not in asked]
        names = {span: span.name.partition(" ")[0] for span in spans}
        code = filter(self._workspace.is_editable, set(self._modules.values()))
        for name, paths in files_with(baseline, set(names.values()) - self._is_called.keys(), code).items():
            uses = sum(len(re.findall(rf"\b{re.escape(name)}\(", baseline.source(path).text)) for path in paths)
            self._is_called[name] = uses != 1  # its own definition
        return {span for span, name in names.items() if not self._is_called[name]}

    def _named(self, baseline: Baseline) -> list[Span]:
        spans: list[Span] = []
        for path, wanted in self._scope.entries:
            source = baseline.source(path)
            existing = [span for span in spans_of(source) if not wanted or matches(span.name, wanted)]
            spans += existing or filter(None, [new_function(source, wanted)]) if source.tree else spans_of(source)
        return spans

    def _lacking(self, baseline: Baseline, test: Outcome) -> dict[Span, float]:
        """Return places that no trace can reach: a line that does not parse, or a definition that does not exist."""
        workspace = self._workspace
        if test.frames and workspace.is_editable(test.frames[-1][0]):
            source, line = baseline.source(test.frames[-1][0]), test.frames[-1][1]
            if source.is_python and (source.tree is None or (source.is_newer and test.error == "SyntaxError")):
                return {lines_span(source, line - 2, line + 1): _CERTAIN, lines_span(source, line - 12, line + 4): 1.7}
        if not (missing := failures.missing_definition(test)):
            return {}
        module, owner, name = missing
        if module:
            paths = [self._modules[module]] if module in self._modules else []
        else:
            paths = files_with(baseline, [f"class {owner}"], self._modules.values())[f"class {owner}"]
        spans = [
            new_function(
                source, syntax.qualified(owner, name), parameters_for(baseline, test, name, source, bool(owner))
            )
            for source in map(baseline.source, paths)
            if not workspace.is_protected(source.path)
        ]
        asked_by_test = not test.frames or workspace.is_protected(test.frames[-1][0])
        return dict.fromkeys(filter(None, spans), _CERTAIN if asked_by_test and not name[0].isupper() else 0.8)

    def _imported(self, baseline: Baseline, tests: Sequence[Outcome]) -> Ranking:
        """Where nothing of the project was seen to run: return the modules that the tests import or name."""
        spans: dict[Span, float] = {}
        for test in tests:
            tree, node = baseline.source(test.file).tree, failures.find_test_node(baseline, test)
            used = syntax.mentioned(node) if node else set()
            strings = [n.value for n in (ast.walk(node) if node else ()) if isinstance(n, ast.Constant)]
            for name in [*(syntax.imported(tree) if tree else ()), *(s for s in strings if isinstance(s, str))]:
                path = self._modules.get(name, name if name.endswith(".py") else "")
                for span in spans_of(baseline.source(path)) if self._workspace.is_editable(path) else ():
                    spans[span] = 0.5 * (span.name.rpartition(".")[2] in used)
        return sorted(((score, span) for span, score in spans.items()), key=lambda entry: -entry[0])


def _may_use(user: Span, span: Span, homes: int) -> bool:
    """Return whether a function that has the span's name can mean this span. `homes` spans have that name."""
    owner, name = span.parts
    if owner in user.mentions or (user.source is span.source and owner in ("", user.parts[0])):
        return True
    # Names such as `logger` and `path` are everywhere, and a class's field is rarely the cause from afar.
    return homes == 1 and (not owner or name.isupper() or user.source is span.source)


def _leading(ranked: Ranking) -> Ranking:
    def definition(span: Span) -> str:
        return span.label.partition(" (lines ")[0]

    kept = list(dict.fromkeys(definition(span) for _, span in ranked))[:_DEFINITIONS_PER_GROUP]
    return [(score, span) for score, span in ranked if definition(span) in kept]


def _ranked_lines(span: Span, tests: Sequence[Outcome], suspicion: Suspicion) -> dict[int, float]:
    """Return Ochiai's scores, raised for a line that is in a traceback or has just been changed."""
    path = span.source.path
    frames = {line for test in tests for file, line in (*test.frames, *test.cause_frames) if file == path}
    return {
        line: score * (1 + (line in frames)) * (1 + _RECENT_LINE * suspicion.recency(path, line))
        for line, score in suspicion.lines(span, tests).items()
    }
