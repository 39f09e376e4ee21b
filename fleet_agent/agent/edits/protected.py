"""What a patch may do to tests and manifests: add to them, and change nothing that is there."""

import re
from collections import Counter
from dataclasses import dataclass

from fleet_agent.agent.context.visible import Visible
from fleet_agent.agent.edits.draft import Draft, EditError, text_of
from fleet_agent.agent.edits.imports import bindings_of
from fleet_agent.agent.edits.limits import place_refusal, source_refusal
from fleet_agent.agent.edits.losses import loose_lines
from fleet_agent.core.source import Source, differences
from fleet_agent.diagnosis.site import Scope
from fleet_agent.languages.manifests import added_dependencies, manifest_of
from fleet_agent.languages.registry import is_test_file, language_of, outline

_AFFECTS_OTHER_TESTS = re.compile(r"\bautouse\b|\bpytestmark\b|\bpytest_plugins\b|\.only\b|\bTestMain\b")


@dataclass(frozen=True)
class LeftOut:
    """An edit that the model made and the patch may not contain."""

    path: str
    reason: str
    is_proposal: bool = False  # it changes a test, and is delivered apart
    text: str | None = None  # of a proposal: the file's text, or None to delete it


def write_refusal(path: str, visible: Visible, scope: Scope) -> str:
    """Return why a reply may not write there at all."""
    is_manifest = manifest_of(path) and path in visible.baseline.files
    if scope.entries or not (is_manifest or is_test_file(path)):
        return source_refusal(path, visible, scope)
    if visible.source(path).text != visible.baseline.source(path).text:
        return "part of it is hidden"
    return place_refusal(path, visible)


def left_out_of(path: str, draft: Draft, scope: Scope) -> LeftOut | None:
    """Return why the file's new text stays out of the patch, if it does."""
    old, new = draft.visible.baseline.source(path), draft.source(path)
    if scope.entries or (old.text == new.text and draft.exists(path)):
        return None
    if is_test_file(path) and not manifest_of(path):
        if scope.update_tests or (draft.exists(path) and _only_adds(old, new)):
            return None
        reason = "existing tests may not change, so this is set apart as a proposal, which counts with --update-tests"
        return LeftOut(path, reason, is_proposal=True, text=draft.texts[path])
    manifest = manifest_of(path)
    if not manifest or path not in draft.visible.baseline.files or added_dependencies(path, old.text, new.text):
        return None
    try:
        if draft.exists(path):
            manifest.read(new.text)
    except ValueError as error:
        raise EditError(f"With your edit, {path} does not parse: {error}.") from None
    return LeftOut(path, "a dependency may be added by name, and its other settings may not change")


def _only_adds(old: Source, new: Source) -> bool:
    """Return whether the old tests are all there as they were. One may gain lines at its end."""
    if not old.text.strip():
        return not re.search(r"\.only\b|\bTestMain\b", new.text)
    if not language_of(old.path).suffixes:  # a line that is added to expected data changes what is expected
        return False
    if len(_AFFECTS_OTHER_TESTS.findall(new.text)) > len(_AFFECTS_OTHER_TESTS.findall(old.text)):
        return False
    if not bindings_of(old).items() <= bindings_of(new).items():
        return False
    if any(start < end for start, end, _, _ in differences(loose_lines(old), loose_lines(new))):
        return False
    counts = Counter(found.name for found in outline(old))
    for found in (found for found in outline(old) if found.kind != "import"):
        text = text_of(old, found.header if found.kind == "class" else found.lines)
        versions = [text_of(new, other.lines) for other in outline(new) if other.name == found.name]
        if len(versions) != counts[found.name] or not any(version.startswith(text) for version in versions):
            return False
    return True
