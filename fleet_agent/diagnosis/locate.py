"""Fault localization: rank the spans of code that may cause the failing tests."""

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
_TEMPERATURE = 0.2  # a site with this much more suspicion is e times likelier
_CERTAIN_SCORE = 2.0
_AUXILIARY_FACTOR = 0.5  # scales the suspicion of examples, docs and migrations
_RECENCY_FACTOR = 2.5  # how much the recency of a line multiplies its score within a site
_ASSERTION_NAME = re.compile(r"(assert|expect|raises|should)")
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
        """Return whether the task allows this edit. A file with a named function may also get a new import."""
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
        """For a task without tests: return the sites that it names, preferring unimplemented ones."""
        spans = self._spans_in_scope(baseline)
        spans = [span for span in spans if span.blank] or [span for span in spans if span.kind == "function"] or spans
        asked = [span for span in spans if span.name and span.name.rpartition(".")[2] in self._context.prompt]
        return [Site(span, self._context, 1 / len(asked or spans)) for span in asked or spans]

    def sites(self, baseline: Baseline, change: Change) -> list[Site]:
        """Return the sites, best first. Tests with the same top suspect form a group, and groups weigh the same."""
        if self._latest is None or self._latest[0] is not baseline:
            self._latest = baseline, self._sites(baseline, change)
        return self._latest[1]

    def _sites(self, baseline: Baseline, change: Change) -> list[Site]:
        suspicion, suite = Suspicion(self._workspace, baseline, change, self._context.prompt), baseline.suite
        if self._has_coverage:
            rank = partial(self._rank_by_coverage, baseline, suspicion=suspicion)
        else:
            rank = partial(self._rank_by_mentions, baseline, Mentions(baseline, self._workspace.is_editable), suspicion)
        groups: defaultdict[str, list[Outcome]] = defaultdict(list)
        culprits_by_failure: dict[object, str] = {}
        for number, test in enumerate(suite.failing.values()):
            if self._workspace.is_protected(test.file) and failures.is_mistake_in_test(baseline, test):
                continue
            # After the first few, tests that fail in the same way are assumed to have the same culprit.
            signature = (test.error, test.frames[-1:] if test.crashed or test.is_finding else test.file)
            if number < _TESTS_RANKED or signature not in culprits_by_failure:
                ranked = rank([test])
                culprits_by_failure[signature] = ranked[0][1].label if ranked else ""
            if culprits_by_failure[signature]:
                groups[culprits_by_failure[signature]].append(test)
        found: dict[str, Site] = {}
        pass_rate = len(suite.passing) / max(1, len(suite.passing) + len(suite.failing))
        culprits = list(filter(change.is_culprit, change.hunks(baseline)))
        for tests in sorted(groups.values(), key=len, reverse=True):
            ranked = _top_definitions(rank(tests[:_TESTS_RANKED]))
            weights = [math.exp((score - ranked[0][0]) / _TEMPERATURE) for score, _ in ranked]
            evidence = tuple(failures.evidence(baseline, test) for test in tests[:8])
            for weight, (_, span) in zip(weights, ranked, strict=True):
                hunks = [h for h in culprits if h.path == span.source.path and h.old and h.lines.start in span.lines]
                context = replace(self._context, evidence=evidence, recent_change="\n".join(h.as_diff() for h in hunks))
                prior, group = weight / sum(weights) / len(groups), tuple(test.id for test in tests)
                site = Site(span, context, prior, group, _line_scores(span, tests, suspicion), pass_rate)
                if earlier := found.get(span.label):
                    site = replace(max(earlier, site, key=lambda s: s.prior), prior=earlier.prior + prior)
                found[span.label] = site
        return sorted(found.values(), key=lambda site: -site.prior)

    def _rank_by_coverage(self, baseline: Baseline, tests: Sequence[Outcome], suspicion: Suspicion) -> Ranking:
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
        spans = list({span.label: span for span in (*spans, *self._spans_in_scope(baseline))}.values())
        scores = {span: suspicion.of(span, tests) for span in spans}
        _share_with_module_level_code(scores, suspicion)
        for span in spans:
            is_import = isinstance(span.node, ast.Import | ast.ImportFrom)
            if (is_import or is_auxiliary(span.source.path)) and not suspicion.implicates(span, tests):
                scores[span] *= 0.0 if is_import else _AUXILIARY_FACTOR
        for test in tests:
            scores |= self._missing_code(baseline, test)
        helpers = self._assertion_helpers(baseline, [span for span, score in scores.items() if score > 0])
        if any(score > 0 and span not in helpers for span, score in scores.items()):
            scores = {span: score for span, score in scores.items() if span not in helpers}
        allowed = [(score, span) for span, score in scores.items() if self._scope.allows(span)]
        best = {span.label: (score, span) for score, span in sorted(allowed, key=lambda entry: entry[0])}
        ranked = sorted(best.values(), key=lambda entry: (-entry[0], entry[1].source.path, entry[1].start))
        if suspected := [entry for entry in ranked if entry[0] > 0]:
            return suspected
        return ranked if self._scope.entries else self._rank_by_imports(baseline, tests)

    def _rank_by_mentions(
        self, baseline: Baseline, mentions: Mentions, suspicion: Suspicion, tests: Sequence[Outcome]
    ) -> Ranking:
        scores = mentions.scores(tests)
        if not scores or not all(test.is_finding for test in tests):
            editable = filter(self._workspace.is_editable, suspicion.recent_files())
            changed = [path for path in editable if not is_generated(baseline, path)]
            changed_spans = [span for path in changed for span in spans_of(baseline.source(path))]
            scores = dict.fromkeys([*self._spans_in_scope(baseline), *changed_spans], 0.0) | scores
        for span in scores:
            scores[span] += max((suspicion.recency(span.source.path, line) for line in span.lines), default=0.0)
        best = {span.label: (score, span) for span, score in scores.items() if self._scope.allows(span)}
        return sorted(best.values(), key=lambda entry: (-entry[0], entry[1].source.path, entry[1].start))

    def _assertion_helpers(self, baseline: Baseline, spans: Sequence[Span]) -> set[Span]:
        """Return the spans that are test helpers: named like an assertion, and not called by product code."""
        asked = {name for _, name in self._scope.entries}
        spans = [span for span in spans if _ASSERTION_NAME.match(span.name) and span.name not in asked]
        names = {span: span.name.partition(" ")[0] for span in spans}
        code = filter(self._workspace.is_editable, set(self._modules.values()))
        for name, paths in files_with(baseline, set(names.values()) - self._is_called.keys(), code).items():
            uses = sum(len(re.findall(rf"\b{re.escape(name)}\(", baseline.source(path).text)) for path in paths)
            self._is_called[name] = uses != 1  # its own definition
        return {span for span, name in names.items() if not self._is_called[name]}

    def _spans_in_scope(self, baseline: Baseline) -> list[Span]:
        spans: list[Span] = []
        for path, wanted in self._scope.entries:
            source = baseline.source(path)
            existing = [span for span in spans_of(source) if not wanted or matches(span.name, wanted)]
            if not source.tree:
                spans += spans_of(source)
            elif existing:
                spans += existing
            elif new := new_function(source, wanted):
                spans.append(new)
        return spans

    def _missing_code(self, baseline: Baseline, test: Outcome) -> dict[Span, float]:
        """Return spans that coverage cannot find: a line that does not parse, or a definition that is missing."""
        workspace = self._workspace
        if test.frames and workspace.is_editable(test.frames[-1][0]):
            source, line = baseline.source(test.frames[-1][0]), test.frames[-1][1]
            if source.is_python and (source.tree is None or (source.is_newer and test.error == "SyntaxError")):
                narrow, wide = lines_span(source, line - 2, line + 1), lines_span(source, line - 12, line + 4)
                return {narrow: _CERTAIN_SCORE, wide: 1.7}
        if not (missing := failures.missing_definition(test)):
            return {}
        module, owner, name = missing
        if module:
            paths = [self._modules[module]] if module in self._modules else []
        else:
            paths = files_with(baseline, [f"class {owner}"], self._modules.values())[f"class {owner}"]
        spans = []
        for source in (baseline.source(path) for path in paths if not workspace.is_protected(path)):
            parameters = parameters_for(baseline, test, name, source, is_method=bool(owner))
            spans.append(new_function(source, syntax.qualified(owner, name), parameters))
        asked_by_test = not test.frames or workspace.is_protected(test.frames[-1][0])
        return dict.fromkeys(filter(None, spans), _CERTAIN_SCORE if asked_by_test and not name[0].isupper() else 0.8)

    def _rank_by_imports(self, baseline: Baseline, tests: Sequence[Outcome]) -> Ranking:
        """Rank the modules that the tests import or name. Used when no project code was seen to run."""
        spans: dict[Span, float] = {}
        for test in tests:
            tree, node = baseline.source(test.file).tree, failures.find_test_node(baseline, test)
            used = syntax.mentioned(node) if node else set()
            strings = [n.value for n in (ast.walk(node) if node else ()) if isinstance(n, ast.Constant)]
            for name in [*(syntax.imported(tree) if tree else ()), *(s for s in strings if isinstance(s, str))]:
                path = self._modules.get(name, name if name.endswith(".py") else "")
                if self._workspace.is_editable(path):
                    for span in spans_of(baseline.source(path)):
                        spans[span] = 0.5 if span.name.rpartition(".")[2] in used else 0.0
        return sorted(((score, span) for span, score in spans.items()), key=lambda entry: -entry[0])


