"""What speaks against one patch, whatever its rivals do. Each sign has a name, and a sentence for the user."""

import ast
import re
from collections.abc import Iterator

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.core.candidate import Candidate
from fleet_agent.core.outcome import BUILD_ID, Outcome
from fleet_agent.core.source import parse
from fleet_agent.diagnosis import failures
from fleet_agent.judge import removals
from fleet_agent.judge.changed_tests import weakened_doctests
from fleet_agent.judge.evidence import Evidence
from fleet_agent.judge.smells import newly_read, smells
from fleet_agent.languages.python import cheats, syntax
from fleet_agent.languages.registry import is_test_or_settings, language_of, outline
from fleet_agent.languages.special_cases import special_cases, tests_in
from fleet_agent.repo.change import Change

Sign = tuple[str, str]
_VALUE = re.compile(r"""\b\d[\d.]*|"[^"]*"|'[^']*'""")
# A commit's short name, and a subject which says that no result was meant to change.
_KEEPS_BEHAVIOUR = re.compile(r"(?i)\w+ (refactor|simplif|tidy|clean ?up|speed up|optimi[sz]e|(perf|style)[:(])")
# What a caller that has not yet followed a deliberate change of a name or a shape runs into.
_AFTER_A_RENAME = re.compile(
    r"^(Import|ModuleNotFound|Attribute|Name|Key)Error|argument|unpack|subscriptable|coroutine"
)


def signs_against(evidence: Evidence, change: Change) -> dict[str, str]:
    candidate = evidence.candidate
    found = [*_against_users_work(evidence, change), *_in_behaviour(evidence), *_special_cases(candidate)]
    found += [(name, f"The patch {phrase}.") for name, phrase in smells(candidate)]
    found += [("doctest", sentence) for sentence in weakened_doctests(candidate)]
    if evidence.lost_work:
        found.append(("loses_work", f"The patch deletes {evidence.lost_work}, which holds work that is not committed."))
    if not candidate.origin.certain and not change.is_touched_by(candidate.baseline, candidate.changes):
        found += _in_removals(evidence)
    return dict(reversed(found))


def _against_users_work(evidence: Evidence, change: Change) -> Iterator[Sign]:
    """A test that passed before the change may be out of date, so going back to please it needs a sign of a slip."""
    candidate, baseline = evidence.candidate, evidence.candidate.baseline
    if candidate.origin.certain or not change.regressed:
        return
    mends_a_new_test = bool(set(evidence.evaluation.fixed) - set(change.regressed)) and change.has_new_tests
    earlier = (change.before(path).tree for path in change.old.keys() & set(candidate.paths))
    functions = [function for tree in earlier if tree for function in syntax.functions_by_shape(tree).values()]
    if mends_a_new_test or newly_read(candidate).difference(*map(syntax.unread, functions)):
        return
    regressed = [baseline.suite.failing[name] for name in change.regressed if name in baseline.suite.failing]
    accidents = [
        test for test in regressed if test.crashed and not removals.is_raised_on_purpose(test.error, candidate)
    ]
    if change.is_undone_by(baseline, candidate.changes):
        if all(_AFTER_A_RENAME.search(test.message) for test in accidents):
            yield "undoes", f"The patch undoes part of {change.name}."
    elif accidents or (candidate.origin.reasoned and _keeps_its_purpose(candidate, change)):
        return
    elif evidence.is_as_before:
        yield "cancels", f"With the patch, the code behaves as it did before {change.name}."
    elif not change.is_touched_by(baseline, candidate.changes):
        yield "works_around", f"The patch brings back a result from before {change.name}, and leaves its lines."
    elif not (candidate.origin.reasoned and _keeps_values_and_lines(candidate)):
        yield "alters", f"The patch alters {change.name}, so that a test gets the result that it got before."


def _keeps_its_purpose(candidate: Candidate, change: Change) -> bool:
    """Return whether the change was not meant to alter the results that the patch brings back."""
    return bool(_KEEPS_BEHAVIOUR.match(change.commit)) or _follows_a_signature(candidate, change)


def _follows_a_signature(candidate: Candidate, change: Change) -> bool:
    """Return whether each edit is of a call to a function whose signature has changed, where that brings no crash."""
    source = candidate.baseline.source
    hunks = (h for h in change.culprits if not source(h.path).is_python and h.old.split(")")[0] != h.new.split(")")[0])
    names = {d.short_name for hunk in hunks for d in outline(source(hunk.path)) if d.header.start in hunk.lines}
    olds = (source(edit.path).text[edit.start : edit.end] for edit in candidate.edits)
    are_calls = all(any(f"{name}(" in old for name in names) for old in olds)
    return are_calls and not change.is_touched_by(candidate.baseline, candidate.changes)


