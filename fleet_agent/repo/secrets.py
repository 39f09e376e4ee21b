"""A run's secrets, so that no request, stored record or printed line holds one.

A file is scanned only once something of it is about to be shown. Its secrets are then masked wherever they turn up.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from fleet_agent.core.outcome import Outcome
from fleet_agent.repo.secret_patterns import MASK, Masks, is_secret_file, listed_values, named_secrets, shaped_secrets
from fleet_agent.sandbox.protocol import Job, Report

_TEST = re.compile(r"(^|/)((tests?|__tests__|spec|fixtures|testdata)/|test_|(conftest|tests)\.py)|[._](test|spec)\.")
_MAX_BYTES, _MAX_VALUES = 2**18, 2000
_RECOGNISABLE = 10  # characters of a secret


def secret_values(files: Mapping[str, bytes], included: Collection[str]) -> tuple[str, ...]:
    """Return the values in the files of secrets and the `--include` files, which the sandbox itself masks."""
    values: list[str] = []
    for path in (path for path in files if is_secret_file(path) or path in included):
        content = files[path]
        if len(content) <= _MAX_BYTES and b"\0" not in content:
            values += listed_values(path, content.decode(errors="replace"))
    return tuple(dict.fromkeys(values))[:_MAX_VALUES]


def secrets_in(path: str, text: str) -> Masks:
    """Return a file's secrets. What a test calls a password is a fixture, so there only a value's shape counts."""
    if _TEST.search(path) and not is_secret_file(path):
        return shaped_secrets(text)
    return shaped_secrets(text) | named_secrets(text, path)


def shown_patch(patch: Path) -> str:
    """Return a patch file's text as it may be shown. The file itself must apply, so it keeps the lines' secrets."""
    return Secrets({}).mask(patch.read_bytes().decode(errors="replace"))


class Secrets:
    """Sandboxes' threads share this, so its tables are copied before they are looped over."""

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
        if _TEST.search(path) and not is_secret_file(path):
            self._tests.append(text)
        if masks := secrets_in(path, text):
            self._masks |= masks
            lines = set(_replaced(text, masks).splitlines()) - set(text.splitlines())
            self._masked_lines |= {line.strip() for line in lines}

    def mask(self, text: str) -> str:
        """Return the text without the secrets that are known, or that it shows to be such."""
        named = {old: new for old, new in named_secrets(text).items() if not any(old in test for test in self._tests)}
        return _replaced(text, named | self._masks | shaped_secrets(text))

    def is_masked_line(self, line: str) -> bool:
        """Return whether this is a line of a file as it is shown, with a mask in place of its secret."""
        return MASK in line and line.strip() in self._masked_lines

    def masked_report(self, job: Job, report: Report) -> Report:
        """Return the report without the secrets of the files that a failing test used, or that the command names."""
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


def _replaced(text: str, masks: Masks) -> str:
    for secret in sorted(masks, key=len, reverse=True):
        text = text.replace(secret, masks[secret])
        if masks[secret] == MASK and len(secret) >= 2 * _RECOGNISABLE:
            text = _without_ends(text, secret)
    return text


def _without_ends(text: str, secret: str) -> str:
    """Mask the start and the end of a long secret, which are what a shortened line or value keeps of it."""
    if secret[:_RECOGNISABLE] in text or secret[-_RECOGNISABLE:] in text:
        for size in range(len(secret) - 1, _RECOGNISABLE - 1, -1):
            text = text.replace(secret[:size], MASK).replace(secret[-size:], MASK)
    return text
