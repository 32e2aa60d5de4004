"""Acts on a library once the project has imported it, so that the probe never has to."""

import importlib.util
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .suppressed import install_hook

Callback = Callable[[Any], None]

# How long the import took, for each library that was waited for.
seconds_importing: dict[str, float] = {}


class _Finder:
    """Stands first on `sys.meta_path`, and runs the waiting callbacks once their module has been executed."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callback]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        # Taken off the list while the other finders are asked, or we would be asked again.
        callbacks = self.waiting.pop(name, None)
        if callbacks is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.waiting[name] = callbacks
        if spec and isinstance(spec.loader, SourceFileLoader | ExtensionFileLoader):
            execute = spec.loader.exec_module

            def execute_then_call(module: ModuleType) -> None:
                started = time.monotonic()
                execute(module)
                seconds_importing[name] = time.monotonic() - started
                for callback in self.waiting.pop(name, []):
                    install_hook(name, callback, module)

            spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def when_imported(name: str, callback: Callback) -> None:
    """Call `callback` with a module once that is imported, or at once if it already is."""
    if name in sys.modules:
        install_hook(name, callback, sys.modules[name])
        return
    _finder.waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class Replacements:
    """Puts stand-ins in the place of libraries' functions, and can take them all back."""

    def __init__(self) -> None:
        self.is_undone = self.has_failed = False
        self._originals: list[tuple[object, str, object]] = []

    def when_imported(self, name: str, callback: Callback) -> None:
        """Call `callback` once a module is imported, unless the replacements have been undone by then."""

        def unless_undone(module: Any) -> None:
            try:
                if not self.is_undone:
                    callback(module)
            except Exception:
                self.has_failed = True
                raise

        when_imported(name, unless_undone)

    def replace(self, owner: object, name: str, stand_in_for: Callable[[Any], object]) -> None:
        """Replace an attribute with what `stand_in_for` makes of its present value."""
        original = getattr(owner, name)
        setattr(owner, name, stand_in_for(original))
        self._originals.append((owner, name, original))

    def undo(self) -> None:
        self.is_undone = True
        while self._originals:
            setattr(*self._originals.pop())