def _share_with_module_level_code(scores: dict[Span, float], suspicion: Suspicion) -> None:
    """Raise the scores of constants and signatures. They run before any test, so they inherit from their users."""
    users: defaultdict[str, list[tuple[float, Span]]] = defaultdict(list)
    for span, score in scores.items():
        if score and (span.kind == "function" or not span.node):
            for name in (*span.mentions, f"{span.name} (signature)"):
                users[name].append((score, span))
    name_counts = Counter(span.name.rpartition(".")[2] for span in scores)
    for span in scores:
        if span.kind != "lines" or not span.node or isinstance(span.node, ast.Import | ast.ImportFrom):
            continue
        name = span.name.rpartition(".")[2]
        candidates = [*users[span.name], *users[name]]
        inherited = max((score for score, user in candidates if _may_use(user, span, name_counts[name])), default=0.0)
        if inherited:
            recency = max(suspicion.recency(span.source.path, line) for line in span.lines or [0])
            discount = 0.6 if "(signature)" in span.name else 0.3
            scores[span] = max(scores[span], inherited + recency - discount)


def _may_use(user: Span, span: Span, same_name_count: int) -> bool:
    """Return whether `user`, which mentions the span's name, can mean this span and not another of that name."""
    owner, name = span.parts
    if owner in user.mentions or (user.source is span.source and owner in ("", user.parts[0])):
        return True
    # Names such as `logger` and `path` are everywhere, and a class's field is rarely the cause in another file.
    return same_name_count == 1 and (not owner or name.isupper() or user.source is span.source)


def _top_definitions(ranked: Ranking) -> Ranking:
    def definition(span: Span) -> str:
        return span.label.partition(" (lines ")[0]

    kept = list(dict.fromkeys(definition(span) for _, span in ranked))[:_DEFINITIONS_PER_GROUP]
    return [(score, span) for score, span in ranked if definition(span) in kept]


def _line_scores(span: Span, tests: Sequence[Outcome], suspicion: Suspicion) -> dict[int, float]:
    """Return each line's Ochiai score, raised if it is in a traceback or was recently changed."""
    path = span.source.path
    frames = {line for test in tests for file, line in (*test.frames, *test.cause_frames) if file == path}
    return {
        line: score * (1 + (line in frames)) * (1 + _RECENCY_FACTOR * suspicion.recency(path, line))
        for line, score in suspicion.lines(span, tests).items()
    }
