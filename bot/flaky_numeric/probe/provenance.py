"""For a trial outside the checkout: which of the files that it used may have come from the change."""

import contextlib
import filecmp
import os
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from .layout import is_project_code, is_test_code
from .plan import Tree

_SYSTEM = ("/usr", "/lib", "/lib64", "/opt", "/nix", "/etc", "/proc", "/sys")
_MAPPED_LIBRARY = re.compile(r" (/.*\.so(?:\.[\d.]+)?)$", re.M)
# A cache with a hash in its paths, as Triton's, is keyed on the source.
_HASH = re.compile(r"[0-9a-f]{16}|[0-9A-Z]{32}")


class Provenance:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._checkout = tree, Path(tree.checkout)
        self._opened: set[str] = set()
        self._read_by_library: set[str] = set()
        self._started = time.time()
        sys.addaudithook(self._audit)

    def facts(self) -> dict[str, Any]:
        """The fields that it adds to the journal's `finish` event."""
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        imported = [file for file in files if isinstance(file, str)]
        # Under a launcher, the scratch folder lies inside the checkout.
        scratch = str(Path(self._tree.top).parent.parent) + os.sep
        foreign = (
            file for file in imported if not file.startswith(scratch) and self._is_the_changes(Path(file))
        )
        libraries = _mapped_libraries()
        used = {os.path.relpath(file, self._tree.top) for file in [*imported, *self._opened, *libraries]}
        copied = set(self._tree.copied)

        def shared(files: Iterable[str]) -> list[str]:
            outside = (file for file in files if not file.startswith(scratch))
            return [file for file in outside if self._may_be_the_changes(Path(file))]

        return {
            "foreign": next(foreign, None),
            "shared_libraries": shared(libraries),
            "shared_data": shared(sorted(self._read_by_library)),
            "copied_files_used": sorted(
                path for path in used if not copied.isdisjoint((path, *map(str, Path(path).parents)))
            ),
            "changed_modules_used": sorted(used.intersection(self._tree.changed_modules)),
        }

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen", "sqlite3.connect") and isinstance(arguments[0], str | Path):
            is_write_only = event == "open" and arguments[2] & os.O_WRONLY
            if arguments[0] and not is_write_only:
                path = os.fspath(arguments[0])
                self._opened.add(path)
                if self._is_called_by_library():
                    self._read_by_library.add(os.path.abspath(path))  # noqa: PTH100

    def _is_called_by_library(self) -> bool:
        """By the project's own library, and neither by its tests nor by an import."""
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if (path := frame.f_code.co_filename).startswith(self._tree.top + os.sep):
                return not is_test_code(path.removeprefix(self._tree.top + os.sep))
            frame = frame.f_back
        return False

    def _may_be_the_changes(self, file: Path) -> bool:
        """Whether another process has written it since the base's commit, in the checkout or in a cache."""
        folders = (sys.prefix, sys.base_prefix, *(() if file.is_relative_to(self._checkout) else _SYSTEM))
        is_installed = not is_project_code(str(file)) or any(map(file.is_relative_to, folders))
        is_keyed = _HASH.search(str(file).removeprefix(str(self._checkout)))
        with contextlib.suppress(OSError):
            is_recent = self._tree.base_time <= file.stat().st_mtime < self._started
            return is_recent and file.is_file() and not (is_installed or is_keyed)
        return False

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


def _mapped_libraries() -> list[str]:
    """Those of this process, however they were loaded. Only Linux tells."""
    maps = Path("/proc/self/maps")
    return sorted(set(_MAPPED_LIBRARY.findall(os.fsdecode(maps.read_bytes())))) if maps.exists() else []
