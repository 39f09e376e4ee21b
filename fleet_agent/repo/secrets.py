"""Keep secrets out of model requests, stored runs and terminal output.

A file is scanned just before any part of it is shown. From then on, its secrets are masked wherever they appear.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from fleet_agent.core.outcome import Outcome
from fleet_agent.repo.secret_patterns import MASK, Masks, is_secret_file, listed_values, named_secrets, shaped_secrets
from fleet_agent.sandbox.protocol import Job, Report

_TEST_PATH = re.compile(
    r"(^|/)((tests?|__tests__|spec|fixtures|testdata)/|test_|(conftest|tests)\.py)|[._](test|spec)\."
)
_MAX_BYTES, _MAX_VALUES = 2**18, 2000
_MIN_FRAGMENT = 10  # this many characters from either end of a secret are masked too


def secret_values(files: Mapping[str, bytes], included: Collection[str]) -> tuple[str, ...]:
    """Return the values in secrets files and `--include` files. The sandbox masks these itself."""
    values: list[str] = []
    for path in (path for path in files if is_secret_file(path) or path in included):
        content = files[path]
        if len(content) <= _MAX_BYTES and b"\0" not in content:
            values += listed_values(path, content.decode(errors="replace"))
    return tuple(dict.fromkeys(values))[:_MAX_VALUES]


def secrets_in(path: str, text: str) -> Masks:
    """Return masks for a file's secrets. Passwords in tests are fixtures, so only known formats count there."""
    if _TEST_PATH.search(path) and not is_secret_file(path):
        return shaped_secrets(text)
    return shaped_secrets(text) | named_secrets(text, path)


def shown_patch(patch: Path) -> str:
    """Return a patch file's text with secrets masked. The file itself is not masked, because it must apply."""
    return Secrets({}).mask(patch.read_bytes().decode(errors="replace"))


class Secrets:
    """The secrets found so far. Threads share this object, so its tables are copied before they are iterated."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files
        self._masks: Masks = {}
        self._masked_lines: set[str] = set()
        self._tests: list[str] = []
        self._scanned: set[str] = set()

    def scan(self, path: str) -> None:
        """Learn the secrets in one of the repository's files."""
        if path not in self._scanned and path in self._files:
            self.scan_version(path, self._files[path])
            self._scanned.add(path)

    def scan_version(self, path: str, content: bytes) -> None:
        """Learn the secrets in any version of a file."""
        if b"\0\0" in content:
            return
        text = content[: 4 * _MAX_BYTES].decode(errors="replace")
        if _TEST_PATH.search(path) and not is_secret_file(path):
            self._tests.append(text)
        if masks := secrets_in(path, text):
            self._masks |= masks
            lines = set(_apply_masks(text, masks).splitlines()) - set(text.splitlines())
            self._masked_lines |= {line.strip() for line in lines}

    def mask(self, text: str) -> str:
        """Return the text with known secrets masked, and any new ones that are found in it."""
        named = {old: new for old, new in named_secrets(text).items() if not any(old in test for test in self._tests)}
        return _apply_masks(text, named | self._masks | shaped_secrets(text))

    def is_masked_line(self, line: str) -> bool:
        """Return whether this is a line of a file in which a secret was masked."""
        return MASK in line and line.strip() in self._masked_lines

    def masked_report(self, job: Job, report: Report) -> Report:
        """Return the report with secrets masked. First scan the files used by failing tests or the command."""
        failing = [test for test in report.outcomes.values() if test.failing]
        for test in failing:
            for path in (test.file, *test.covered, *test.opened, *(path for path, _ in test.frames)):
                self.scan(path)
        for word in re.findall(r"[\w./-]+", job.command):
            self.scan(word.removeprefix("./"))
        outcomes = {**report.outcomes, **{test.id: self._masked_outcome(test) for test in failing}}
        screened = tuple(
            each.model_copy(update={"failure": self._masked_outcome(each.failure)}) if each.failure else each
            for each in report.screened
        )
        return replace(report, outcomes=outcomes, screened=screened, output=self.mask(report.output))

    def _masked_outcome(self, test: Outcome) -> Outcome:
        masked = {
            "message": self.mask(test.message),
            "printed": self.mask(test.printed),
            "cause": self.mask(test.cause),
            "compared": test.compared and tuple(map(self.mask, test.compared)),
            "variables": tuple((path, line, self.mask(text)) for path, line, text in test.variables),
        }
        return test.model_copy(update=masked)


def _apply_masks(text: str, masks: Masks) -> str:
    for secret in sorted(masks, key=len, reverse=True):
        text = text.replace(secret, masks[secret])
        if masks[secret] == MASK and len(secret) >= 2 * _MIN_FRAGMENT:
            text = _mask_fragments(text, secret)
    return text


def _mask_fragments(text: str, secret: str) -> str:
    """Mask the start and the end of a long secret, which are what a shortened line or value keeps of it."""
    if secret[:_MIN_FRAGMENT] in text or secret[-_MIN_FRAGMENT:] in text:
        for size in range(len(secret) - 1, _MIN_FRAGMENT - 1, -1):
            text = text.replace(secret[:size], MASK).replace(secret[-size:], MASK)
    return text
