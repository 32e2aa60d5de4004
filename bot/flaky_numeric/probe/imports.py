"""Acts on a library once the project has imported it, so that the probe never has to."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

Callback = Callable[[Any], None]


class _Finder:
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
        if spec and isinstance(spec.loader, SourceFileLoader):
            execute = spec.loader.exec_module

            def execute_then_call(module: ModuleType) -> None:
                execute(module)
                for callback in self.waiting.pop(name, []):
                    _call(callback, module)

            spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


_finder = _Finder()


def when_imported(name: str, callback: Callback) -> None:
    if name in sys.modules:
        _call(callback, sys.modules[name])
        return
    _finder.waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _call(callback: Callback, module: ModuleType) -> None:
    # The callbacks reach for private names, which another version may lack.
    with contextlib.suppress(Exception):
        callback(module)
