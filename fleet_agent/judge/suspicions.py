"""Finding changes that look like shortcuts. A reviewer's tests on new inputs can clear them."""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from fleet_agent.core.baseline import Baseline
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.file_kinds import is_generated
from fleet_agent.core.source import Source
from fleet_agent.diagnosis import failures
from fleet_agent.judge.borrowed_values import borrowed_values
from fleet_agent.judge.changed_code import ChangedCode, Line, words_in
from fleet_agent.judge.evidence import Evidence
from fleet_agent.languages.python import cheats, syntax
from fleet_agent.languages.python.support import imported_by_product
from fleet_agent.languages.registry import code_in, is_test_or_settings, language_of, outline
from fleet_agent.repo.change import Change

Suspicion = tuple[str, str]  # its kind, and a sentence for the user
_TOKEN = re.compile(r"""\w+|[^\w\s(),:;{}$`'"]""")
_OPTION = re.compile(r"(?:\w=|: |^[A-Z_]+ = )(True|False|true|false)\b")
# A commit's short name, and a subject which says that no result was meant to change.
_KEEPS_BEHAVIOUR = re.compile(r"(?i)\w+ (refactor|simplif|tidy|clean ?up|speed up|optimi[sz]e|(perf|style)[:(])")
# What a caller that has not yet followed a deliberate change of a name or a shape runs into.
_AFTER_A_RENAME = re.compile(
    r"^(Import|ModuleNotFound|Attribute|Name|Key)Error|argument|unpack|subscriptable|coroutine"
)


def suspicions(evidence: Evidence, change: Change, wrote_the_tests: bool = False) -> dict[str, str]:
    """Return a sentence for each kind of suspicion. This runs no code."""
    candidate, code = evidence.candidate, evidence.code
    found = [*_in_behaviour(evidence), *_files(candidate, code), *_comparers(candidate.baseline, code)]
    if values := ", ".join(borrowed_values(code, candidate.baseline, wrote_the_tests)):
        found.append(("special_case", f"The patch may special-case the tests: it uses their {values[:120]}."))
    if not candidate.origin.certain:
        found = [*_goes_back(evidence, change), *found, *_lost_checks(candidate.baseline, code)]
        is_lint = not set(evidence.evaluation.fixed).isdisjoint(candidate.baseline.suite.findings)
        if not is_lint and not change.is_touched_by(candidate.baseline, candidate.changes):
            found += _takes_away(code)
    return dict(found)


def intended(baseline: Baseline) -> set[str]:
    """Return the kinds of suspicion that the failing tests explain, if the patch's author wrote those tests."""
    if any(test.crashed for test in baseline.suite.failing.values()):
        return {"removes", "ignores", "drops_check", "hides_error", "silences"}
    return {"removes", "ignores"}


def newly_read(code: ChangedCode) -> set[str]:
    """Return the variables that were never read and that the patch puts to use. A small mistake leaves those behind."""
    names: set[str] = set()
    for _, before, after in code.functions():
        names |= syntax.unread(before) & syntax.mentioned(after) - syntax.unread(after)
    return names


def _takes_away(code: ChangedCode) -> Iterator[Suspicion]:
    """Suspect a patch that only removes code, flips an option or ignores a value. That code had a reason."""
    old, new = _tokens(code.removed), _tokens(code.written)
    gone = [word for word in old - new if word.isidentifier() and word not in ("not", "pass")]
    added = set(new - old) - {"pass", "f"}
    if not all(hasattr(builtins, word) for word in gone):
        added -= {"str", "String", "format"}  # another way to put a value into a string
    if gone and not added:
        listed = ", ".join(f"`{word}`" for word in gone[:4])
        yield "removes", f"The patch only removes {listed}, and no test shows what that was for."
    options = [line for line in code.written if _OPTION.search(line.code)]
    if options and added and {word.lower() for word in (*added, *gone)} == {"true", "false"}:
        yield "removes", f"The patch switches an option that was set on purpose: {options[0].quoted}."
    for _, before, after in code.functions():
        if names := (syntax.unread(after) - syntax.unread(before)) & code.gone_words.keys():
            yield "ignores", f"With the patch, `{after.name}` no longer looks at `{min(names)}`."


def _lost_checks(baseline: Baseline, code: ChangedCode) -> Iterator[Suspicion]:
    def growth(count: Callable[[Source], int]) -> int:
        return sum(count(code_in(code.new[path])) - count(code_in(old)) for path, old in code.old.items())

    ends = {test.frames[-1] for test in baseline.suite.failing.values() if test.frames}
    failed = [line for line in code.removed if line.code.startswith("assert ") and (line.path, line.number) in ends]
    if failed or growth(lambda source: language_of(source.path).guards(source)) < 0:
        yield "drops_check", "The patch drops or changes a check that raised an error."
    if growth(lambda source: language_of(source.path).catch_alls(source)) > 0:
        yield "hides_error", "The patch catches every exception."


