"""The tree in which a device runs variants: a commit, some hunks, or the checkout without some files."""

import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.history import History
from flaky_numeric.model.edits import CHECKOUT, Hunk, Variant
from flaky_numeric.model.trials import Revision
from flaky_numeric.trials.copying import Allowance, copy_overwritten, copy_untracked, hide, own_path
from flaky_numeric.trials.worktree import Worktrees

_Stamp = tuple[int, int]


class VariantTree:
    """It is copied from the base once. Before each trial, all that has happened to it since is undone."""

    def __init__(self, trees: Worktrees, history: History) -> None:
        self._trees, self._history, self._top = trees, history, trees.top(Revision.VARIANT)
        self._of_base: dict[Path, _Stamp] | None = None
        self._last: Variant | None = None

    def lay_out(self, variant: Variant) -> str:
        """Returns what went wrong, if anything."""
        try:
            self._back_to_base()
            for path, content in self._differences(variant).items():
                self._put(own_path(self._top, path), content)
            self._give_what_tests_left(variant.without)
        except (UnusableInput, OSError) as error:
            return str(error)
        # A patch edits only tests, so the library need not be built again for each of its trials.
        has_same_library = variant.patch is not None and replace(variant, patch=()) == self._last
        for cache in () if has_same_library else self._trees.compile_caches(Revision.VARIANT).values():
            shutil.rmtree(cache, ignore_errors=True)
        self._last = replace(variant, patch=())
        return ""

    def _give_what_tests_left(self, without: Collection[str]) -> None:
        trees, allowance = self._trees, Allowance()
        copy_overwritten(trees.checkout, self._top, trees.change.overwritten.difference(without), allowance)
        copy_untracked(trees.checkout, self._top, allowance, not trees.is_built, without)
        for name in set(without) - trees.change.overwritten:
            hide(self._top, name)

    def _differences(self, variant: Variant) -> dict[str, bytes | None]:
        history = self._history

        def as_at(commit: str, since: str) -> dict[str, bytes | None]:
            changed = history.changed(since, commit)
            return {
                path: history.content(commit, path) for path in (*changed, *filter(None, changed.values()))
            }

        files = as_at(variant.start, since=history.base)
        files |= {path: history.content(variant.start, path) for path in history.overwritten}
        by_file: dict[str, list[Hunk]] = defaultdict(list)
        for hunk in variant.hunks:
            by_file[hunk.path].append(hunk)
        files |= {path: history.patched(variant.start, variant.end, hunks) for path, hunks in by_file.items()}
        if variant.with_changes_tests:
            later = as_at(CHECKOUT, since=variant.start)
            files |= {path: content for path, content in later.items() if history.is_test_code(path)}
        return files | {path: text.encode() for path, text in variant.patch or ()}

    def _back_to_base(self) -> None:
        if self._of_base is None:
            self._trees.copy_base(Revision.VARIANT)
            self._of_base = dict(_entries(self._top))
        found = dict(_entries(self._top))
        # Deepest first, so that a folder is empty when its turn comes.
        for path in sorted(found.keys() - self._of_base.keys(), reverse=True):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else self._put(path, None)
        for path in (path for path, stamp in self._of_base.items() if found.get(path) != stamp):
            source = self._trees.top(Revision.BASE) / path.relative_to(self._top)
            if source.is_dir() and not source.is_symlink():
                path.mkdir(parents=True, exist_ok=True)
            else:
                path.rmdir() if path.is_dir() and not path.is_symlink() else self._put(path, None)
                shutil.copy2(source, path, follow_symlinks=False)

    def _put(self, path: Path, content: bytes | None) -> None:
        # Bytecode is taken for current if its source has the same size and second.
        for bytecode in path.parent.glob("__pycache__/*"):
            if bytecode.name.startswith(f"{path.stem}."):
                bytecode.unlink()
        # Writing through a link could reach the checkout.
        if path.is_symlink() or (content is None and path.is_file()):
            path.unlink()
        if content is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _entries(folder: Path) -> Iterator[tuple[Path, _Stamp]]:
    """Each folder comes before what it holds. Bytecode is left out, since it is slow to make again."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                yield Path(entry.path), (status.st_size, status.st_mtime_ns)
            elif entry.name != "__pycache__":
                yield Path(entry.path), (0, 0)
                yield from _entries(Path(entry.path))
