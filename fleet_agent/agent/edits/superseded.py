"""Definitions that a block leaves out on purpose. One goes only if the reply shows what takes its place."""

import re

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits import parts
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.agent.edits.importing import offer_import
from fleet_agent.agent.edits.parts import text_of
from fleet_agent.core.source import Source
from fleet_agent.languages.language import Definition
from fleet_agent.languages.python.spans import main_guard
from fleet_agent.languages.registry import language_of, outline

_NOT_BOUND = re.compile(r"""^from \S+|\w+( as |: )|\w+\.[\w.]+|\w+::|["'].*""")  # where an import takes a name from
_UNWRITTEN = re.compile(r"NotImplemented|abstract|(pass|\.\.\.)\s*\Z")


def take_out_moved(block: Source, path: str, draft: Draft) -> None:
    """Where the block newly imports one of the file's definitions from a file that has it too, put the import there."""
    for found in (found for found in outline(block) if found.kind == "import"):
        source = draft.source(path)
        own = parts.outermost(source)
        names = _bound([found]) - _bound(outline(source)) - {other.name for other in outline(block)}
        moved = [old for old in own if old.name in names and all(o is old or o.lines != old.lines for o in own)]
        homes = language_of(path).imported(block, {*draft.visible.paths, *draft.texts} - {path}) if moved else ()
        elsewhere = {other.name for home in homes for other in outline(draft.source(home))}
        if moved := [old for old in moved if old.name in elsewhere]:
            _delete(moved, path, draft)
            offer_import(text_of(block, found), path, draft, is_meant=True)


def take_out_members(block: Source, path: str, draft: Draft) -> None:
    """Take out the members that a class of the block lacks, if each of them has a successor."""
    others = [block, *(draft.source(other) for other in draft.texts if other != path)]
    for found in (found for found in parts.outermost(block) if found.kind == "class"):
        source = draft.source(path)
        for old in parts.namesakes(block, found, source)[:1]:
            had, has = ({m.short_name: m for m in parts.members(*side)} for side in ((source, old), (block, found)))
            bases = set(words_in([text_of(block, found, found.header)]))
            bases -= set(words_in([text_of(source, old, old.header)]))
            inherited = ((other, d) for other in others for d in outline(other) if d.owner in bases)
            successors = {
                "function": {d.short_name for other, d in inherited if not _UNWRITTEN.search(text_of(other, d))},
                "variable": _set_at_first(block, has) - _set_at_first(source, had),
                "class": {word.title() for name in has.keys() - had.keys() for word in name.split("_")[1:]},
            }  # the last as in `model_config` for `Config`
            missing = [member for member in parts.members(source, old) if member.short_name not in has]
            if all(member.short_name in successors.get(member.kind, ()) for member in missing):
                _delete(missing, path, draft)


def replace_main(block: Source, path: str, draft: Draft) -> bool:
    """Put in the block's `__main__` part, if the block calls all that the old one did. Any other is an example."""
    source = draft.source(path)
    new, old = main_guard(block), main_guard(source)
    if not (new and old):
        return False
    called = re.findall(r"(\w+)\(", source.between(old.start, old[-1]))
    code = re.sub(r"\b(def|class) \w+", "", block.text)
    if is_meant := set(called) <= set(words_in([code])):
        draft.replace(path, old, block.between(new.start, new[-1]))
    return is_meant


def _bound(definitions: list[Definition]) -> set[str]:
    return set(words_in(_NOT_BOUND.sub("", found.name) for found in definitions if found.kind == "import"))


def _set_at_first(source: Source, members: dict[str, Definition]) -> set[str]:
    """Return the attributes that a class's `__init__` sets."""
    text = text_of(source, members["__init__"]) if "__init__" in members else ""
    return set(re.findall(r"\bself\.(\w+)(?:: .+)? = ", text))


def _delete(definitions: list[Definition], path: str, draft: Draft) -> None:
    source = draft.source(path)
    for lines in reversed(dict.fromkeys(old.lines for old in definitions)):
        after = source.lines[lines.stop - 1 :]
        blank = next((n for n, line in enumerate(after) if line.strip()), len(after))
        draft.replace(path, range(lines.start, lines.stop + blank), "")