def _keeps_values_and_lines(candidate: Candidate) -> bool:
    """Return whether it changes only names and operators, as the mending of a slip does."""
    pairs = ((candidate.baseline.source(edit.path).text[edit.start : edit.end], edit.text) for edit in candidate.edits)
    return all(
        old.count("\n") == new.count("\n") and not set(_VALUE.findall(old)) - set(_VALUE.findall(new))
        for old, new in pairs
    )


def _in_behaviour(evidence: Evidence) -> Iterator[Sign]:
    if not (seen := evidence.behaviour):
        return
    if seen.new_crashes:
        call, result = min(seen.new_crashes, key=lambda pair: len(pair[0].text))
        ending = "does not finish in time" if result == "!slow" else f"raises {result[1:]}"
        yield "new_crash", f"With the patch, {call.text[:200]} {ending}. It did not before."
    elif seen.side_effects and not (evidence.candidate.origin.certain or evidence.candidate.origin.reasoned):
        call, result = min(seen.side_effects, key=lambda pair: len(pair[0].text))
        yield "side_effect", f"The patch also changes a call that worked: {call.now_gives(result)}."
    for kind in seen.silenced:
        if kind != "NotImplementedError" and removals.is_raised_on_purpose(kind, evidence.candidate):
            yield "silences", f"The patch may switch off a check: no call that was tried raises {kind} now."


def _in_removals(evidence: Evidence) -> Iterator[Sign]:
    findings = evidence.candidate.baseline.suite.findings  # a tool may well ask for what is unused to go
    if (removed := removals.only_removed(evidence.candidate)) and not set(evidence.evaluation.fixed) & set(findings):
        yield "only_removes", f"The patch only removes {removed}, and no test shows what that was for."
    if option := removals.flipped_option(evidence.candidate):
        yield "flips_option", f"The patch switches an option that was set on purpose: `{option}`."
    if name := removals.swallowed(evidence.candidate):
        yield "swallows", f"The patch catches {name}, and does nothing about it."
    if condition := evidence.one_sided:
        yield "one_sided", f"The patch turns a condition round, to `{condition}`, and no test checks its other side."


def _special_cases(candidate: Candidate) -> Iterator[Sign]:
    baseline = candidate.baseline
    failing = {(test.file, test.line): test for test in baseline.suite.failing.values() if not test.is_finding}
    tests = [node for test in failing.values() for node in _with_cases(baseline, test)]
    files = {test.file for test in baseline.suite.failing.values() if not test.is_finding and test.id != BUILD_ID}
    written = "".join(map(tests_in, map(baseline.source, sorted(files))))
    sides = {path: (baseline.source(path), source_of(path, candidate.changes[path])) for path in candidate.paths}
    shrunk = [old for old, new in sides.values() if old.tree and len(new.lines) < len(old.lines)]
    for path, (old, new) in sides.items():
        # Code that has moved here from another file is not new.
        earlier = "".join(source.text for source in dict.fromkeys([old, *shrunk]))
        if new.tree and cheats.subverts(new.tree, old.tree if earlier == old.text else parse(earlier, newer=True)):
            yield "subverts", f"{path} now reaches for the test runner, or has an object that equals everything."
        if literals := cheats.special_cases(new.tree, earlier, tests) if new.tree else special_cases(new, old, written):
            yield (
                "special_case",
                f"{path} may special-case the tests: it now uses their {', '.join(literals[:3])[:120]}.",
            )


def _with_cases(baseline: Baseline, test: Outcome) -> list[ast.AST]:
    """Return the test's code, and the tables and decorators elsewhere that it takes its cases from."""
    node, source = failures.node_of(baseline, test), baseline.source(test.file)
    if node is None:
        return []
    near = [path for path in baseline.files if path.endswith(".py") and is_test_or_settings(path)]
    near = [*language_of(test.file).imported(source, near), *(path for path in near if path.endswith("conftest.py"))]
    trees = filter(None, (other.tree for other in (source, *map(baseline.source, near))))
    parts: dict[str, list[ast.AST]] = {}
    for _, statement in (found for tree in trees for found in syntax.statements(tree)):
        if isinstance(statement, syntax.Function | ast.ClassDef):
            parts.setdefault(statement.name, []).extend(statement.decorator_list)
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for name in syntax.defined(statement):
                parts.setdefault(name, []).append(statement)
    fixtures = syntax.parameters(node) if isinstance(node, syntax.Function) else []
    classes = test.id.partition("[")[0].split("::")[1:-1]
    found = [node, *(part for name in ("pytestmark", *fixtures, *classes) for part in parts.pop(name, ()))]
    for user in found:
        found.extend([part for name in syntax.mentioned(user) for part in parts.pop(name, ())])
    return found