def _files(candidate: Candidate, code: ChangedCode) -> Iterator[Suspicion]:
    """Suspect a patch that deletes a file, edits a generated one, or accesses the test runner.

    A deleted file is explained if its lines have moved, or if the patch also removes a mention of it.
    """
    for path in code.old:
        own = [line for line in code.removed if line.path == path]
        if path in candidate.deleted:
            has_moved = 2 * (words_in(own) & code.gone_words).total() <= words_in(own).total()
            name = PurePosixPath(path.removesuffix("/__init__.py")).stem
            if not has_moved and not any(name in line.code for line in code.removed if line.path != path):
                yield "deletes", f"The patch deletes {path}, and no test shows that it may go."
        elif (tree := code.new[path].tree) and cheats.subverts(tree, code.old[path].tree):
            yield "subverts", f"{path} now looks at the test runner or its callers, or fakes equality."
        elif path in candidate.baseline.files and language_of(path).suffixes and is_generated(candidate.baseline, path):
            other_names = (PurePosixPath(other).name for other in code.old if other != path)
            if not any(name in code.old[path].text for name in other_names):  # its source is not in the patch
                yield "generated", f"The patch edits {path}, which is generated, so the edit may be overwritten."


def _comparers(baseline: Baseline, code: ChangedCode) -> Iterator[Suspicion]:
    """Suspect a change to a module that only the tests use, to compare results."""
    for test in baseline.suite.failing.values():
        node = failures.find_test_node(baseline, test)
        checks = [part.test for part in ast.walk(node) if isinstance(part, ast.Assert)] if node else []
        called = {name for call in checks if isinstance(call, ast.Call) for name in syntax.mentioned(call.func)}
        under_test = {path for path in test.covered if path != test.file and not is_test_or_settings(path)}
        for path in dict.fromkeys(line.path for line in code.removed if under_test - {line.path}):
            is_comparer = any(found.name in called and found.kind == "function" for found in outline(code.old[path]))
            is_subject = PurePosixPath(path).stem in PurePosixPath(test.file).name
            if is_comparer and not is_subject and not imported_by_product(baseline, {path}, is_test_or_settings):
                yield "comparer", f"The patch changes {path}, which {test.id} uses to compare results."


def _in_behaviour(evidence: Evidence) -> Iterator[Suspicion]:
    seen, origin = evidence.behaviour, evidence.candidate.origin
    if not seen:
        return
    if worse := seen.new_crashes or (seen.side_effects if origin.is_guess else []):
        call, result = min(worse, key=lambda pair: len(pair[0].text))
        yield "worse", f"The patch changes a call that worked: {call.now_gives(result)}."
    for kind in _refusals(evidence.candidate.baseline).intersection(seen.silenced):
        yield "silences", f"The patch may switch off a check: no call that was tried raises {kind} now."


def _goes_back(evidence: Evidence, change: Change) -> Iterator[Suspicion]:
    """Suspect a patch that undoes the user's change.

    A test that passed before the user's change may be out of date, unless that change shows a mistake.
    """
    candidate, baseline = evidence.candidate, evidence.candidate.baseline
    if not change.regressed or (change.has_new_tests and set(evidence.evaluation.fixed) - set(change.regressed)):
        return
    earlier = (change.before(path).tree for path in change.old.keys() & set(candidate.paths))
    functions = [function for tree in earlier if tree for function in syntax.functions_by_shape(tree).values()]
    if newly_read(evidence.code).difference(*map(syntax.unread, functions)):
        return
    regressed = [baseline.suite.failing[name] for name in change.regressed if name in baseline.suite.failing]
    accidents = [test for test in regressed if test.crashed and test.error not in _refusals(baseline)]
    if change.is_undone_by(baseline, candidate.changes):
        if all(_AFTER_A_RENAME.search(test.message) for test in accidents):
            yield "undoes", f"The patch undoes part of {change.name}."
    elif accidents or (candidate.origin.reasoned and _KEEPS_BEHAVIOUR.match(change.commit)):
        return
    elif evidence.is_as_before:
        yield "goes_back", f"With the patch, the code behaves as it did before {change.name}."
    elif candidate.origin.is_guess or any(word.isdigit() for word in evidence.code.gone_words):
        yield "goes_back", f"The patch brings back a result from before {change.name}."


def _refusals(baseline: Baseline) -> set[str]:
    """Return the exceptions of failing tests that were raised on purpose."""
    kinds = set()
    for test in baseline.suite.failing.values():
        last_lines = [baseline.source(path).between(line, line).lstrip() for path, line in test.frames[-1:]]
        if test.error == "PermissionError" or any(line.startswith("raise ") for line in last_lines):
            kinds.add(test.error)
    return kinds - {"NotImplementedError"}


def _tokens(lines: list[Line]) -> Counter[str]:
    return Counter(token for line in lines for token in _TOKEN.findall(line.code))
