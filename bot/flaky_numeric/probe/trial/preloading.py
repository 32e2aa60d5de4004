"""Finds what a fork server can import for a trial: the installed libraries, or the project itself."""

import os
import sys
from pathlib import Path
from typing import Any

import pytest

from .. import project_hooks, settings
from ..protocol.handover import TRIAL_VARIABLE
from ..protocol.plan import Plan
from ..rng import generators
from ..rng.seeding import Seeding
from ..shared.paths import is_project_code, package_of
from . import server


class ImportedLibraries:
    """Lists the modules that are imported, until the project first sets an environment variable.

    A later library may read that variable on import, so it must not be imported ahead.
    """

    def __init__(self) -> None:
        self._names: list[str] = []
        self._is_listening = True
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # In the order in which the imports begin, so that a cycle is entered where the project entered it.
        self._names += [name] if self._is_listening else []

    def finish(self) -> list[str]:
        """Stop listening, and return the modules that belong to installed libraries."""
        self._is_listening = False
        files = (
            (name, getattr(sys.modules.get(name), "__dict__", {}).get("__file__")) for name in self._names
        )
        # pytest must be the first to import its plugins.
        return [name for name, file in files if "-packages" in str(file) and "pytest" not in name]

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("os.putenv", "os.unsetenv"):
            caller = sys._getframe(1)
            while caller.f_back and package_of(caller) in sys.stdlib_module_names:
                caller = caller.f_back
            self._is_listening &= not is_project_code(caller.f_code.co_filename)


class ProjectImports:
    """Imports the project in a fork server, and ends the process where a fork would not be safe.

    Create it before the conftests are imported, so that it sees all that they open and draw.
    """

    def __init__(self) -> None:
        self._open_files, self._random_state = server.open_files(), generators.capture_all()
        self._at_fork: tuple[dict[str, str], dict[str, str]] | None = None

    def serve(self, plan: Plan, config: pytest.Config, seeding: Seeding) -> None:
        """Run the plan's import statements, and fork for each trial. Return only in the children."""
        top = str(_top_of_package(Path(plan.root, plan.modules[0])))
        if config.option.importmode != "importlib" and top not in sys.path:
            sys.path.insert(0 if config.option.importmode == "prepend" else len(sys.path), top)
        if not project_hooks.acts_before_collection(config):
            exec("\n".join(plan.serve_after or ()), {})
        # All children would get the same numbers, where each process would have drawn its own.
        has_drawn = generators.drawn_from() or seeding.generators_made or seeding.entropy_requests
        if has_drawn or not server.is_safe_to_fork(self._open_files):
            os._exit(0)
        moved = generators.moved_since(self._random_state)
        server.fork_for_each_trial(seeded=self._random_state.keys() & moved)
        self._at_fork = _configuration()

    def check_configuration(self) -> None:
        """End this child if a variable or a setting has changed since the fork.

        What a hook or a module sets during collection may have been meant for the project's import.
        """
        if _configuration() != self._at_fork:
            os._exit(0)


def _configuration() -> tuple[dict[str, str], dict[str, str]]:
    """Return the environment's variables, without pytest's and the probe's, and the settings."""
    ignored = ("PYTEST_", TRIAL_VARIABLE)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    return variables, settings.snapshot()


def _top_of_package(module: Path) -> Path:
    """Return the folder that pytest puts on the path for a test module."""
    return next(folder for folder in module.parents if not (folder / "__init__.py").exists())
