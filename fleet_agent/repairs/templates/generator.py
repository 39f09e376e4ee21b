"""Run all the templates at one site, and return their edits cheapest first."""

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
    *(conditions.change_conditions, guards.guards),
    *(statements.keywords, statements.deleting, statements.moving, statements.first_values),
    *(strings.strings, strings.tables),
)
_MAX_COST = 11.5  # an edit that costs more, with its site, passes far more often by chance than by being right
_REPEAT_COST, _COPY_COST = 1.0, -0.3  # for making an edit twice: anywhere, or in identical statements


def template_generator(site: Site, hints: FailureHints, site_cost: float) -> RepairGenerator:
    """Return a generator of all the templates' edits at the site. `site_cost` is added to the cost of each."""

    def repairs() -> Iterator[Repair]:
        for repair in repairs_at(TemplateSite(site, hints), _MAX_COST - site_cost):
            yield replace(repair, cost=repair.cost + site_cost)

    return RepairGenerator("templates", repairs, site.group, site=site.span.label)


def repairs_at(site: TemplateSite, max_cost: float) -> list[Repair]:
    """Return the distinct repairs that cost at most `max_cost`, cheapest first."""
    repairs = [repair for template in TEMPLATES for repair in template(site) if repair.cost <= max_cost]
    cheapest: dict[tuple[Edit, ...], Repair] = {}
    for repair in sorted([*repairs, *_repeated_edits(site, repairs)], key=lambda repair: repair.cost):
        edits = tuple(smallest_edit(e.path, site.source.text[e.start : e.end], e.text, e.start) for e in repair.edits)
        if repair.cost <= max_cost and any(edit.text or edit.start < edit.end for edit in edits):
            cheapest.setdefault(edits, repair)
    return list(cheapest.values())


def _repeated_edits(site: TemplateSite, repairs: list[Repair]) -> Iterator[Repair]:
    """Yield each edit of an expression, repeated at its next occurrence and at all its occurrences."""
    source = site.source
    occurrences: defaultdict[str, list[ast.expr]] = defaultdict(list)
    for node in site.all_expressions:
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            occurrences[site.code(node)].append(node)
    for repair in repairs:
        edit = repair.edits[-1]
        nodes = occurrences.get(source.text[edit.start : edit.end], [])
        index = next((n for n, node in enumerate(nodes) if source.start(node) == edit.start), None)
        if index is None or len(nodes) < 2 or len(repair.edits) > 1:
            continue
        copies = [node for node in nodes if _line_and_column(site, node) == _line_and_column(site, nodes[index])]
        # A copy that the failing tests ran too is already covered. One that they did not is likely to share the fault.
        has_untested_copy = sum(site.cost(node.lineno) < math.inf for node in copies) == 1 and not site.hints.unset
        for cost, group in (
            (_COPY_COST if has_untested_copy else _REPEAT_COST, copies),
            (_REPEAT_COST, nodes[index : index + 2]),
            (_REPEAT_COST + 0.3, nodes if index == 0 else []),
        ):
            edits = tuple(replace(edit, start=source.start(node), end=source.end(node)) for node in group)
            if 2 <= len(group) <= 6 and not any_overlap(edits):
                yield Repair(repair.cost + cost, f"{repair.how}, at {len(group)} places", edits)


def _line_and_column(site: TemplateSite, node: ast.expr) -> tuple[str, int]:
    """Return the node's line and its column there, both without the indentation."""
    line = site.source.lines[node.lineno - 1]
    return line.strip(), node.col_offset - (len(line) - len(line.lstrip()))
