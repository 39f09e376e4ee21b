"""Running the project's own formatter and safe lint fixes on the lines that a patch changes."""

import re
import shlex
from dataclasses import dataclass

from fleet_agent.agent.edits.draft import Texts, changes_of
from fleet_agent.agent.edits.imports import bindings, used_names
from fleet_agent.agent.edits.limits import syntax_fault
from fleet_agent.agent.tools.session import Shell
from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.source import Source, differences
from fleet_agent.languages.registry import outline

_RUFF = ("ruff.toml", ".ruff.toml")
_PRETTIER = (
    ".prettierrc",
    *(f".prettierrc.{end}" for end in ("json", "yaml", "yml", "js", "cjs", "mjs")),
    *(f"prettier.config.{end}" for end in ("js", "cjs", "mjs")),
)
_SHARED_SETTINGS = ("pyproject.toml", "package.json", ".pre-commit-config.yaml", "Makefile", "tox.ini", *_RUFF)
_SCRIPTS = (".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".vue", ".css")


@dataclass(frozen=True)
class _Tool:
    command: str  # rewrites the files that follow it
    suffixes: tuple[str, ...]
    own_files: tuple[str, ...] = ()  # any of these shows that the project uses it
    mention: bytes = rb"(?!)"  # and so does this pattern in a shared file of settings
    is_linter: bool = False


_TOOLS = (
    _Tool(
        "ruff check -n --force-exclude --fix-only --no-unsafe-fixes", (".py",), _RUFF, rb"\[tool\.ruff", is_linter=True
    ),
    _Tool("ruff format -n --force-exclude", (".py",), mention=rb"ruff[ .-]format|(?m:^\[format\])"),
    _Tool("black -q", (".py",), mention=rb"\[tool\.black\]|id: black\b"),
    _Tool("npx --offline --no prettier -- --write", _SCRIPTS, _PRETTIER, rb'"prettier":\s*\{'),
    _Tool("gofmt -w", (".go",), ("go.mod",)),
    _Tool("rustfmt --edition 2021", (".rs",), ("rustfmt.toml", ".rustfmt.toml")),
)


def formatted(texts: Texts, baseline: Baseline, shell: Shell) -> Texts:
    """Return the texts after each tool that the project has set up. One that is missing or fails changes nothing."""
    texts = dict(texts)
    for tool in _TOOLS:
        paths = [p for p, text in texts.items() if text and p.endswith(tool.suffixes) and _is_used(tool, p, baseline)]
        if not paths:
            continue
        changes = changes_of(texts, baseline)
        command = f"{tool.command} {shlex.join(f'./{path}' for path in paths)}"
        written = shell(command, changes).written
        for path in written.keys() & paths:
            after = source_of(path, written[path].encode(errors="surrogateescape"))
            take = _with_fixes if tool.is_linter else _with_format
            texts[path] = take(baseline.source(path), source_of(path, changes[path]), after)
    return texts


def _is_used(tool: _Tool, path: str, baseline: Baseline) -> bool:
    parts = path.split("/")
    folders = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts))]
    if any(folder + name in baseline.files for folder in folders for name in tool.own_files):
        return True
    shared = (baseline.files.get(folder + name, b"") for folder in folders for name in _SHARED_SETTINGS)
    return any(re.search(tool.mention, content) for content in shared)


def _with_fixes(old: Source, edited: Source, fixed: Source) -> str:
    """Take a linter's fixes if all are on lines of the edit. One fix may have parts in several places."""
    changed = _changed(old.lines, edited.lines)
    unused = used_names(old) - used_names(edited)  # the edit is the cause if their imports now have to go
    for found in outline(edited):
        if found.kind == "import" and unused & bindings(found.name, old.path).keys():
            changed.update(n - 1 for n in found.lines)
    is_within = all(_touches(start, end, changed) for start, end, _, _ in differences(edited.lines, fixed.lines))
    return fixed.text if is_within else edited.text


def _with_format(old: Source, edited: Source, tidy: Source) -> str:
    """Take those of a formatter's changes that touch a line of the edit, unless that would alter the code."""
    before, lines, after = (
        re.findall(r"\s*\S.*\n", source.text) for source in (old, edited, tidy)
    )  # with blanks above
    changed = _changed(before, lines)
    for start, end, first, last in reversed(differences(lines, after)):
        if last - first == end - start:  # line for line, so the lines beside the edit can stay
            lines[start:end] = [line if n in changed else lines[n] for n, line in enumerate(after[first:last], start)]
        elif _touches(start, end, changed):
            lines[start:end] = after[first:last]
    text = "".join(lines)
    keeps_words = re.findall(r"\w+", text) in (re.findall(r"\w+", source.text) for source in (edited, tidy))
    return text if keeps_words and not syntax_fault(Source(old.path, text.encode(errors="replace"))) else edited.text


def _changed(old: list[str], new: list[str]) -> set[int]:
    """Return the index of each new line, and of each line that follows a deletion."""
    return {n for _, _, first, last in differences(old, new) for n in range(first, max(last, first + 1))}


def _touches(start: int, end: int, changed: set[int]) -> bool:
    return not changed.isdisjoint(range(start, end) or (start - 1, start))
