"""All the templates at one site, handed out cheapest first."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from fleet_agent.core.candidate import Edit, any_overlap, smallest_edit
from fleet_agent.diagnosis.site import Site
from fleet_agent.repairs.repair import Repair, RepairGenerator
from fleet_agent.repairs.templates import calls, conditions, guards, names, operators, statements, strings
from fleet_agent.repairs.templates.hints import FailureHints
from fleet_agent.repairs.templates.site import TemplateSite

TEMPLATES: tuple[Callable[[TemplateSite], Iterable[Repair]], ...] = (
    *(operators.operators, operators.constants, operators.offsets),
    *(names.variables, names.attributes, names.expressions),
    *(calls.wrapping, calls.unwrapping, calls.arguments, calls.lookups),
    *(conditions.changing, guards.guards),
    *(statements.keywords, statements.deleting, statements.moving, statements.first_values),
    *(strings.strings, strings.tables),
)
_MAX_COST = 11.5  # an edit that costs more, with its site, passes far more often by chance than by being right
_TWINS, _COPIES = 1.0, -0.3  # the cost of making an edit at two places: any two, or two with the same statement


def template_generator(site: Site, clues: FailureHints, site_cost: float) -> RepairGenerator:
    """Return a generator of all the templates' edits at the site. `site_cost` is added to the cost of each."""

    def drafts() -> Iterator[Repair]:
        for draft in repairs_at(TemplateSite(site, clues), _MAX_COST - site_cost):
            yield replace(draft, cost=draft.cost + site_cost)

    return RepairGenerator("templates", drafts, site.group, site=site.span.label)


def repairs_at(place: TemplateSite, max_cost: float) -> list[Repair]:
    """Return the different drafts that cost no more than this, cheapest first."""
    drafts = [draft for template in TEMPLATES for draft in template(place) if draft.cost <= max_cost]
    cheapest: dict[tuple[Edit, ...], Repair] = {}
    for draft in sorted([*drafts, *_twins(place, drafts)], key=lambda draft: draft.cost):
        edits = tuple(smallest_edit(e.path, place.source.text[e.start : e.end], e.text, e.start) for e in draft.edits)
        if draft.cost <= max_cost and any(edit.text or edit.start < edit.end for edit in edits):
            cheapest.setdefault(edits, draft)
    return list(cheapest.values())


def _twins(place: TemplateSite, drafts: list[Repair]) -> Iterator[Repair]:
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
        copies = [node for node in nodes if _spot(place, node) == _spot(place, nodes[index])]
        # A copy that the failing tests ran too is already covered. One that they did not is likely to share the fault.
        unseen = sum(place.cost(node.lineno) < math.inf for node in copies) == 1 and not place.clues.unset
        for cost, group in (
            (_COPIES if unseen else _TWINS, copies),
            (_TWINS, nodes[index : index + 2]),
            (_TWINS + 0.3, nodes if index == 0 else []),
        ):
            edits = tuple(replace(edit, start=source.start(node), end=source.end(node)) for node in group)
            if 2 <= len(group) <= 6 and not any_overlap(edits):
                yield Repair(draft.cost + cost, f"{draft.how}, at {len(group)} places", edits)


def _spot(place: TemplateSite, node: ast.expr) -> tuple[str, int]:
    """Return the node's line and its column there, both without the indentation."""
    line = place.source.lines[node.lineno - 1]
    return line.strip(), node.col_offset - (len(line) - len(line.lstrip()))
