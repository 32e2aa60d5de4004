"""Makes a run on the base revision import the base's code, even through an editable install.

It is copied onto `PYTHONPATH` as `sitecustomize`, so that the processes that tests start are covered too.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

CHECKOUT_VARIABLE = "FLAKY_NUMERIC_CHECKOUT"
WORKTREE_VARIABLE = "FLAKY_NUMERIC_WORKTREE"
SCRATCH_VARIABLE = "FLAKY_NUMERIC_SCRATCH_FOLDER"


class Redirect:
    """Stands on `sys.meta_path`, and loads from the worktree what would have come from the checkout."""

    def __init__(self, checkout: Path, worktree: Path, scratch: Path) -> None:
        self._checkout, self._worktree, self._scratch = checkout, worktree, scratch

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :])
        specs = (finder.find_spec(name, path, target) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or not spec.origin or not spec.has_location:
            return spec
        moved = self.moved(spec.origin)
        if moved == spec.origin:
            return spec
        if not Path(moved).exists():
            raise ModuleNotFoundError(f"No module named {name!r} in the base revision", name=name)
        return importlib.util.spec_from_file_location(name, moved)

    def moved(self, place: str) -> str:
        """Return the worktree's counterpart of a path in the checkout, and any other path as it is."""
        path = Path(os.path.realpath(place))
        # An environment may lie inside the checkout, and so may the folder with the worktree and the probe.
        is_in_scratch = path.is_relative_to(self._scratch)
        is_elsewhere = "-packages" in place or is_in_scratch or _is_interpreters(path)
        if is_elsewhere or not path.is_relative_to(self._checkout):
            return place
        return str(self._worktree / path.relative_to(self._checkout))


def _is_interpreters(path: Path) -> bool:
    return any(part.startswith("python3") for part in path.parts) and path.is_relative_to(sys.base_prefix)


def _install() -> None:
    folders = (Path(os.environ[name]) for name in (CHECKOUT_VARIABLE, WORKTREE_VARIABLE, SCRATCH_VARIABLE))
    redirect = Redirect(*folders)
    # pytest's importer goes in front of ours, and searches these folders itself.
    sys.path[:] = map(redirect.moved, sys.path)
    sys.meta_path.insert(0, redirect)

    rest = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    shadowed = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if shadowed and shadowed.loader:
        shadowed.loader.exec_module(importlib.util.module_from_spec(shadowed))


if __name__ == "sitecustomize":
    _install()
