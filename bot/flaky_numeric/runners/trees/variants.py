"""Turns a copy of the base into the tree that a `Variant` describes."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.repo import old_and_new_paths
from flaky_numeric.model.edits import CHECKOUT, Hunk, Variant
from flaky_numeric.runners.process.launcher import until_stopped
from flaky_numeric.runners.trees.base_worktree import BaseWorktree
from flaky_numeric.runners.trees.copying import (
    CopyAllowance,
    copy_overwritten,
    copy_untracked,
    hide,
    is_real_folder,
    path_without_links,
    redirect_links,
)
from flaky_numeric.runners.trees.tree import Tree

Content = bytes | Path | None
"""What a tree is to have at a path: these bytes, a copy of this file or link of the checkout, or nothing."""

_Stamp = tuple[int, int]


def write_files(tree: Tree, files: Mapping[str, Content]) -> None:
    """Write, replace or remove files of a tree, by their paths from its top, and never through a link."""
    # In order, so that a link is gone before the files of a folder that takes its place are written.
    for name in sorted(files):
        path, content = path_without_links(tree.top, name), files[name]
        if path.is_symlink() or not isinstance(content, bytes):
            _remove_file(path)
        _remove_bytecode(path)
        if isinstance(content, bytes):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        elif content and content.is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(content, path)
        elif content and content.is_symlink() and not path.exists():
            CopyAllowance().give({content: path})
            redirect_links(tree.checkout, tree.top, [path])


def differences(variant: Variant, history: GitHistory, checkout: Path) -> dict[str, Content]:
    """Return the files in which a variant differs from the base, other than those that tests have left."""
    paths = [*old_and_new_paths(history.changed(history.base, variant.start)), *history.overwritten]
    files: dict[str, Content] = dict(history.contents(variant.start, paths))
    by_file: dict[str, list[Hunk]] = defaultdict(list)
    for hunk in variant.hunks:
        by_file[hunk.path].append(hunk)
    files |= {path: history.patched(variant.start, variant.end, hunks) for path, hunks in by_file.items()}
    if variant.with_changes_tests:
        for path in filter(history.is_test_code, old_and_new_paths(history.changed(variant.start, CHECKOUT))):
            # Where a test has overwritten the checkout's file, the change's version is the committed one.
            files[path] = history.content(CHECKOUT, path) if path in history.overwritten else checkout / path
    return files | {path: text.encode() for path, text in variant.patch or ()}


class ReusedTree:
    """Lays out one variant after another in the same folder, which is copied from the base only once.

    Before each trial, all that has happened to the folder since then is undone.
    """

    def __init__(self, tree: Tree, worktree: BaseWorktree, history: GitHistory) -> None:
        self.tree, self._worktree, self._history = tree, worktree, history
        self._base_stamps: dict[Path, _Stamp] | None = None
        self._compiled_for: Variant | None = None

    def lay_out(self, variant: Variant) -> None:
        """Give the tree the variant's files. Raise `UnusableInput` or `OSError` if that fails."""
        self._reset_to_base()
        write_files(self.tree, differences(variant, self._history, self.tree.checkout))
        self._copy_what_tests_left(variant.without)
        library = replace(variant, patch=())
        # A patch edits only tests, so the library need not be compiled again for each of its trials.
        if variant.patch is None or library != self._compiled_for:
            for cache in self.tree.compile_caches.values():
                shutil.rmtree(cache, ignore_errors=True)
        self._compiled_for = library

    def _copy_what_tests_left(self, without: tuple[str, ...]) -> None:
        checkout, top, allowance = self.tree.checkout, self.tree.top, CopyAllowance(self._worktree.stop)
        overwritten, with_code = self._worktree.change.overwritten, not self._worktree.base.has_own_build
        copy_overwritten(checkout, top, overwritten.difference(without), allowance)
        copy_untracked(checkout, top, allowance, with_code, without)
        for name in set(without) - overwritten:
            hide(top, name)

    def _reset_to_base(self) -> None:
        top, stop = self.tree.top, self._worktree.stop
        if self._base_stamps is None:
            self._worktree.copy_to(self.tree, with_gathered_files=False)
            self._base_stamps = dict(until_stopped(stop, _stamps(top)))
        stamps = dict(until_stopped(stop, _stamps(top)))
        for added in until_stopped(stop, sorted(stamps.keys() - self._base_stamps.keys(), reverse=True)):
            _remove(added)
        for path in (path for path, stamp in self._base_stamps.items() if stamps.get(path) != stamp):
            source = self._worktree.tree.top / path.relative_to(top)
            if is_real_folder(source):
                path.mkdir(parents=True, exist_ok=True)
            else:
                _remove(path)
                shutil.copy2(source, path, follow_symlinks=False)


def _stamps(folder: Path) -> Iterator[tuple[Path, _Stamp]]:
    """Yield each path under a folder with its size and time. A folder comes before what it holds.

    Bytecode is left out, since it is slow to make again.
    """
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                yield Path(entry.path), (status.st_size, status.st_mtime_ns)
            elif entry.name != "__pycache__":
                yield Path(entry.path), (0, 0)
                yield from _stamps(Path(entry.path))


def _remove(path: Path) -> None:
    if is_real_folder(path):
        shutil.rmtree(path)
    else:
        _remove_file(path)
        _remove_bytecode(path)


def _remove_file(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()


def _remove_bytecode(source: Path) -> None:
    """Remove a module's bytecode. Python takes it for current if the source's size and second match."""
    for bytecode in source.parent.glob("__pycache__/*"):
        if bytecode.name.startswith(f"{source.stem}."):
            bytecode.unlink()
