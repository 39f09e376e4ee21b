"""What the user's change renamed, moved or gave a new signature or result, and the edits that finish it."""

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

_ALIKE = 0.7  # how alike two definitions must be, to be one under two names
_SAME_NAME, _ONLY_ONE = 0.4, 0.3  # what it adds to have kept its name, or to be the one that came where one went
_WORDS = 400


@dataclass(frozen=True)
class _Definition:
    source: Source
    owner: str
    name: str
    node: ast.stmt

    @property
    def words(self) -> list[str]:
        return [word for word in re.findall(r"\w+|\S", self.source.code(self.node)) if word != self.name][:_WORDS]


def finishing_edits(parts: Iterable[tuple[str, list[Edit]]]) -> list[Edit]:
    """Return the edits of all the parts together, less those that overlap an earlier one."""
    together: list[Edit] = []
    for _, edits in parts:
        together += [edit for edit in edits if not any_overlap([*together, edit])]
    return together


def finishing_parts(baseline: Baseline, change: Change, modules: Mapping[str, str]) -> list[tuple[str, list[Edit]]]:
    """Return, for each thing that the change renamed, moved or altered, a few words and the edits that finish it."""
    paths = [path for path in change.old if path.endswith(".py")]
    modules = {**{_dotted(path, modules): path for path in paths}, **modules}
    parts = []
    for old, new in _moved_files(baseline, change, paths):
        before, after = imports.module_of(old, modules), imports.module_of(new, modules)
        parts.append((f"{before} is now {after}", references.follow_module_move(baseline, before, after, modules)))
        paths = [path for path in paths if path not in (old, new)]
    was = [d for path in paths for d in _definitions(change.before(path))]
    now = [d for path in paths for d in _definitions(baseline.source(path))]
    for gone, came in _pairs(was, now, baseline):
        homes = [imports.module_of(side.source.path, modules) for side in (gone, came)]
        move = Move(homes[0], gone.name, homes[1], came.name, gone.owner)
        if (homes[0], gone.name) != (homes[1], came.name):
            words = f"{gone.name} is now {came.name if homes[0] == homes[1] else f'{homes[1]}.{came.name}'}"
            parts.append((words, references.follow_move(baseline, move, modules)))
        if ast.dump(gone.node) == ast.dump(came.node):
            continue
        if isinstance(gone.node, syntax.Function) and isinstance(came.node, syntax.Function):
            called = gone.owner.rpartition(".")[2] if gone.name == "__init__" else gone.name
            edits = update_calls(baseline, change, called, gone.node, came.node, bool(gone.owner))
            parts.append((f"{called} has a new signature", edits))
            uses = references.uses_of(baseline, homes[0], gone.owner, gone.name, modules)
            uses = [use for use in uses if _is_old(use, baseline, change)]
            parts.append(
                (f"{called} returns its result in a new way", [*update_result_uses(gone.node, came.node, uses)])
            )
            edits = [*update_handlers(gone.node, came.node, came.source, uses, modules)]
            parts.append((f"{called} raises another exception", edits))
        parts.append((f"{came.name} has a new key", [*update_lookups(baseline, came.name, gone.node, came.node)]))
    return [(words, list(dict.fromkeys(edits))) for words, edits in parts if edits]


def _is_old(use: Use, baseline: Baseline, change: Change) -> bool:
    """Return whether the use is on a line that neither the user nor a patch has written since the change."""
    source, node = use
    old = source_of(source.path, change.old.get(source.path, baseline.originals.get(source.path, b"")))
    return source.lines[node.lineno - 1] in old.lines


def _dotted(path: str, modules: Mapping[str, str]) -> str:
    """Return the name that a file had, which may be gone, from the roots that the others show."""
    roots = {held.removesuffix(".py").removesuffix("/__init__")[: -len(name)] for name, held in modules.items() if name}
    root = max((root for root in roots if path.startswith(root)), key=len, default="")
    return path.removeprefix(root).removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _moved_files(baseline: Baseline, change: Change, paths: list[str]) -> Iterator[tuple[str, str]]:
    added = [path for path in paths if not change.old[path]]
    for gone in [path for path in paths if path not in baseline.originals and change.old[path]]:
        names = set(members(change.before(gone)))
        shares = {path: len(names & set(members(baseline.source(path)))) / max(1, len(names)) for path in added}
        if shares and max(shares.values()) >= _ALIKE:
            yield gone, max(shares, key=lambda path: shares[path])


def _definitions(source: Source) -> list[_Definition]:
    """Return what the file defines. An attribute counts only where `__init__` sets it."""

    def defines(node: ast.stmt) -> bool:
        holder = syntax.function_at(source.module, node.lineno)
        return holder is None or holder[1] is node or holder[1].name == "__init__"

    return [_Definition(source, owner, name, node) for (owner, name), node in members(source).items() if defines(node)]


def _pairs(
    was: list[_Definition], now: list[_Definition], baseline: Baseline
) -> Iterator[tuple[_Definition, _Definition]]:
    """Yield each old definition with the one that it has become."""

    def place(definition: _Definition) -> tuple[str, str, str]:
        return definition.source.path, definition.owner, definition.name

    before, after = {place(d): d for d in was}, {place(d): d for d in now}
    yield from ((before[key], after[key]) for key in before if key in after)
    added = [after[key] for key in after if key not in before]
    removed = [before[key] for key in before if key not in after and not _still_there(before[key], baseline)]
    for gone in removed:
        options = [came for came in added if came.owner == gone.owner and type(came.node) is type(gone.node)]
        options = [came for came in options if came.source.path == gone.source.path or not gone.owner]
        alone = len(options) == 1 == sum((d.source.path, d.owner) == (gone.source.path, gone.owner) for d in removed)
        scores = [_likeness(gone, came) + _ONLY_ONE * alone for came in options]
        if scores and max(scores) >= _ALIKE:
            added.remove(came := options[scores.index(max(scores))])
            yield gone, came


def _still_there(definition: _Definition, baseline: Baseline) -> bool:
    """Return whether its old module now imports it, and so still offers it."""
    return not definition.owner and definition.name in syntax.defined(baseline.source(definition.source.path).module)


def _likeness(gone: _Definition, came: _Definition) -> float:
    names = SequenceMatcher(None, gone.name, came.name).ratio()
    return SequenceMatcher(None, gone.words, came.words, autojunk=False).ratio() + _SAME_NAME * names**3
