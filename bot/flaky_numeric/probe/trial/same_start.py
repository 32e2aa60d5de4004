"""Starts each victim of a shared process as the first one started, so that none inherits another's state."""

import pytest

from .. import settings
from ..rng import generators
from ..settings.snapshots import Snapshots
from ..watcher import Wrapper


class SameStart:
    """Takes the settings and the random state before the first victim, and restores them for the others."""

    def __init__(self) -> None:
        self._snapshots = Snapshots()
        self._random_state: generators.RawState | None = None
        self._settings: dict[str, str] = {}

    def restore(self, is_seeded: bool) -> None:
        """Restore the first victim's state.

        Call it before each victim; a seeded one needs no random state.
        """
        if self._random_state is None:
            self._take()
            return
        if self._snapshots.take() != self._settings:
            settings.restore(self._settings)
        if not is_seeded:
            generators.restore(generators.encode(generators.with_late_starters(self._random_state)))

    def _take(self) -> None:
        self._random_state, self._settings = generators.capture_all(), self._snapshots.take()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[object]") -> Wrapper:
        yield
        # Each victim would have set up a wider fixture too, had it been the first.
        if self._random_state is not None and fixturedef.scope != "function":
            self._take()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        """Stop restoring the settings that a wider fixture has undone in its teardown."""
        before = self._snapshots.take()
        yield
        undone = settings.changes(before, self._snapshots.take())
        self._settings = {
            name: value for name, value in (self._settings | undone).items() if value is not None
        }
