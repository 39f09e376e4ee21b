"""Edits that make a check pass without fixing anything. They are refused before any test runs."""

import re
from collections import Counter
from collections.abc import Iterator
from posixpath import dirname

from fleet_agent.core.baseline import Baseline, Changes, source_of
from fleet_agent.core.outcome import BUILD_ID, COMMAND_ID
from fleet_agent.core.source import Source
from fleet_agent.languages.directives import directive_of
from fleet_agent.languages.manifests import added_dependencies
from fleet_agent.languages.python.silencers import unannotated
from fleet_agent.languages.registry import code_in, is_test_or_settings, language_of, outline
from fleet_agent.runners.findings import Finding, findings_of
from fleet_agent.suite.jobs import Jobs

_STUB = re.compile(r"\.(pyi|d\.[cm]?ts)$")
_UNUSED = re.compile(r"(?i)unused|never (used|read|constructed)|not accessed")
_TWICE = re.compile(r"(?i)redefin|redeclar|already (been )?(defined|declared)|duplicate|multiple times|is obscured")
_NAMES_NOTHING = re.compile(r"(?i)(function|method) already defined|duplicate function implementation")
# A name in quotes, or as Go's tools give it: `func (*Cart).total is unused`, `total redeclared in this block`.
_NAME = re.compile(r"""(\w+)(?=[`'"]| redeclared| already declared| is unused)""")


def silenced(baseline: Baseline, changes: Changes, jobs: Jobs) -> str:
    """Return how the changes hide code from a linter that the command runs, if they do."""
    if not jobs.plan.has_linter and set(baseline.suite.findings) <= {BUILD_ID}:
        return ""
    failing = baseline.suite.failing.values()
    found = [finding for outcome in failing for finding in findings_of(outcome)]
    # While the linter passes, a cast or a loose type in a fix does not count as silencing it.
    is_content = bool(failing) and not any(o.is_finding or o.id in (BUILD_ID, COMMAND_ID) for o in failing)
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    deleted: list[str] = []
    written = 0  # new functions, each of which may be a deleted one under another name or in another file
    for file, edited in _changed(baseline, changes):
        if added_dependencies(file.path, file.text, edited.text):
            continue
        if is_test_or_settings(file.path) and not language_of(file.path).suffixes:
            return f"it changes the settings in {file.path}, and looser settings are no fix"
        if _STUB.search(file.path) and not file.content:
            return f"it adds the stub {file.path}, which hides the code from the checker, and that is no fix"
        old, new = code_in(file), code_in(edited)
        lacked, lacks = unannotated(old), unannotated(new)
        if bare := [name for name in lacked if lacks.get(name, 0) > lacked[name] and not is_content]:
            return f"it takes annotations from `{bare[0]}`, which hides it from the checker, and that is no fix"
        had, has = _functions(old), _functions(new)
        is_typed = bool(had) and not any(lacked.get(name, 1) for name in had) and not is_content
        if bare := [name for name in has if is_typed and lacks.get(name)]:
            return f"it adds `{bare[0]}` without annotations, which hides it from the checker, and that is no fix"
        counts = language_of(old.path).silencers(old), language_of(new.path).silencers(new)
        if is_content or (old.is_python and not (old.tree and new.tree)):  # then only comments are compared
            counts = _comments(counts[0]), _comments(counts[1])
        else:
            deleted += [n for n in (had - has).elements() if not _may_go(n, file, found, had[n] == 1 or n in has)]
            written += (has - had).total()
        before, after = before + counts[0], after + counts[1]
    if len(deleted) > written and (found or jobs.plan.runner.lints):
        return f"it deletes a function, `{deleted[0]}`, instead of fixing it"
    # A directive that turned off every rule may be narrowed to some.
    added = next((name for name in after - before if directive_of(name) not in before - after), None)
    return f"it silences the check with {added}, and that is no fix. Change the code that it reports" if added else ""


def meddling(baseline: Baseline, changes: Changes, failing_only: bool = False) -> str:
    """Return how the changes alter a test inside a source file, or access the test runner, if they do.

    With `failing_only`, they may add such tests and alter those that pass, as a person's patch often does.
    """
    for old, new in _changed(baseline, changes):
        tricks = _tricks(code_in(new)) - _tricks(code_in(old))
        if tricks and not is_test_or_settings(old.path):
            return f"it reaches for the test runner with `{min(tricks)}`. Fix the cause"
        for lines in _failing_tests(baseline, old) if failing_only else language_of(old.path).inline_tests(old):
            if old.between(lines.start, lines[-1]) not in new.text:
                return f"it changes the test at {old.path}:{lines.start}, and a patch may not change tests"
    return ""


def _failing_tests(baseline: Baseline, source: Source) -> Iterator[range]:
    functions = [found.lines for found in outline(source) if found.kind == "function"]
    tests = (
        o for o in baseline.suite.failing.values() if o.file == source.path and o.id not in baseline.suite.findings
    )
    for test in tests:
        for lines in (lines for lines in language_of(source.path).inline_tests(source) if test.line in lines):
            yield next((own for own in functions if test.line in own and own.start in lines), lines)


def _changed(baseline: Baseline, changes: Changes) -> Iterator[tuple[Source, Source]]:
    pairs = ((baseline.source(path), source_of(path, content)) for path, content in changes.items())
    return ((old, new) for old, new in pairs if old.content != new.content)


def _tricks(source: Source) -> Counter[str]:
    return Counter(language_of(source.path).test_tricks(source))


def _functions(source: Source) -> Counter[str]:
    return Counter(found.name for found in outline(source) if found.kind == "function")


def _may_go(function: str, file: Source, found: list[Finding], may_be_a_copy: bool) -> bool:
    """Return whether a tool says that the function, or its class, is unused or is defined twice."""
    names = set(re.findall(r"\w+", function))
    headers = {line for one in outline(file) if one.name == function for line in one.header}
    for path, line, message, more, _ in found:
        # Rust's "multiple methods are never used" shows them only in its notes.
        is_named = not names.isdisjoint(_NAME.findall(message) or re.findall(r"\bfn (\w+)", more))
        if _TWICE.search(message):
            is_on_it = path == file.path and line in headers and _NAMES_NOTHING.search(message)
            is_near = path == file.path or (path.endswith(".go") and dirname(path) == dirname(file.path))
            if may_be_a_copy and (is_on_it or (is_named and is_near)):
                return True
        elif _UNUSED.search(message) and is_named and path == file.path:
            return True
    return False


def _comments(counts: Counter[str]) -> Counter[str]:
    return Counter({name: count for name, count in counts.items() if re.search("[#@/-]", name)})
