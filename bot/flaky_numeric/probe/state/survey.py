"""Finds the state that a trial's predecessors leave behind, and resets or forces it for the victims."""

import builtins
import contextlib
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import pytest

from ..protocol import events
from ..protocol.plan import Survey
from ..protocol.records import LeftState
from ..shared.paths import is_project_code
from ..suppressed import reported
from ..trial.observer import TrialWatcher
from ..watcher import Wrapper
from . import changes, objects
from .changes import State
from .file_writes import FileWrites
from .locator import Locator
from .snapshot import ARGUMENT, StateSnapshot

MAX_REPORTED = 500


class SurveyPlugin:
    """Carries out a `Survey`. It copies each module and fixture as it appears, before a test can reach it."""

    def __init__(self, survey: Survey, watcher: TrialWatcher, locator: Locator) -> None:
        self._survey, self._watcher, self._locator = survey, watcher, locator
        self._keys_to_reset = {state.key for state in survey.reset}
        self._recipes = [state.recipe for state in survey.force if state.recipe]
        self._own: dict[str, str] = {}
        """The files of the project's modules."""
        self._modules: dict[str, object] = {}
        self._held_by_tests: dict[str, object] = {}
        self._snapshot = StateSnapshot(self._own.__contains__)
        self._variables: dict[str, str] = {}
        self._values_ever_set = set(os.environ.values())
        sys.addaudithook(self._audit)
        self._files: FileWrites | None = None
        self._victims_fixtures: set[str] = set()
        self._import: Callable[..., Any] = builtins.__import__
        self._imports_running = 0
        self._to_reset: list[State] | None = None
        self._to_force: list[str] = []
        self._to_locate = [state.key for state in survey.locate]
        self._has_reported = False
        self._left: dict[str, LeftState] = {}
        self._is_collecting = True
        if survey.from_imports:
            # A library may read a variable only once, when it is imported.
            for recipe in filter(changes.is_of_variable, self._recipes):
                changes.force(recipe, self._roots)
            self._begin()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._is_collecting = False
        for item in filter(self._watcher.is_examined, session.items):
            self._victims_fixtures.update(getattr(item, "fixturenames", ()))
            parameters = getattr(getattr(item, "callspec", None), "params", {})
            for name, value in parameters.items():
                # A class or a function has a better name in its module.
                if not objects.is_a(value, type, FunctionType):
                    self._held_by_tests.setdefault(ARGUMENT + name, value)
        if not self._survey.from_imports:
            self._begin()
        assert self._files
        self._files.watch_native_writers()
        self._remember(self._roots())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        outcome = yield
        if fixturedef.scope != "function" and fixturedef.argname in self._victims_fixtures:
            if not outcome.excinfo:
                self._held_by_tests[ARGUMENT + fixturedef.argname] = outcome.get_result()
            # All of the roots, since `setUpClass` puts its objects into the test's class.
            if self._to_reset is None:
                self._remember(self._roots())
            self._force()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        is_victim = self._watcher.is_examined(item)
        is_to_report = is_victim and not (self._has_reported or self._keys_to_reset or self._recipes)
        with self._following_setters() if is_to_report else contextlib.nullcontext():
            yield
        if is_victim and self._to_force:
            self._watcher.journal.write(events.Refusal("the state to be forced does not exist"))
        if is_to_report:
            self._has_reported = True
            self._left = {state.key: self._reported(state) for state in self._states()[:MAX_REPORTED]}
            self._watcher.journal.write(events.Left(tuple(self._left.values())))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        left, self._left = self._left, {}
        with self._following_setters() if left else contextlib.nullcontext():
            yield
        revised = {
            key: replace(left[key], change=replace(left[key].change, by_test_code=False))
            for key, state in self._locator.watched.items()
            if key in left and left[key].change.by_test_code and state.write and not state.write.by_test_code
        }
        if revised:
            self._watcher.journal.write(events.Left(tuple((left | revised).values())))

    @contextlib.contextmanager
    def _following_setters(self) -> Iterator[None]:
        """Follow the victim too, whose own call of a setter may fail to undo what was left."""
        self._locator.follow_setters()
        try:
            yield
        finally:
            self._locator.stop()

    def before_victim(self) -> None:
        """Reset and force the state that the survey names."""
        if self._to_reset is None:
            builtins.__import__ = self._import
            states = self._states() if self._keys_to_reset else []
            self._to_reset = [state for state in states if state.key in self._keys_to_reset]
        for state in self._to_reset:
            # If the reset fails, the victim still fails, and the state is not named as the cause.
            with reported("resetting leftover state"):
                state.reset()
        self._to_force = list(self._recipes)
        self._force()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.putenv":
            self._values_ever_set.add(os.fsdecode(arguments[1]))

    def _force(self) -> None:
        self._to_force = [recipe for recipe in self._to_force if not changes.force(recipe, self._roots)]

    def _begin(self) -> None:
        self._variables = dict(os.environ)
        self._files = FileWrites(self._locator.write_at, self._watcher.relative)
        self._remember(self._roots())
        self._import = builtins.__import__
        vars(builtins).update(__import__=self._importing)

    def _importing(self, name: str, importer: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Import a module, and copy what it brings. What a library does to itself on import is no change."""
        if self._is_collecting and self._keys_to_reset and name not in sys.modules:
            for state in changes.of_variables(self._variables):
                if state.key in self._keys_to_reset:
                    state.reset()
        count = len(sys.modules)
        self._imports_running += 1
        try:
            return self._import(name, kwargs.pop("globals", importer), *args, **kwargs)
        finally:
            self._imports_running -= 1
            if len(sys.modules) != count and (
                not self._imports_running or self._is_test_file((importer or {}).get("__file__"))
            ):
                known = set(self._modules)
                self._remember({name: root for name, root in self._roots().items() if name not in known})

    def _remember(self, roots: dict[str, object]) -> None:
        with self._locator.paused():
            self._snapshot.remember(roots)
            for key in list(self._to_locate):
                if watched := changes.watched(key, self._roots()):
                    self._to_locate.remove(key)
                    self._locator.watched[key] = watched

    def _roots(self) -> dict[str, object]:
        """Return the objects to walk from. Order matters: an object is named after its first nearest root."""
        # `sys.modules` has them in the order in which their imports ended.
        for name in list(sys.modules):
            if name in self._modules:
                continue
            for part in _with_packages(name):
                if part not in self._modules and objects.is_a(module := sys.modules.get(part), ModuleType):
                    self._add(part, module)
        own = {name: self._modules[name] for name in sorted(self._own, key=self._is_the_tests)}
        return self._held_by_tests | own | self._modules

    def _add(self, name: str, module: object) -> None:
        self._modules[name] = module
        file = objects.attributes(module).get("__file__")
        if type(file) is str and is_project_code(file) and not name.startswith(("flaky_numeric", "__main__")):
            self._own[name] = file

    def _is_the_tests(self, root: str) -> bool:
        return root not in self._modules or self._is_test_file(self._own.get(root))

    def _is_test_file(self, file: object) -> bool:
        return type(file) is str and is_project_code(file) and self._locator.is_test_code(file)

    def _states(self) -> list[State]:
        assert self._files
        self._files.is_on = False
        differences = self._snapshot.differences(self._roots())
        return [
            *changes.of_variables(self._variables),
            *changes.of_compilers(),
            *self._files.states(),
            *changes.of_objects(differences, self._is_the_tests, self._values_ever_set),
        ]

    def _reported(self, state: State) -> LeftState:
        write = state.write or self._locator.write_of(state.key)
        if write and not state.may_be_written_by(linecache.getline(write.path, write.line)):
            write = write._replace(by_test_code=False)
        change = write.added_to(state.change, self._watcher.relative) if write else state.change
        return LeftState(state.key, change, state.recipe)


def _with_packages(name: str) -> list[str]:
    """Name a module's packages and itself.

    The outermost is first, so that what a package exports is named after it.
    """
    parts = name.split(".")
    return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]
