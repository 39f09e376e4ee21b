"""What a block of code is meant as: a quotation, an example, definitions for some file, or that file whole."""

import re
from dataclasses import replace

from fleet_agent.agent.context.visible import words_in
from fleet_agent.agent.edits import parts
from fleet_agent.agent.edits.blocks import Code, EditError
from fleet_agent.agent.edits.draft import Draft
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.registry import language_of, outline

CLEARLY = 0.1  # how much more alike one namesake must be than the next
_REMARK = re.compile(r"(^|\s)(#|//) .*")


class NoPlace(EditError):
    """The block may be no edit at all, but an example or a quotation."""


def without_false_path(code: Code, draft: Draft) -> Code:
    """A label such as `Cart.total` looks like a file's name."""
    if not code.path or "/" in code.path or draft.exists(draft.resolve(code.path)) or language_of(code.path).suffixes:
        return code
    unnamed = replace(code, path="", is_named=False)
    defined = {found.short_name for path in draft.in_view for found in outline(parts.parsed(unnamed, path))}
    return unnamed if code.path.rpartition(".")[2] in defined else code


def quoted_in(code: Code, draft: Draft) -> tuple[bool, bool]:
    """Return whether the block repeats lines that are there, remarks aside, and whether it stops short of their end."""
    wanted = [line for line in map(_bare, code.text.split("\n")) if line]
    own = draft.first(path := draft.resolve(code.path))
    if code.is_named and (not outline(own) or is_whole_file(parts.parsed(code, path), own, draft)):
        return False, False
    sources = [own] if code.is_named else map(draft.visible.source, draft.shown)
    for source in sources if wanted else ():
        lines = [line for line in source.lines if _bare(line)]
        bare, size = list(map(_bare, lines)), len(wanted)
        for at in (at for at, line in enumerate(bare) if line == wanted[0] and bare[at : at + size] == wanted):
            if _depths(lines[at : at + size]) == _depths([line for line in code.text.split("\n") if _bare(line)]):
                return True, len(parts.margin("".join(lines[at + size :][:1]))) > len(parts.margin(lines[at]))
    return False, False


def target(code: Code, draft: Draft) -> str:
    """Return the file that the block is for. Unless the reply says so plainly, the block's names decide."""
    path = draft.resolve(code.path)
    if code.is_named:
        return path
    scores = {}
    for other in draft.in_view:
        block, source = parts.parsed(code, other), draft.source(other)
        outermost = parts.outermost(block)
        defined = [found for found in outermost if found.kind != "variable"]
        is_example = not defined and other in language_of(other).imported(block, [other])
        pairs = [(found, old) for found in defined or outermost for old in parts.namesakes(block, found, source)]
        if is_example and pairs and any(found.kind == "import" for found in outline(block)):
            raise NoPlace(f"A block uses {other}, and does not change it.")
        if pairs:
            likeness = max(
                parts.likeness(block, found, source, old) + draft.was_shown(other, old.lines) for found, old in pairs
            )
            scores[other] = len({found.name for found, _ in pairs}) + likeness + (other == path)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    if ranked[1:] and scores[ranked[0]] - scores[ranked[1]] < CLEARLY:
        raise EditError(f"A block could be for {ranked[0]} or for {ranked[1]}. Put its path on the line before it.")
    is_new = "/" in path or language_of(path).suffixes
    guesses = [*ranked, path if draft.exists(path) or is_new else "", draft.blank]
    fitting = [other for other in draft.in_view if outline(parts.parsed(code, other))]
    guess = next(filter(None, guesses), fitting[0] if len(fitting) == 1 else "")
    block = parts.parsed(code, guess)
    defined = [found for found in parts.outermost(block) if not found.short_name.lower().startswith("test")]
    defines = any(found.kind != "variable" for found in defined) or (
        not loose_lines(block) and any(parts.namesakes(block, found, draft.source(guess)) for found in defined)
    )
    if guess and (defines or (guess == draft.blank and not draft.source(guess).text.strip())):
        return guess
    if guess and (error := language_of(guess).syntax_error(block)) and re.match(r"\s*(async )?def ", code.text):
        raise EditError(f"A block does not parse ({error}).")
    raise NoPlace("A block of code names no file, and defines nothing that I can find. Put the file's path before it.")


def loose_lines(source: Source) -> list[str]:
    """Return the lines of code that are in no definition and no import."""
    covered = {n for found in outline(source) for n in found.lines}
    return [s.strip() for n, s in enumerate(source.lines, 1) if n not in covered and s.strip()[:1].isalpha()]


def is_whole_file(block: Source, source: Source, draft: Draft) -> bool:
    """It is if it has every definition of the file, the imports that it needs, and most of the other lines."""
    if not outline(source):
        was_seen = len(draft.shown.get(source.path, ())) >= len(source.lines) or source.path in draft.texts
        return was_seen and 2 * len(block.lines) >= len(source.lines) and not _lacks_an_end(block, source)
    old = [found for found in outline(source) if found.kind != "import"]
    given = {(found.owner, parts.identity(block, found)) for found in outline(block)}
    if {(found.owner, parts.identity(source, found)) for found in old} - given:
        return False
    inside = {n for found in old for n in found.lines}
    outside = [line for n, line in enumerate(source.lines, 1) if n not in inside and line.strip()]
    imported = set(words_in(found.name for found in outline(block) if found.kind == "import"))
    needed = set(words_in([block.text])) - imported
    imports = [found for found in outline(source) if found.kind == "import"]
    if any(needed.intersection(words_in([found.name.rpartition(" import ")[2]])) for found in imports):
        return False
    dropped = {source.lines[n - 1] for found in imports for n in found.lines} if imported and old else set()
    lost = [line for line in outside if line not in block.lines and line not in dropped]
    loses_notes = sum(bool(found.notes) for found in old) > sum(bool(found.notes) for found in outline(block))
    loses_code = (bool(loose_lines(source)) and not loose_lines(block)) or (not old and _lacks_an_end(block, source))
    return bool(outside) and 4 * len(lost) <= len(outside) and not loses_notes and not loses_code


def _lacks_an_end(block: Source, source: Source) -> bool:
    """Return whether the file's first or last lines are gone, with fewer in their place."""
    old, new = ([line.strip() for line in each.lines if line.strip()] for each in (source, block))
    changes = differences(old, new)
    return any((not start or end == len(old)) and end - start > last - first for start, end, first, last in changes)


def _bare(line: str) -> str:
    return _REMARK.sub("", line).strip()


def _depths(lines: list[str]) -> list[int]:
    return [len(parts.margin(line)) - len(parts.margin(lines[0])) for line in lines]
