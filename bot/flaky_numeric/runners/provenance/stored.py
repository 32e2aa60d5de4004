"""Tells which of the files that a trial read were left by an earlier process, and may decide its result."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import flaky_numeric
from flaky_numeric.git import file_kinds
from flaky_numeric.model.trials import StoredFile
from flaky_numeric.probe.files.undo import SHARED_BY_TOOLS
from flaky_numeric.probe.protocol.events import Finish
from flaky_numeric.probe.shared.caches import COMPILE_CACHES, NEUTRAL_CACHES, STORED_CHOICES, TORCHS_HEADERS
from flaky_numeric.probe.shared.paths import is_project_code
from flaky_numeric.runners.process.guard import stamp_of
from flaky_numeric.runners.provenance.reads import Read, is_within
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.tested_change import TestingTimes
from flaky_numeric.runners.trees.tree import Tree

# More files than this in one folder are a data set, whose names need not be looked for one by one.
MAX_NAMED_FILES = 20

_MACHINE = ("/etc", "/run", "/proc", "/sys", "/var/cache")
_SOFTWARE = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/opt", "/nix")
_OUR_PACKAGE = Path(flaky_numeric.__file__).resolve().parent


@dataclass(frozen=True, slots=True)
class UsedFiles:
    """Holds the files that a trial used and that are not committed, installed or made by the trial."""

    stored: frozenset[StoredFile] = frozenset()
    built: tuple[str, ...] = ()
    """The code that was built or generated before the tests ran."""
    compiled: tuple[str, ...] = ()
    """The entries of a compile cache that the change's side uses too."""


@dataclass(frozen=True, slots=True)
class KnownFolders:
    """Holds the folders outside the project whose contents are of a known kind."""

    installed: tuple[str, ...]
    """The folders of the Python environments."""
    neutral: tuple[str, ...]
    """The caches in which the project's code has no say, such as those of downloads."""
    compiled: tuple[str, ...]
    """The compile caches, as prefixes of paths."""
    caches: tuple[str, ...]
    """The user's cache folder, and each folder that a variable with `CACHE` in its name gives."""
    own: tuple[str, ...]
    """The job's home and temporary folders. A self-hosted runner often has them under `/opt`."""

    @classmethod
    def of(cls, environment: Mapping[str, str], finish: Finish | None) -> "KnownFolders":
        home = environment.get("HOME", "~")
        cache = environment.get("XDG_CACHE_HOME") or f"{home}/.cache"
        defaults = {
            "home": home,
            "cache": cache,
            "temporary": environment.get("TMPDIR") or tempfile.gettempdir(),
        }

        def folders(table: Mapping[str, str]) -> tuple[str, ...]:
            parts = (key.partition("/") for key in table)
            moved = (
                f"{os.path.normpath(environment[name])}/{inside}"
                for name, _, inside in parts
                if environment.get(name)
            )
            return (*moved, *(default.format(**defaults) for default in table.values()))

        named = (value for name, value in environment.items() if "CACHE" in name and value.startswith("/"))
        return cls(
            finish.environments if finish else (),
            folders(NEUTRAL_CACHES),
            folders(COMPILE_CACHES) + tuple(f"{path}/" for path in (finish.compile_caches if finish else ())),
            tuple(map(os.path.normpath, (cache, *named))),
            tuple(map(os.path.normpath, (home, defaults["temporary"], environment.get("RUNNER_TEMP", home)))),
        )

    def is_neutral(self, path: str) -> bool:
        """Return whether a file is a download, or lies in a cache in which the project's code has no say."""
        is_inside = any(path == folder or is_within(path, [folder.rstrip("/")]) for folder in self.neutral)
        # A download in a snapshot of Hugging Face's is a link. A plain file there may be converted weights.
        return is_inside and "/snapshots/" not in os.path.realpath(path)


def files_used_in(transcript: Transcript, trees: Trees, tree: Tree | None, known: KnownFolders) -> UsedFiles:
    """Sort the files that a trial read by their kind. `tree` is None for a trial in the checkout."""
    stored: list[StoredFile] = []
    built: list[str] = []
    compiled: list[str] = []
    reads = list(_left_earlier(transcript, known))
    in_folder = Counter(read.path.rpartition("/")[0] for read in reads)

    def is_made_here(read: Read) -> bool:
        """Return whether a file is the project's own output, and not the tests' data such as a download."""
        is_one_of_many = in_folder[read.path.rpartition("/")[0]] > MAX_NAMED_FILES
        name = trees.name_of(read.path, tree) or read.path
        return trees.change.testing.includes(read.modified) or trees.change.earlier_steps.may_write(
            name, is_one_of_many
        )

    for read in reads:
        name = trees.name_of(read.path, tree)
        # A committed link to a folder is no more than a way to the file.
        is_own_name = name and not any(
            trees.change.is_committed(str(folder)) for folder in Path(name).parents
        )
        path = read.path if is_own_name else os.path.realpath(read.path)
        if name := trees.name_of(path, tree):
            if trees.change.is_committed(name) or file_kinds.is_tool_state(name):
                continue
            if file_kinds.is_code(name):
                built.append(name)
            stored += _stored_in_project(name, read, trees, is_made_here)
        elif path.endswith(STORED_CHOICES):
            stored.append(_stored(path if is_within(read.path, [trees.scratch]) else read.path, read, False))
        elif _may_be_made_by_change(path, read, trees, known, is_made_here):
            if file_kinds.is_code(path):
                built.append(path)
            if path.startswith(known.compiled):
                compiled.append(path)
            else:
                name = path if is_within(read.path, [trees.scratch]) else read.path
                stored.append(_stored(name, read, trees.change.edits_code))
    return UsedFiles(frozenset(stored), tuple(built), tuple(compiled))


