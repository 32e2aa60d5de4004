"""Finds the node ids of the tests in a JUnit file, whose `classname` does not say where the path ends."""

import ast
import linecache
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from flaky_numeric.model.results import Failure, Run, module_of
from flaky_numeric.probe.shared.paths import path_in_repository

_NOT_THE_PROJECT = {"node_modules", "site-packages", "dist-packages", "__pycache__"}

# The first few failures are enough to tell the rootdir.
MAX_FAILURES = 20


@dataclass(frozen=True, slots=True)
class NodeLocation:
    """Says where in the checkout a JUnit `classname` points."""

    rootdir: str
    """pytest's rootdir, from the project's root."""
    prefix: str
    """The node id of the module or class, from the project's root."""


class Checkout:
    """Finds the project's modules by the names that JUnit files, records and tracebacks give them."""

    def __init__(self, root: Path, rootdir: str = ".") -> None:
        """Take the project's root, and the `rootdir` in which a module is looked for first."""
        self.root, self._rootdir = root, rootdir

    def locate(self, classname: str, name: str, results_file: str) -> NodeLocation | None:
        """Return the module or class that `classname` names, or None unless exactly one fits."""
        parts = classname.split(".")
        if not all(parts) or "/" in classname:
            return None
        for length in range(len(parts), 0, -1):
            module = posixpath.normpath("/".join([self._rootdir, *parts[:length]]) + ".py")
            if os.path.isfile(self.root / module):  # noqa: PTH113  Path.is_file raises on a long name.
                return NodeLocation(self._rootdir, "::".join([module, *parts[length:]]))
        # The first part may be a `--junit-prefix`.
        locations = list(self.candidates(parts)) or [
            location for location in self.candidates(parts[1:]) if location.rootdir == "."
        ]
        beside_results = [
            location for location in locations if results_file.startswith(location.rootdir + "/")
        ]
        locations = beside_results or locations
        if len(locations) > 1:
            locations = [location for location in locations if self.defines(location, name)]
        return locations[0] if len(locations) == 1 else None

    def candidates(self, parts: list[str]) -> Iterator[NodeLocation]:
        """Yield the modules that a dotted name may mean, under any rootdir and in folders with dots."""
        for length in range(len(parts), 0, -1):
            dotted = ".".join(parts[:length])
            for module in self.modules_by_name.get(parts[length - 1], ()):
                stem = module.removesuffix(".py")
                rootdir, tail = stem[: -len(dotted)], stem[-len(dotted) :]
                if tail.replace("/", ".") == dotted and rootdir[-1:] in ("", "/"):
                    yield NodeLocation(rootdir.rstrip("/") or ".", "::".join([module, *parts[length:]]))

    def path_of(self, recorded: str | None, file: str = ".") -> str | None:
        """Find a folder that a record gives from the top of its repository, or a file from that folder."""
        own = str(self.root) if posixpath.isabs(recorded or "") else path_in_repository(self.root)
        if recorded is None or posixpath.isabs(recorded) != posixpath.isabs(own):
            return None
        path = posixpath.relpath(posixpath.join(recorded, file), own)
        return path if not path.startswith("..") and os.path.exists(self.root / path) else None  # noqa: PTH110

    def is_named_by(self, failure: Failure, module: str) -> bool:
        """Return whether the failure's traceback has a frame in exactly this module."""
        # A relative path is from where pytest was started, which is most often the project's root.
        return any(frame.path in (module, str(self.root / module)) for frame in failure.frames)

    def defines(self, location: NodeLocation, name: str) -> bool:
        """Return whether the location's module defines the test function `name`."""
        source = (self.root / location.prefix.partition("::")[0]).read_bytes()
        return f"def {name.partition('[')[0]}(".encode() in source

    def syntax_tree(self, module: str) -> ast.Module | None:
        """Parse a module. Return None if that fails, as for the syntax of a newer Python than this one."""
        try:
            return ast.parse((self.root / module).read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    @cached_property
    def modules_by_name(self) -> Mapping[str, list[str]]:
        """Return the paths of the project's modules, by the last part of their names."""
        modules = defaultdict(list)
        for folder, folders, files in os.walk(self.root):
            is_environment = "pyvenv.cfg" in files and Path(folder) != self.root
            folders[:] = sorted(
                name
                for name in folders
                if not (is_environment or name.startswith(".") or name in _NOT_THE_PROJECT)
            )
            relative = Path(folder).relative_to(self.root).as_posix()
            for file in sorted(files):
                if file.endswith(".py") and Path(folder, file).is_file():
                    modules[file.split(".")[-2]].append(posixpath.normpath(f"{relative}/{file}"))
        return modules


class Names:
    """Gives the tests of one file their ids, asking the checkout once for each class and each file."""

    def __init__(self, checkout: Checkout, results_file: str) -> None:
        self.checkout, self._results_file = checkout, results_file
        self.path_of = cache(checkout.path_of)
        self._prefixes: dict[str, str] = {}
        self.rootdir: str | None = None

    def id_of(self, classname: str, name: str) -> str:
        """Return the test's node id, or JUnit's own names if its module is not found."""
        if not classname:  # A module that could not be collected.
            return self._resolved(name, "") or f"::{name}"
        if classname not in self._prefixes:
            self._prefixes[classname] = self._resolved(classname, name) or classname
        return f"{self._prefixes[classname]}::{without_group(name) if self.rootdir else name}"

    def id_of_failing(self, classname: str, name: str, failure: Failure) -> str:
        """Return the id, preferring the module in the traceback. Tests outside rootdir can share a name."""
        test = self.id_of(classname, name)
        if not failure.frames or any(
            f"/{module_of(test)}".endswith(f"/{frame.path}") for frame in failure.frames
        ):
            return test
        prefixes = (location.prefix for location in self.checkout.candidates(classname.split(".")))
        named = [prefix for prefix in prefixes if self.checkout.is_named_by(failure, module_of(prefix))]
        return f"{named[0]}::{without_group(name)}" if len(named) == 1 else test

    def _resolved(self, classname: str, name: str) -> str | None:
        location = self.checkout.locate(classname, name, self._results_file)
        if location is None:
            return None
        self.rootdir = self.rootdir or location.rootdir
        return location.prefix


def junit_names(nodeid: str) -> tuple[str, str]:
    """Return the `classname` and `name` that pytest writes for a node id."""
    path, bracket, parameters = nodeid.partition("[")
    module, *names = path.split("::")
    *classname, name = [module.removesuffix(".py").replace("/", "."), *names]
    return ".".join(classname), name + bracket + parameters


def without_group(name: str) -> str:
    """Take off the suffix that names a test's xdist group."""
    own, separator, group = name.rpartition("@")
    return own if separator and "]" not in group else name


def better_rootdir(runs: Sequence[Run], checkout: Checkout) -> str | None:
    """Return a rootdir that fits the record and the tracebacks better than that of `runs`, if one does."""
    if any(run.ids_in_junit for run in runs):
        return None
    failures = [failed for run in runs if run.framework == "pytest" for failed in run.failures]
    fits: dict[str, int] = defaultdict(int)
    for failed in failures[:MAX_FAILURES]:
        classname, _, name = failed.key.partition("::")
        for location in checkout.candidates(classname.split(".")):
            fits[location.rootdir] += 1 + checkout.defines(location, name)
            fits[location.rootdir] += _traceback_fit(failed.failure, module_of(location.prefix), checkout)
    if len(fits) < 2:
        return None

    def rank(rootdir: str) -> tuple[bool, int, bool]:
        is_recorded = path_in_repository(checkout.root / rootdir) == runs[0].rootdir_in_repository
        return is_recorded, fits[rootdir], runs[0].source.startswith(rootdir + "/")

    second, best = sorted(fits, key=rank)[-2:]
    return best if rank(best) > rank(second) and best != runs[0].rootdir else None


def _traceback_fit(failure: Failure, module: str, checkout: Checkout) -> int:
    """Score how well a traceback fits a module: it may quote the module's line, and have its path."""
    frames = [frame for frame in failure.frames if frame.is_in(module)]
    is_last = bool(frames) and frames[-1] == failure.frames[-1]
    line = linecache.getline(str(checkout.root / module), frames[-1].line) if is_last else ""
    line = " ".join(line.split())
    return checkout.is_named_by(failure, module) + 2 * bool(line and line in failure.statement)
