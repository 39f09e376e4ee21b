"""Deciding which tests are affected by a variable or a server that a shared fixture could not find."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from .misses import MissRecorder

Hook = Generator[None, Any, None]
Misses = dict[tuple[str, str], dict[str, Any]]

# Fixtures often check these and carry on: they read an opt-out variable, or poll a server that they have just started.
_OFTEN_OPTIONAL = ("variable", "server")


class FixtureMissRecorder(MissRecorder):
    """A pytest plugin that keeps a shared fixture's misses away from whichever test happens to run first or last.

    If the fixture fails, they count for every test that needs it. Otherwise a variable counts only for the tests that
    take the fixture as an argument. The host checks the others by running them with a placeholder for the variable.
    """

    def __init__(self, root: str, scratch: str) -> None:
        super().__init__(root, scratch)
        self._of_fixture: dict[str, Misses] = {}
        self._failed_fixtures: set[str] = set()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Hook:
        earlier = set(self._found)
        error = (yield).excinfo
        if fixturedef.scope != "function":
            self._of_fixture[fixturedef.argname] = self._take_since(earlier)
            if error:
                self._failed_fixtures.add(fixturedef.argname)
            else:
                self._failed_fixtures.discard(fixturedef.argname)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: Any) -> Hook:
        self._add_misses_of_fixtures(item)
        earlier = set(self._found)
        error = (yield).excinfo
        if not error:  # a clean-up that worked cannot be why the test failed
            self._take_since(earlier)

    def _add_misses_of_fixtures(self, item: Any) -> None:
        arguments = getattr(getattr(item, "_fixtureinfo", None), "argnames", ())
        for fixture in getattr(item, "fixturenames", ()):
            for (kind, name), miss in self._of_fixture.get(fixture, {}).items():
                if fixture in self._failed_fixtures or (kind == "variable" and fixture in arguments):
                    self._found.setdefault((kind, name), miss)

    def _take_since(self, earlier: set[tuple[str, str]]) -> Misses:
        """Remove and return the variables and servers that were missed after the `earlier` ones."""
        keys = [(kind, name) for kind, name in self._found if kind in _OFTEN_OPTIONAL and (kind, name) not in earlier]
        misses = {key: self._found.pop(key) for key in keys}
        return {(kind, name): miss for (kind, name), miss in misses.items() if name not in self._patched}
