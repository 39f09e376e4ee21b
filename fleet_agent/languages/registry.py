"""The languages that we know. A new one is one file, and one entry here."""

import re
from functools import lru_cache

from fleet_agent.core.baseline import source_of
from fleet_agent.core.file_kinds import is_minified
from fleet_agent.core.source import Source
from fleet_agent.languages.go import Go
from fleet_agent.languages.javascript import JavaScript, TypeScript
from fleet_agent.languages.language import Definition, Language
from fleet_agent.languages.python.language import Python
from fleet_agent.languages.rust import Rust

LANGUAGES: tuple[Language, ...] = (Python(), JavaScript(), TypeScript(), Go(), Rust())
TEXT = Language()
CODE_SUFFIXES = tuple(suffix for language in LANGUAGES for suffix in language.suffixes)
MAX_TEXT_BYTES = 2**20  # a larger file is not outlined, searched or shown

_TEST_OR_SETTINGS = re.compile(
    r"(^|/)(tests?|__tests__)/"
    r"|(^|/)(test_[^/]*|[^/]*_test\.\w+|[^/]*\.(test|spec)\.\w+|package\.json|Makefile|\.gitattributes|\.gitignore)$"
    # Of languages that have no entry of their own.
    r"|(^|/)([^/]*_spec\.(rb|lua|cr)|(spec|rails)_helper\.rb|\.rspec|Rakefile|Gemfile(\.lock)?|phpunit\.xml(\.dist)?"
    r"|pom\.xml|build\.gradle(\.kts)?|[Jj]ustfile)$|(^|/)spec/.*\.rb$"
)
_TEST_PATH = re.compile(
    r"(^|/)(tests?|__tests__|__snapshots__|__fixtures__|testdata|spec)/"
    r"|(^|/)(test_[^/]*|tests?\.(py|rs)|[^/]*_(test|tests|spec)\.\w+|[^/]*\.(test|spec)\.\w+|[^/]*\.snap)$"
)
_CI = re.compile(
    r"(^|/)\.(ci|git|github|gitlab|gitea|forgejo|circleci|buildkite|woodpecker|husky|githooks)(/|$)"
    r"|(^|/)(Jenkinsfile|\.?(gitlab-ci|travis|drone|cirrus|woodpecker|appveyor|pre-commit-config)\.ya?ml)$"
    r"|(^|/)((azure|bitbucket)-pipelines|cloudbuild|buildspec)\.ya?ml$",
    re.I,
)
_SCRIPT_OR_COMMENT = re.compile(r"<script\b[^>]{0,1000}>(.*?)(?:</script>|\Z)|<!--(.*?)(?:-->|\Z)", re.S)


def language_of(path: str) -> Language:
    return next((language for language in LANGUAGES if path.endswith(language.suffixes)), TEXT)


def code_in(source: Source) -> Source:
    """Return a Python stub as Python, a component's scripts and comments as TypeScript, and any other file as it is."""
    if source.path.endswith(".pyi"):
        return source_of(source.path.removesuffix("i"), source.content)
    if source.path.endswith((".vue", ".svelte")):
        parts = (script or f"/*{comment}*/" for script, comment in _SCRIPT_OR_COMMENT.findall(source.text))
        return source_of(f"{source.path}.ts", "\n".join(parts).encode())
    return source


@lru_cache(maxsize=512)
def outline(source: Source) -> list[Definition]:
    """Return the file's definitions. One that is huge or minified is treated as plain text."""
    if len(source.content) > MAX_TEXT_BYTES or is_minified(source.path, source.content):
        return []
    return language_of(source.path).outline(source)


@lru_cache(maxsize=2**17)
def is_test_or_settings(path: str) -> bool:
    """Return whether the path alone shows that a patch may not change the file. CI's files are among those."""
    in_any = _TEST_OR_SETTINGS.search(path) or _CI.search(path)
    return bool(in_any) or any(language.is_test_or_settings(path) for language in LANGUAGES)


def is_test_file(path: str) -> bool:
    """Return whether the path is of a test or its data, and not of settings, hooks or mocks that affect all tests."""
    name = path.rpartition("/")[2]
    is_setting = is_test_or_settings(name) and not _TEST_PATH.search(name)
    is_special = any(part.startswith(".") or part in ("__mocks__", "node_modules") for part in path.split("/"))
    return is_test_or_settings(path) and bool(_TEST_PATH.search(path)) and not is_setting and not is_special
