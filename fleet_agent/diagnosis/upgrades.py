"""Find recently upgraded dependencies that the failing code imports."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from fleet_agent.core.baseline import Baseline, source_of
from fleet_agent.languages.registry import outline
from fleet_agent.repo import git_log
from fleet_agent.repo.change import hunks_between
from fleet_agent.repo.git import GitError
from fleet_agent.repo.workspace import Workspace

_MANIFEST = re.compile(
    r"(^|/)([^/]*requirements[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)|pyproject\.toml|setup\.(cfg|py)"
    r"|package\.json|go\.mod|Cargo\.toml)$"
)
# As in `name[extra]>=2,<3`, `"name": "^2.0"`, `name = { version = "2" }` and `host/name v2.0.0`.
_REQUIREMENT = re.compile(
    r"""(?<![\w.-])(?!version\b)([A-Za-z][\w.-]*)(?:\[[\w, -]*\])?"""
    r"""(?:"?[ \t]*[:=][ \t]*(?:\{ ?version ?= ?)?["']|[ \t]*(?=[<>~!=]=|[<>])|[ \t]+(?=v\d))"""
    r"""((?:[<>~!=^v]*[ \t]?\d[\w.*]*(?:, ?(?=[<>!]))?)+)"""
)
_MAX_UPGRADES = 3


def find_upgrades(workspace: Workspace, baseline: Baseline, given: str | None) -> tuple[str, ...]:
    """Return a sentence for each one, with its old and new version and the commit that changed it."""
    manifests = [path for path in baseline.files if _MANIFEST.search(path) and path not in workspace.included]
    if not manifests:
        return ()
    imported = cache(partial(_imported_words, baseline))  # usually no version has changed, and no file need be outlined
    latest: dict[str, str] = {}  # by the dependency's name
    test_files = {test.file for test in baseline.suite.failing.values()}
    with suppress(GitError):
        for base in git_log.bases(workspace.repo, given):
            for name, sentence in _upgrades(workspace, baseline, manifests, base.commit, imported):
                latest.setdefault(name, sentence)
            if test_files.intersection(git_log.changed_since(workspace.repo, base.commit)):
                break  # upgrades from before the tests were last changed cannot be the cause
    return tuple(latest.values())[:_MAX_UPGRADES]


def _upgrades(
    workspace: Workspace, baseline: Baseline, manifests: list[str], base: str, imported: Callable[[], set[str]]
) -> Iterator[tuple[str, str]]:
    for path, content in git_log.contents_at(workspace.repo, base, manifests).items():
        now = baseline.source(path)
        for hunk in hunks_between(source_of(path, content), now):
            old = dict(_REQUIREMENT.findall(hunk.old))
            for name, version in _REQUIREMENT.findall(hunk.new):
                if old.get(name, version) != version and _normalized(name) in imported():
                    commit = git_log.author_of(workspace.repo, base, path, now.content, hunk.lines)
                    yield name, f"{name} went from {old[name]} to {version} in {path} ({commit})."


def _imported_words(baseline: Baseline) -> set[str]:
    """Return the words in the imports of the files that the failing tests reach."""
    tests = baseline.suite.failing.values()
    paths = {path for test in tests for path in (test.file, *test.covered, *(path for path, _ in test.frames))}
    imports = ((source, d) for source in map(baseline.source, paths) for d in outline(source) if d.kind == "import")
    texts = (source.between(found.lines.start, found.lines.stop - 1) for source, found in imports)
    return {_normalized(word) for text in texts for word in re.findall(r"[\w-]+", text)}


def _normalized(name: str) -> str:
    return name.lower().replace("-", "_")
