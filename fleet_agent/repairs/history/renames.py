"""Detect what the user's change renamed, moved or gave a new signature or result, and update its uses."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.candidate import Edit, any_overlap
from fleet_agent.core.source import Source
from fleet_agent.languages.python import imports, references, syntax
from fleet_agent.languages.python.references import Move, Use, members
from fleet_agent.repairs.history.handlers import update_handlers
from fleet_agent.repairs.history.keys import update_lookups
from fleet_agent.repairs.history.return_values import update_result_uses
from fleet_agent.repairs.history.signatures import update_calls
from fleet_agent.repo.change import Change

_MIN_SIMILARITY = 0.7  # for two definitions to count as the same one, renamed
_SAME_NAME_BONUS, _ONLY_OPTION_BONUS = 0.4, 0.3
_MAX_WORDS = 400


@dataclass(frozen=True)
class _Definition:
    source: Source
    owner: str
    name: str
    node: ast.stmt

    @property
    def words(self) -> list[str]:
        return [word for word in re.findall(r"\w+|\S", self.source.code(self.node)) if word != self.name][:_MAX_WORDS]


def finishing_edits(parts: Iterable[tuple[str, list[Edit]]]) -> list[Edit]:
    """Return the edits of all parts together, except those that overlap an earlier one."""
    together: list[Edit] = []
    for _, edits in parts:
        together += [edit for edit in edits if not any_overlap([*together, edit])]
    return together


def finishing_parts(baseline: Baseline, change: Change, modules: Mapping[str, str]) -> list[tuple[str, list[Edit]]]:
    """Return a description and the edits to its uses, for each definition or module that the user changed."""
    paths = [path for path in change.old if path.endswith(".py")]
    modules = {**{_former_module_name(path, modules): path for path in paths}, **modules}
    parts = []
    for old, new in _moved_files(baseline, change, paths):
        before, after = imports.module_of(old, modules), imports.module_of(new, modules)
        parts.append((f"{before} is now {after}", references.follow_module_move(baseline, before, after, modules)))
        paths = [path for path in paths if path not in (old, new)]
    old_defs = [d for path in paths for d in _definitions(change.before(path))]
    new_defs = [d for path in paths for d in _definitions(baseline.source(path))]
    for old_def, new_def in _pairs(old_defs, new_defs, baseline):
        parts += _updates(old_def, new_def, baseline, change, modules)
    return [(description, list(dict.fromkeys(edits))) for description, edits in parts if edits]


def _updates(
    old: _Definition, new: _Definition, baseline: Baseline, change: Change, modules: Mapping[str, str]
) -> Iterator[tuple[str, list[Edit]]]:
    """Yield a description and the edits for each way in which the definition may have changed."""
    old_module, new_module = imports.module_of(old.source.path, modules), imports.module_of(new.source.path, modules)
    if (old_module, old.name) != (new_module, new.name):
        new_name = new.name if old_module == new_module else f"{new_module}.{new.name}"
        move = Move(old_module, old.name, new_module, new.name, old.owner)
        yield f"{old.name} is now {new_name}", references.follow_move(baseline, move, modules)
    if ast.dump(old.node) == ast.dump(new.node):
        return
    if isinstance(old.node, syntax.Function) and isinstance(new.node, syntax.Function):
        name = old.owner.rpartition(".")[2] if old.name == "__init__" else old.name
        yield f"{name} has a new signature", update_calls(baseline, change, name, old.node, new.node, bool(old.owner))
        uses = references.uses_of(baseline, old_module, old.owner, old.name, modules)
        uses = [use for use in uses if _is_unchanged(use, baseline, change)]
        yield f"{name} returns its result in a new way", list(update_result_uses(old.node, new.node, uses))
        yield f"{name} raises another exception", list(update_handlers(old.node, new.node, new.source, uses, modules))
    yield f"{new.name} has a new key", list(update_lookups(baseline, new.name, old.node, new.node))


def _is_unchanged(use: Use, baseline: Baseline, change: Change) -> bool:
    """Return whether the use is on a line that neither the user nor a patch has written since the change."""
    source, node = use
    old = source_of(source.path, change.old.get(source.path, baseline.originals.get(source.path, b"")))
    return source.lines[node.lineno - 1] in old.lines


def _former_module_name(path: str, modules: Mapping[str, str]) -> str:
    """Return the dotted name of a file that may have been deleted, using the other modules' import roots."""
    roots = {held.removesuffix(".py").removesuffix("/__init__")[: -len(name)] for name, held in modules.items() if name}
    root = max((root for root in roots if path.startswith(root)), key=len, default="")
    return path.removeprefix(root).removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _moved_files(baseline: Baseline, change: Change, paths: list[str]) -> Iterator[tuple[str, str]]:
    added = [path for path in paths if not change.old[path]]
    for deleted in [path for path in paths if path not in baseline.originals and change.old[path]]:
        names = set(members(change.before(deleted)))
        overlap_with = {path: len(names & set(members(baseline.source(path)))) / max(1, len(names)) for path in added}
        if overlap_with and max(overlap_with.values()) >= _MIN_SIMILARITY:
            yield deleted, max(overlap_with, key=lambda path: overlap_with[path])


def _definitions(source: Source) -> list[_Definition]:
    """Return what the file defines. An attribute counts only where `__init__` sets it."""

    def defines(node: ast.stmt) -> bool:
        enclosing = syntax.function_at(source.module, node.lineno)
        return enclosing is None or enclosing[1] is node or enclosing[1].name == "__init__"

    return [_Definition(source, owner, name, node) for (owner, name), node in members(source).items() if defines(node)]


def _pairs(
    old_defs: list[_Definition], new_defs: list[_Definition], baseline: Baseline
) -> Iterator[tuple[_Definition, _Definition]]:
    """Yield each old definition with its new version."""

    def identity(definition: _Definition) -> tuple[str, str, str]:
        return definition.source.path, definition.owner, definition.name

    before, after = {identity(d): d for d in old_defs}, {identity(d): d for d in new_defs}
    yield from ((before[key], after[key]) for key in before if key in after)
    added = [after[key] for key in after if key not in before]
    removed = [before[key] for key in before if key not in after and not _is_reexported(before[key], baseline)]
    for old in removed:
        options = [new for new in added if new.owner == old.owner and type(new.node) is type(old.node)]
        options = [new for new in options if new.source.path == old.source.path or not old.owner]
        alone = len(options) == 1 == sum((d.source.path, d.owner) == (old.source.path, old.owner) for d in removed)
        scores = [_similarity(old, new) + _ONLY_OPTION_BONUS * alone for new in options]
        if scores and max(scores) >= _MIN_SIMILARITY:
            added.remove(new := options[scores.index(max(scores))])
            yield old, new


def _is_reexported(definition: _Definition, baseline: Baseline) -> bool:
    """Return whether the definition's old module still provides it through an import."""
    return not definition.owner and definition.name in syntax.defined(baseline.source(definition.source.path).module)


def _similarity(old: _Definition, new: _Definition) -> float:
    names = SequenceMatcher(None, old.name, new.name).ratio()
    return SequenceMatcher(None, old.words, new.words, autojunk=False).ratio() + _SAME_NAME_BONUS * names**3
