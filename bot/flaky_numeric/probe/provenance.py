"""For a trial outside the checkout: which of the files that it used may have come from the change."""

import contextlib
import filecmp
import os
import sys
from pathlib import Path
from typing import Any

from .layout import is_project_code
from .plan import Tree


class Provenance:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._checkout = tree, Path(tree.checkout)
        self._opened: set[str] = set()
        if tree.copied:
            sys.addaudithook(self._audit)

    def facts(self) -> dict[str, Any]:
        """The fields that it adds to the journal's `finish` event."""
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        imported = [file for file in files if isinstance(file, str)]
        # Under a launcher, the scratch folder lies inside the checkout.
        scratch = str(Path(self._tree.top).parent) + os.sep
        foreign = (
            file for file in imported if not file.startswith(scratch) and self._is_the_changes(Path(file))
        )
        used = {os.path.relpath(file, self._tree.top) for file in [*imported, *self._opened]}
        copied = set(self._tree.copied)
        return {
            "foreign": next(foreign, None),
            "copied_files_used": sorted(
                path for path in used if not copied.isdisjoint((path, *map(str, Path(path).parents)))
            ),
            "changed_modules_used": sorted(used.intersection(self._tree.changed_modules)),
        }

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen", "sqlite3.connect") and isinstance(arguments[0], str | Path):
            is_write_only = event == "open" and arguments[2] & os.O_WRONLY
            if arguments[0] and not is_write_only:
                self._opened.add(os.fspath(arguments[0]))

    def _is_the_changes(self, path: Path) -> bool:
        """Whether it lies in the checkout, or is an installed copy of a file that the change edits."""
        if path.is_relative_to(self._checkout) and is_project_code(str(path)):
            return True
        names = (name for name in self._tree.changed_modules if name.endswith(path.name))
        with contextlib.suppress(OSError):
            return any(
                path.stat().st_size and filecmp.cmp(path, self._checkout / name, shallow=False)
                for name in names
            )
        return False
