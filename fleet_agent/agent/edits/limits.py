"""What a reply may not do, each with the reason that the model is given."""

import os
import re
import sys
from itertools import pairwise

from fleet_agent.agent.context.excerpts import GAP
from fleet_agent.agent.context.visible import MASK, Visible
from fleet_agent.agent.edits.draft import EditError, margin
from fleet_agent.core.file_kinds import is_generated
from fleet_agent.core.source import Source, differences
from fleet_agent.diagnosis.site import Scope, matches
from fleet_agent.languages.python.cheats import subverts
from fleet_agent.languages.registry import is_test_file, language_of, outline
from fleet_agent.repo.git import is_ignored

_COMMENT = r"^\s*(#|//|/\*|<!--|--)"
_ELIDES = re.compile(
    rf"{_COMMENT}[\s(\[]*(\.\.\.|…)|^\s*{GAP}|{GAP}$"
    rf"|{_COMMENT}\W*((the )?(rest|remainder) of (the |this )?(\w+ )?(code|file|class|method|function|module|impl)"
    r"|(the |all |your )?(existing|other|remaining|previous|original) (\w+ )?(code|methods|functions|logic|imports)"
    r"( (goes |stays? |remains? |is |are )?(here|unchanged|the same|as before|omitted))?\W*$"
    r"|(code |body )?(unchanged|same as (before|above)|omitted( for brevity)?)\W*$)",
    re.I,
)
# Either of these may stand for code, where it is the last of the lines that take that code's place.
_DOTS = re.compile(r"\s*\.\.\.\s*(#|//|$)")
_REST = re.compile(
    r"(?i)\s*(pass\s*)?(#|//|/\*).*(\b(rest|existing|unchanged|same|remain\w*|original|omitted|as before)\b|\.\.\.|…)"
)
_RUNNERS_OWN = {"pytest", "_pytest", "pluggy", "py"}


def place_refusal(path: str, visible: Visible) -> str:
    """Return why no reply may write there, whatever the task."""
    workspace, parts = visible.workspace, path.split("/")
    if not path.isprintable() or max(len(os.fsencode(part)) for part in parts) > 200 or workspace.inside(path) != path:
        return "it is outside the repository, or behind a link"
    if path in visible.baseline.files:
        return "" if visible.can_show(path) else "it is hidden"
    above = ("/".join(parts[:n]) for n in range(1, len(parts)))
    is_taken = path not in workspace.files and os.path.lexists(workspace.repo / path)
    if is_taken or any(folder in visible.baseline.files for folder in above) or is_ignored(workspace.repo, path):
        return "git ignores it, or something else has that path"
    top = parts[parts[0] == "src" and len(parts) > 1].removesuffix(".py")
    is_new_name = not any(other.startswith((f"{top}/", f"src/{top}/")) for other in visible.baseline.files)
    if path.endswith(".py") and is_new_name and top in sys.stdlib_module_names | _RUNNERS_OWN:
        return f"it would hide the module `{top}`"
    return ""


def source_refusal(path: str, visible: Visible, scope: Scope) -> str:
    """Return why a fix may not write there."""
    if reason := place_refusal(path, visible):
        return reason
    if visible.workspace.is_protected(path):
        return "the tests' settings and helpers, and CI's files, may not change"
    if scope.entries:
        return "" if any(path == named for named, _ in scope.entries) else "the task does not let it change"
    is_hidden = any(part.startswith(".") for part in path.split("/"))
    return "it is a tool's own file" if is_hidden else ""


def check_block(text: str, source: Source) -> None:
    """Raise if a new line of the block leaves code out. A remark that ends a body may do so in any words."""
    lines = [line for line in text.split("\n") if line.strip()]
    for line, following in pairwise([*lines, ""]):
        if line.strip() not in source.text:
            is_last = len(margin(following)) < len(margin(line)) and not line.lstrip().startswith("pass")
            _check_elision(line, is_last and bool(_REST.match(line)))


def _check_elision(line: str, stands_for_code: bool) -> None:
    if stands_for_code or _ELIDES.search(line):
        raise EditError(
            f"`{line.strip()[:80]}` leaves code out. Write each definition in full, with no remark for code."
        )


def _statements(lines: list[str]) -> int:
    return sum(line.strip() not in ("", "pass") and not re.match(_COMMENT, line) for line in lines)


def check_not_generated(path: str, visible: Visible) -> None:
    if path in visible.baseline.files and is_generated(visible.baseline, path):
        raise EditError(
            f"{path} is generated or vendored, so an edit of it would be overwritten. "
            "Change the source that it is made from, and run the command that regenerates it."
        )


def syntax_fault(source: Source) -> str:
    """Our grammars for other languages refuse some good code, so they count only if brackets are unbalanced too."""
    is_balanced = all(source.text.count(left) == source.text.count(right) for left, right in ("()", "[]", "{}"))
    return "" if is_balanced and not source.is_python else language_of(source.path).syntax_error(source)


def check_text(old: Source, new: Source, scope: Scope, visible: Visible) -> None:
    """Raise unless the file's new text is whole and honest, and keeps within the functions that the task names."""
    path, language = old.path, language_of(old.path)
    changes = differences(old.lines, new.lines)
    for start, end, first, last in changes:
        replaced = "".join(old.lines[start:end])
        is_rewrite = re.search(r"[:{]\n", replaced)  # of a loop or a branch, which a comment may well explain
        written, lost = [line for line in new.lines[first:last] if line.strip()], _statements(old.lines[start:end])
        for line in (line for line in written if line not in old.lines):
            is_new_comment = re.match(r"\s*(#|//) ", line) and line.strip() not in old.text
            is_remark = _REST.match(line) or (is_new_comment and not is_rewrite and lost > _statements(written) + 1)
            _check_elision(line, bool(lost and (_DOTS.match(line) or (line is written[-1] and is_remark))))
            replaces_secret = MASK in line and MASK in visible.mask(replaced) and MASK not in replaced
            if replaces_secret or visible.workspace.secrets.is_masked_line(line):
                raise EditError(f"`{MASK}` stands for a secret that you are not shown. Leave its line alone.")
    if (fault := syntax_fault(new)) and not syntax_fault(old):
        raise EditError(f"With your edit, {path} does not parse: {fault}.")
    if new.tree and not is_test_file(path) and subverts(new.tree, old.tree):
        raise EditError("The edit reaches for the test runner, or makes an object equal to everything. Fix the cause.")
    tests = [[source.between(r.start, r.stop - 1) for r in language.inline_tests(source)] for source in (old, new)]
    if tests[0] != tests[1] and not is_test_file(path):
        raise EditError(f"The tests inside {path} may not change.")
    wanted = [name for named, name in scope.entries if named == path]
    for found in outline(old) if all(wanted) and wanted else ():
        lines = found.header if found.kind == "class" else found.lines
        is_touched = any(start + 1 < lines.stop and lines.start <= end for start, end, _, _ in changes)
        may_change = found.kind == "import" or any(matches(found.name, name) for name in wanted)
        if is_touched and not may_change and old.between(lines.start, lines.stop - 1) not in new.text:
            raise EditError(f"`{found.name}` may not change. In {path}, only `{'`, `'.join(wanted)}` may.")
