"""Lists the installed libraries that a project imports, so that a fork server can import them for it."""

import sys
from typing import Any

from .layout import is_project_code, package_of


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
