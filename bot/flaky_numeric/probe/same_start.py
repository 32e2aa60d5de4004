"""Starts each victim of a shared process as the first one started, so that none inherits another's state."""

import pytest

from . import generators, settings
from .watcher import Wrapper


class SameStart:
    def __init__(self) -> None:
        self._random_state: generators.RawState | None = None
        self._settings: dict[str, str] = {}

    def restore(self) -> None:
        """Call it before each victim."""
        if self._random_state is None:
            self._take()
        else:
            settings.restore(self._settings)
            generators.restore(generators.encode(generators.with_late_starters(self._random_state)))

    def _take(self) -> None:
        self._random_state, self._settings = generators.capture_all(), settings.snapshot()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[object]") -> Wrapper:
        yield
        # Each victim would have set up a wider fixture too, had it been the first.
        if self._random_state is not None and fixturedef.scope != "function":
            self._take()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        """What such a fixture has set ends with it."""
        before = settings.snapshot()
        yield
        undone = settings.changes(before, settings.snapshot())
        self._settings = {
            name: value for name, value in (self._settings | undone).items() if value is not None
        }
