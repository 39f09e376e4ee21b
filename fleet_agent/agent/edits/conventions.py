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
            texts[path] = _on_changed_lines(
                baseline.source(path), source_of(path, changes[path]), after, tool.is_linter
            )
    return texts


def _is_used(tool: _Tool, path: str, baseline: Baseline) -> bool:
    parts = path.split("/")
    folders = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts))]
    if any(folder + name in baseline.files for folder in folders for name in tool.own_files):
        return True
    shared = (baseline.files.get(folder + name, b"") for folder in folders for name in _SHARED_SETTINGS)
    return any(re.search(tool.mention, content) for content in shared)


def _on_changed_lines(old: Source, edited: Source, rewritten: Source, is_linter: bool) -> str:
    """Return the edited text, with those of the tool's changes that touch a line of the edit."""
    changed = {n for _, _, first, last in differences(old.lines, edited.lines) for n in range(first, last)}
    unused = used_names(old) - used_names(edited)  # the edit is the cause if their imports now have to go
    imports = (found for found in outline(edited) if found.kind == "import" and is_linter)
    changed |= {n - 1 for found in imports if unused & bindings(found.name, old.path).keys() for n in found.lines}
    runs = differences(edited.lines, rewritten.lines)
    kept = [run for run in runs if changed.intersection(range(run[0], run[1]) or (run[0] - 1, run[0]))]
    if is_linter and kept != runs:  # one fix may have parts in several places, such as a use and its import
        return edited.text
    lines = list(edited.lines)
    for start, end, first, last in reversed(kept):
        new = rewritten.lines[first:last]
        if len(new) == end - start and not is_linter:  # line for line, so the lines beside the edit can stay
            new = [line if n in changed else lines[n] for n, line in enumerate(new, start)]
        lines[start:end] = new
    text = "".join(lines)
    return edited.text if syntax_fault(Source(old.path, text.encode(errors="replace"))) else text