def _left_earlier(transcript: Transcript, known: KnownFolders) -> Iterable[Read]:
    """Return the reads of files that were written before the trial began and are not installed."""
    return (
        read
        for read in transcript.reads
        if read.reader != "connection"
        and read.modified <= transcript.began
        and is_project_code(read.path)
        and not is_within(read.path, known.installed)
    )


def written_meanwhile(transcript: Transcript, known: KnownFolders, own: Iterable[Path]) -> list[Read]:
    """Return the reads of files that were written during the trial, in a place that both sides can reach."""
    elsewhere = (*map(str, own), *known.installed, *_MACHINE)
    return [
        read
        for read in transcript.reads
        if read.reader != "connection"
        and read.modified > transcript.began
        and not (is_within(read.path, elsewhere) or read.path.startswith(known.compiled))
        and not (known.is_neutral(read.path) or _is_lock_or_tool_state(read))
    ]


def _stored_in_project(
    name: str, read: Read, trees: Trees, is_made_here: Callable[[Read], bool]
) -> list[StoredFile]:
    """Return a project's file as stored, unless both sides have it from a build or from before the change."""
    if name in trees.change.overwritten:
        # A variant may have the committed version instead.
        is_as_left = stamp_of(str(trees.change.checkout / name)) == (read.size, read.modified)
        return [_stored(name, read, True)] if is_as_left else []
    is_from_tests = trees.change.testing.includes(read.modified)
    if file_kinds.is_code(name):
        # What a build puts beside the sources cannot be made again by a test, unlike a compiler's cache.
        may_be_cached = not (
            trees.base.has_own_build
            or file_kinds.is_in_build_folder(name)
            or trees.change.has_sources_beside(name)
        )
        # Of a build folder, the base is given only the binaries.
        is_one_sided = (
            name.endswith(".py") and file_kinds.is_in_build_folder(name) and not trees.base.has_own_build
        )
        is_stored, may_be_the_changes = is_from_tests or may_be_cached or is_one_sided, is_from_tests
    else:
        is_stored = read.modified >= trees.change.began or file_kinds.is_in_build_folder(name)
        may_be_the_changes = is_stored and (read.reader != "tests" or is_made_here(read))
    if not is_stored or trees.worktree.is_made_by_setup(name):
        return []
    return [_stored(name, read, may_be_the_changes and trees.change.edits_code)]


def _may_be_made_by_change(
    path: str, read: Read, trees: Trees, known: KnownFolders, is_made_here: Callable[[Read], bool]
) -> bool:
    """Return whether the change's code may have made this file outside the project."""
    is_neutral = is_within(path, [trees.scratch]) or known.is_neutral(path) or TORCHS_HEADERS in path
    if is_neutral or read.modified < trees.change.began:
        return False
    if is_within(read.path, known.caches) or path.startswith(known.compiled):
        return True
    if is_within(path, _MACHINE) or _is_lock_or_tool_state(read):
        return False
    # Software that was just installed or cloned is young too.
    is_installed = is_within(path, _SOFTWARE) and not is_within(path, known.own)
    if is_installed or (path.endswith(".py") and _is_in_another_project(path)):
        return trees.change.testing.includes(read.modified)
    return read.reader == "library" or is_made_here(read)


def _is_in_another_project(path: str) -> bool:
    return is_within(path, [_OUR_PACKAGE]) or any(map(_is_clone_or_install, Path(path).parents))


@lru_cache(maxsize=4096)
def _is_clone_or_install(folder: Path) -> bool:
    return os.path.lexists(folder / ".git") or any(folder.glob("*.dist-info"))


def _is_lock_or_tool_state(read: Read) -> bool:
    """Return whether a file is a lock or a tool's own state, which the kernel reports like any other read."""
    is_known = (
        file_kinds.is_tool_state(read.path) or SHARED_BY_TOOLS.search(read.path) or "/.git" in read.path
    )
    return read.reader == "unknown" and bool(is_known or not read.size)


def _stored(name: str, read: Read, may_be_the_changes: bool) -> StoredFile:
    # A copy keeps the size and the time, and two files that were made apart differ at least in their time.
    return StoredFile(name, f"{read.size} {read.modified}", may_be_the_changes)


def stored_outside_git(
    transcript: Transcript, testing: TestingTimes, known: KnownFolders
) -> frozenset[StoredFile]:
    """Return the stored files of a project that has no checkout.

    These are the files that the library or native code read, and that were written while tests ran.
    """
    return frozenset(
        _stored(read.path, read, True)
        for read in _left_earlier(transcript, known)
        if read.reader in ("library", "unknown")
        and testing.includes(read.modified)
        and not (is_within(read.path, _MACHINE) or _is_lock_or_tool_state(read))
        and Path(read.path).is_file()
        and not (read.path.startswith(known.compiled) or known.is_neutral(read.path))
    )
