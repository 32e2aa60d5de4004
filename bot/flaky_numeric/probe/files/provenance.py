"""Notes the files that a trial's processes load and read, and for whom. The runner decides what they mean."""

import contextlib
import json
import os
import re
import stat
import sys
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from ..protocol.events import Finish
from ..protocol.plan import OPENED, Plan
from ..shared.caches import COMPILE_CACHES
from ..shared.paths import is_project_code, is_test_code, source_of

_MAPPED_LIBRARY = re.compile(r" (/.*\.so(?:\.[\d.]+)?)$", re.M)


class Provenance:
    """Notes one process's reads. It writes as it goes, since a child may be killed at any moment."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._changed_names = frozenset(plan.changed_names)
        self._notes: dict[str, list[Any] | None] = {}
        sys.addaudithook(self._audit)

    def adopt(self, plan: Plan) -> None:
        """Repeat the notes for the trial of a server's child, which has the server's imports."""
        self._plan = plan
        for note in filter(None, list(self._notes.values())):
            self._write(note)

    def finish(self, event: Finish) -> Finish:
        """Note what was loaded unseen, and return the event with the places that the process loads from."""
        libraries = _mapped_libraries()
        for library in libraries:
            self._note(library, "library")
        files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
        for file in files:
            if isinstance(file, str):
                self._note(file, "import")
        return replace(
            event,
            environments=(sys.prefix, sys.base_prefix),
            compile_caches=tuple(os.environ[name] for name in COMPILE_CACHES if os.environ.get(name)),
            has_installed_build=bool(self._changed_names) and _has_installed_build(libraries),
        )

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen", "sqlite3.connect") and isinstance(arguments[0], str | Path):
            is_write_only = event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC)
            if not is_write_only:
                self._note(os.fspath(arguments[0]))
        elif event == "socket.connect" and (server := _local_server(arguments[1])):
            note = [server, "connection", 0, 0]
            if self._notes.setdefault(server, note) is note:
                self._write(note)

    def _note(self, file: str, reader: str | None = None) -> None:
        # The file may be absent, or the working directory gone.
        with contextlib.suppress(OSError, ValueError):
            path = os.path.abspath(source_of(file))  # noqa: PTH100
            if path in self._notes or not is_worth_noting(path, self._changed_names):
                return
            self._notes[path] = None
            status = os.stat(path)  # noqa: PTH116
            if stat.S_ISREG(status.st_mode):
                note = self._notes[path] = [path, reader or self._reader(), status.st_size, status.st_mtime]
                self._write(note)

    def _reader(self) -> str:
        """Return for whom the file is being opened: an import, the project's library, or its tests."""
        frame: FrameType | None = sys._getframe()
        while frame:
            path = frame.f_code.co_filename
            if path.startswith("<frozen importlib"):
                return "import"
            if is_project_code(path):
                return "tests" if is_test_code(path.removeprefix(self._plan.root + os.sep)) else "library"
            frame = frame.f_back
        return "tests"

    def _write(self, note: list[Any]) -> None:
        # Not kept open, or a fork server would be taken for unsafe to fork.
        with contextlib.suppress(OSError), Path(self._plan.journal).with_name(OPENED).open("a") as file:
            file.write(json.dumps(note) + "\n")


def is_worth_noting(path: str, changed_names: frozenset[str]) -> bool:
    """Return whether a file is not installed, or may be an installed copy of one that the change edits."""
    if path.startswith(("/proc/", "/sys/", "/dev/fd/", "/dev/std")):
        return False
    return is_project_code(path) or path.rpartition("/")[2] in changed_names


def _local_server(address: object) -> str | None:
    """Return a socket's path, or `port N` for one on this machine."""
    if isinstance(address, tuple) and len(address) > 1:
        is_local = address[0] in ("localhost", "::1", "0.0.0.0", "") or str(address[0]).startswith("127.")
        return f"port {address[1]}" if is_local else None
    return address if isinstance(address, str) else None


def _has_installed_build(libraries: list[str]) -> bool:
    """Return whether pip installed one of the libraries from a folder or a file, and not from an index."""
    by_site: dict[str, list[str]] = {}
    for library in libraries:
        site, separator, name = library.rpartition("-packages/")
        by_site.setdefault(site + separator, []).append(name)
    for site in filter(None, by_site):
        for origin in Path(site).glob("*.dist-info/direct_url.json"):
            with contextlib.suppress(OSError):
                # conda's packages were all installed from a folder, by their maintainers.
                is_local = "conda" not in origin.with_name("INSTALLER").read_text()
                record = origin.with_name("RECORD").read_text()
                if is_local and any(name in record for name in by_site[site]):
                    return True
    return False


def _mapped_libraries() -> list[str]:
    """List this process's native libraries, however they were loaded. Only Linux tells."""
    maps = Path("/proc/self/maps")
    return sorted(set(_MAPPED_LIBRARY.findall(os.fsdecode(maps.read_bytes())))) if maps.exists() else []
