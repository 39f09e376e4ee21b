"""All the templates at one site, handed out cheapest first, in an order that follows what the tests say."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate, Edit, Origin, overlap, smallest_edit
from fleet_agent.core.evaluation import Evaluation
from fleet_agent.core.generator import Trajectory
from fleet_agent.generators.drafts import Draft
from fleet_agent.generators.templates import (
    calls,
    conditions,
    exceptions,
    guards,
    names,
    operators,
    patterns,
    siblings,
    statements,
    texts,
)
from fleet_agent.generators.templates.material import Material
from fleet_agent.generators.templates.place import Place
from fleet_agent.localize.site import Site

TEMPLATES: tuple[Callable[[Place], Iterable[Draft]], ...] = (
    *(operators.operators, operators.constants, operators.offsets),
    *(names.variables, names.attributes, names.expressions),
    *(calls.wrapping, calls.unwrapping, calls.arguments, calls.lookups),
    *(conditions.changing, conditions.choosing, guards.guards, guards.handlers),
    *(statements.keywords, statements.deleting, statements.moving, statements.adding),
    *(exceptions.catching, exceptions.raising, exceptions.declining, siblings.borrowing, siblings.tidying),
    *(texts.strings, texts.tables, patterns.patterns),
)
_DEAREST = 11.5  # an edit that costs more, with its site, passes far more often by chance than by being right
_TWINS, _COPIES = 1.0, -0.3  # the cost of making an edit at two places: any two, or two with the same statement
_NO_EFFECT, _NEARER = 0.8, 1.5  # what feedback adds to a line's cost for each e-fold of idle edits, and takes from it
_WINDOW = 600  # drafts that feedback may reorder at a time


@dataclass
class _Line:
    idle: int = 0  # edits that changed no outcome
    noticed: int = 0
    nearer: bool = False

    @property
    def cost(self) -> float:
        return _NO_EFFECT * math.log1p(self.idle / (4 + 4 * self.noticed)) - _NEARER * self.nearer


class TemplateGenerator:
    def __init__(self, site: Site, material: Material, cost: float) -> None:
        """`cost` is what the site adds to each of its edits."""
        self._site, self._material, self._extra = site, material, cost
        self._drafts: list[Draft] | None = None
        self._lines: defaultdict[int, _Line] = defaultdict(_Line)

    def ask(self, baseline: Baseline, count: int) -> list[Candidate]:
        if self._drafts is None:
            self._drafts = drafts_at(Place(self._site, self._material), _DEAREST - self._extra)
        window = sorted(self._drafts[:_WINDOW], key=lambda draft: draft.cost + self._line_of(draft.edits).cost)
        self._drafts[:_WINDOW] = window[count:]
        site = self._site
        origins = (
            Origin("templates", site.span.label, d.how, site.group, d.cost + self._extra) for d in window[:count]
        )
        return [Candidate(baseline, draft.edits, origin) for draft, origin in zip(window, origins, strict=False)]

    def tell(self, candidate: Candidate, evaluation: Evaluation) -> Trajectory:
        line = self._line_of(candidate.edits)
        line.idle += not evaluation.changed
        line.noticed += evaluation.changed
        line.nearer |= evaluation.gain > 0
        return ()

    def _line_of(self, edits: tuple[Edit, ...]) -> _Line:
        return self._lines[self._site.span.source.line_at(edits[-1].start)]


def drafts_at(place: Place, dearest: float) -> list[Draft]:
    """Return the different drafts that cost no more than this, cheapest first."""
    drafts = [draft for template in TEMPLATES for draft in template(place) if draft.cost <= dearest]
    cheapest: dict[tuple[Edit, ...], Draft] = {}
    for draft in sorted([*drafts, *_twins(place, drafts)], key=lambda draft: draft.cost):
        edits = tuple(smallest_edit(e.path, place.source.text[e.start : e.end], e.text, e.start) for e in draft.edits)
        if draft.cost <= dearest and any(edit.text or edit.start < edit.end for edit in edits):
            cheapest.setdefault(edits, draft)
    return list(cheapest.values())


def _twins(place: Place, drafts: list[Draft]) -> Iterator[Draft]:
    """Yield each edit of an expression together with the same edit of its next twin, and of all its twins."""
    source = place.source
    twins: defaultdict[str, list[ast.expr]] = defaultdict(list)
    for node in place.all_expressions:
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            twins[place.code(node)].append(node)
    for draft in drafts:
        edit = draft.edits[-1]
        nodes = twins.get(source.text[edit.start : edit.end], [])
        index = next((n for n, node in enumerate(nodes) if source.start(node) == edit.start), None)
        if index is None or len(nodes) < 2 or len(draft.edits) > 1:
            continue
        line = source.lines[nodes[index].lineno - 1].strip()
        copies = [
            n
            for n in nodes
            if source.lines[n.lineno - 1].strip() == line and _column(place, n) == _column(place, nodes[index])
        ]
        # A copy that the failing tests ran too has had its say. One that they did not is likely to share the fault.
        unseen = sum(place.cost(node.lineno) < math.inf for node in copies) == 1 and not place.material.unset
        for cost, group in (
            (_COPIES if unseen else _TWINS, copies),
            (_TWINS, nodes[index : index + 2]),
            (_TWINS + 0.3, nodes if index == 0 else []),
        ):
            edits = tuple(replace(edit, start=source.start(node), end=source.end(node)) for node in group)
            if 2 <= len(group) <= 6 and not overlap(edits):
                yield Draft(draft.cost + cost, f"{draft.how}, at {len(group)} places", edits)


def _column(place: Place, node: ast.expr) -> int:
    """Return the node's column, counted from its line's indentation."""
    line = place.source.lines[node.lineno - 1]
    return node.col_offset - (len(line) - len(line.lstrip()))
