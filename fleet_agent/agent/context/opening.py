"""The first message of a conversation. Its words are in `prompts/fix.j2`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

from fleet_agent.agent.context import failures
from fleet_agent.agent.context.excerpts import Excerpt, Shown, choose, excerpts, joined
from fleet_agent.agent.context.relevance import Brief, Chooser, Piece
from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.context.wording import places_named
from fleet_agent.agent.render import listed
from fleet_agent.core.baseline import Baseline
from fleet_agent.core.file_kinds import is_generated
from fleet_agent.core.outcome import Outcome
from fleet_agent.core.source import Source
from fleet_agent.languages.registry import CODE_SUFFIXES, outline
from fleet_agent.languages.usages import files_with
from fleet_agent.models.chat import estimate_tokens
from fleet_agent.repo.change import hunks_between

_TESTS, _FINDINGS = 2, 4  # the most failures that are shown in full
_SUSPECTS, _FILES, _FOLDERS = 6, 12, 10  # in the map
_FAILING_FILES, _NAMED_FAILURES, _CASES, _CASE_WIDTH = 6, 12, 3, 40  # in the list of the other failures
_MAIN_FILES = 2  # these come with their imports and the names of their other definitions
_NEIGHBOURS = 2
_OTHER_TESTS = 8  # failing tests whose code may be shown without their failures
_CONVENTIONS = ("AGENTS.md", "CLAUDE.md")
_PAGES = (".md", ".rst", ".html")
_ON_WORKFLOW = re.compile(
    r"##.*\b(set(ting)? ?up|install\w*|build\w*|running|commands|releas\w+|commits?|pull)\b", re.I
)
_ON_STYLE = re.compile(r"#.*(style|convention|guideline|standard|rule|coding)", re.I)


@dataclass(frozen=True)
class Opening:
    text: str
    shown: Shown
    tests: Sequence[Outcome]  # the failing ones that it shows
    only_file: Excerpt | None  # all the code there is, if that is one file and it is shown whole


def opening(brief: Brief, tokens: int, most_tokens: int, render: Callable[..., str]) -> Opening:
    """Return a message of about `tokens`. It grows to `most_tokens` only for code that is likely to need the change.

    Each look-up that this saves is a whole reply of the model's, which takes far longer than a longer prompt.
    """
    visible = brief.visible
    tests = _shown_failures(brief, tokens // 5)
    chooser = Chooser(brief, tests)
    test_code = _test_code(brief, tests, chooser.helpers, tokens // 3)
    values = {
        "prompt": brief.prompt.strip(),
        "failures": [failures.describe(test, visible.source) for test in tests],
        "has_findings": any(test.is_finding for test in tests),
        "other_failures": _by_file([test for test in brief.failing if test not in tests]),
        "tests": excerpts(test_code, visible.source),
        "change": _recent_change(brief, tokens // 4),
        "our_edits": _our_edits(visible.baseline)[:tokens],
        "upgrades": brief.change.upgrades,
        "is_culprit": bool(brief.change.culprits),
        "is_reported": bool(brief.change.culprits and not brief.change.regressed),
        "rejections": brief.rejections,
        "conventions": _conventions(visible, tokens // 3),
        "update_tests": brief.scope.update_tests,
        "uses": {},
        "may_change": [f"{path}::{name}" if name else path for path, name in brief.scope.entries],
    }
    used = min(tokens // 2, estimate_tokens(render(has_more=True, **values)))
    main_files = list(dict.fromkeys(path for path, _ in chooser.main if path.endswith(CODE_SUFFIXES)))[:_MAIN_FILES]
    code = choose(chooser.main, visible.source, most_tokens - used, test_code, with_imports=main_files)
    left = tokens - used - _size(code, visible)
    code = joined(code, choose(chooser.related, visible.source, left, joined(test_code, code), main_files))
    shown = excerpts(code, visible.source, outlined=main_files)
    others = [path for path in visible.code if path not in code]
    has_more = bool(others) or not all(excerpt.is_whole for excerpt in shown)
    values |= {"code": shown, "uses": _uses(brief, code) if has_more else {}, **_map(brief, tests, code, others)}
    places = {*code, *(site.span.source.path for site in brief.sites), *(path for path, _ in brief.scope.entries)}
    only_file = shown[0] if shown and brief.sites and not has_more and len(places) == 1 else None
    return Opening(render(has_more=has_more, **values), joined(test_code, code), tests, only_file)


def _shown_failures(brief: Brief, tokens: int) -> list[Outcome]:
    """Return the first failure, and any different ones that fit beside it."""
    most = _FINDINGS if any(test.is_finding for test in brief.failing) else _TESTS
    tests: list[Outcome] = []
    for test in failures.most_different(brief.failing, most):
        tokens -= estimate_tokens(repr(failures.describe(test, brief.visible.source)))
        if tokens >= 0 or not tests:
            tests.append(test)
    return tests


def _test_code(brief: Brief, tests: Sequence[Outcome], helpers: Sequence[Piece], tokens: int) -> Shown:
    """Return the tests' code, their helpers and other failing tests. Any room that is left goes to nearby tests."""
    visible = brief.visible

    def code_of(some: Sequence[Outcome]) -> list[Piece]:
        return [(test.file, lines) for test in some for lines in failures.lines_of_test(test, visible)]

    files = {test.file for test in tests}
    own = choose(code_of(tests), visible.source, tokens, {}, with_imports=files)
    own = joined(own, choose(helpers, visible.source, tokens * 2 // 3, own))
    others = code_of(failures.most_different(brief.failing, _OTHER_TESTS))
    own = joined(own, choose(others, visible.source, tokens * 2 // 3, own))
    nearby = [piece for path, lines in code_of(tests) for piece in _neighbours(visible.source(path), lines)]
    return joined(own, choose(nearby, visible.source, tokens - _size(own, visible), own))


def _neighbours(source: Source, test: range) -> list[Piece]:
    """Return the tests just after and before this one, which often say what must not change."""
    functions = [found.lines for found in outline(source) if found.kind == "function"]
    after = [lines for lines in functions if lines.start >= test.stop][:_NEIGHBOURS]
    before = [lines for lines in functions if lines.stop <= test.start][-1:]
    return [(source.path, lines) for lines in (*after, *before)]


def _size(shown: Shown, visible: Visible) -> int:
    return sum(estimate_tokens(excerpt.block) for excerpt in excerpts(shown, visible.source))


def _by_file(tests: Sequence[Outcome]) -> list[str]:
    """Return a line for each file, with the names of its failing tests and the first few cases of each."""
    files: dict[str, dict[str, list[str]]] = {}
    for test in tests:
        name, case = test.id, ""
        if "::" in test.id:
            name, _, case = test.id.removeprefix(f"{test.file}::").partition("[")
        cases = files.setdefault(test.file, {}).setdefault(name, [])
        if case:
            cases.append(case.removesuffix("]")[:_CASE_WIDTH])
    shown, lines = list(files.items())[:_FAILING_FILES], []
    for file, functions in shown:
        names = [f"{name}[{listed(cases, _CASES)}]" if cases else name for name, cases in functions.items()]
        lines.append(f"{file or 'Others'}: {listed(names, _NAMED_FAILURES // len(shown))}")
    return lines if len(shown) == len(files) else [*lines, f"and tests in {len(files) - len(shown)} more files"]


def _recent_change(brief: Brief, tokens: int) -> str:
    """Return as many hunks as fit, those that are known to break the tests first."""
    visible, change, diffs = brief.visible, brief.change, []
    for hunk in sorted(change.hunks(Baseline(visible.baseline.originals)), key=lambda h: not change.is_culprit(h)):
        if (hunk.new and not visible.can_show(hunk.path)) or is_generated(visible.baseline, hunk.path):
            continue
        diff = hunk.as_diff()
        if estimate_tokens(diff) <= tokens:
            tokens -= estimate_tokens(diff)
            diffs.append(diff)
    return "\n".join(diffs)


def _our_edits(now: Baseline) -> str:
    """Return the edits that this run has already made, so that they are not taken for the user's."""
    before = Baseline(now.originals)
    hunks = (hunk for path in now.changes for hunk in hunks_between(before.source(path), now.source(path)))
    return "\n".join(hunk.as_diff() for hunk in hunks)


def _conventions(visible: Visible, characters: int) -> str:
    """Return the project's instructions for coding agents. Of long ones, the sections on style come first,
    and those on what the model does not do here are left out.
    """
    for path in filter(visible.can_show, _CONVENTIONS):
        text = "".join(line for line in visible.source(path).lines if line.strip())
        if len(text) > characters:
            sections = sorted(re.split(r"(?m)^(?=##? )", text), key=lambda section: not _ON_STYLE.match(section))
            text = "".join(section for section in sections if not _ON_WORKFLOW.match(section))
        if len(text) > characters:
            text = text[:characters].rpartition("\n")[0] + f"\n[The rest is in {path}]"
        return text.strip()
    return ""


def _uses(brief: Brief, code: Shown) -> dict[str, str]:
    """Return the other files that name each of the likeliest functions, which spares the model a search."""
    visible = brief.visible
    shown = [each for each in brief.ranked[:_MAIN_FILES] if each.definition.lines.start in code.get(each.path, ())]
    functions = [each.definition.short_name for each in shown if each.definition.kind == "function"]
    names = [name for name in functions if not name.startswith("__")]
    paths = [*visible.code, *(path for path in visible.paths if path.endswith(_PAGES))]
    homes = {each.path for each in shown}
    found = files_with(visible.baseline, names, paths)
    return {
        name: listed([path for path in found[name] if path not in homes], _SUSPECTS)
        for name in names
        if len(found[name]) <= _FILES  # a common word
    }


def _map(brief: Brief, tests: Sequence[Outcome], code: Shown, others: Sequence[str]) -> dict[str, str]:
    """Name the other files of a small project. Of a large one, name further suspects, files and folders."""
    if len(others) <= 2 * _FILES:
        return {"other_files": listed(others, 2 * _FILES)}
    unseen = (each for each in brief.ranked if each.focus[0].start not in code.get(each.path, ()))
    suspects = [f"{each.path}::{each.definition.name}" for each in islice(unseen, _SUSPECTS)]
    shown = "\n".join(excerpt.block for excerpt in excerpts(code, brief.visible.source))
    used = [path for path, _ in places_named(shown, brief.visible)]  # as by a comment
    used += [path for test in tests for path in (*test.opened, *sorted(test.covered))]
    unnamed = set(others) - {label.partition(":")[0] for label in suspects}
    near = [*suspects, *(path for path in dict.fromkeys(used) if path in unnamed and not path.endswith("__init__.py"))]
    sizes = Counter("/".join(path.split("/")[:-1][:2]) for path in brief.visible.paths if "/" in path)
    folders = [f"{folder}/" for folder, _ in sizes.most_common() if not folder.startswith(".")]
    return {"near_files": ", ".join(near[:_FILES]), "folders": ", ".join(sorted(folders[:_FOLDERS]))}
