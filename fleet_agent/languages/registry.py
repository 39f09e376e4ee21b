"""The supported languages. To add one, write its class and list it in `LANGUAGES`."""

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
    # Languages without their own class.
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
    """Return the parseable code in a file: a stub as Python, a Vue or Svelte component's scripts as TypeScript."""
    if source.path.endswith(".pyi"):
        return source_of(source.path.removesuffix("i"), source.content)
    if source.path.endswith((".vue", ".svelte")):
        parts = (script or f"/*{comment}*/" for script, comment in _SCRIPT_OR_COMMENT.findall(source.text))
        return source_of(f"{source.path}.ts", "\n".join(parts).encode())
    return source


@lru_cache(maxsize=512)
def outline(source: Source) -> list[Definition]:
    """Return the file's definitions, or [] if it is huge or minified."""
    if len(source.content) > MAX_TEXT_BYTES or is_minified(source.path, source.content):
        return []
    return language_of(source.path).outline(source)


@lru_cache(maxsize=2**17)
def is_test_or_settings(path: str) -> bool:
    """Return whether the path is a test, test configuration or CI file. A patch may not change those."""
    in_any = _TEST_OR_SETTINGS.search(path) or _CI.search(path)
    return bool(in_any) or any(language.is_test_or_settings(path) for language in LANGUAGES)


def is_test_file(path: str) -> bool:
    """Return whether the path is a test or test data, and not a setting, hook or mock that affects all tests."""
    name = path.rpartition("/")[2]
    is_setting = is_test_or_settings(name) and not _TEST_PATH.search(name)
    is_special = any(part.startswith(".") or part in ("__mocks__", "node_modules") for part in path.split("/"))
    return is_test_or_settings(path) and bool(_TEST_PATH.search(path)) and not is_setting and not is_special
