"""Puts the checkout's files into another tree: as copies while there is room, and then as links."""

import contextlib
import os
import shutil
import threading
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from flaky_numeric.git.file_kinds import is_build_output
from flaky_numeric.git.repo import untracked_folders
from flaky_numeric.git.untracked import gathered_files, parts_for_tests
from flaky_numeric.runners.process.launcher import until_stopped

# These limits hold for all the files of one tree together.
MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000


@dataclass
class CopyAllowance:
    """Counts how much more may be copied into one tree. What a trial changes through a link is put back."""

    stop: threading.Event = field(default_factory=threading.Event)
    """Once this is set, copying raises `Stopped`."""
    size: int = MAX_COPIED_BYTES
    files: int = MAX_COPIED_FILES

    def give(self, targets: Mapping[Path, Path]) -> None:
        """Copy or link each source to its target. The smallest are copied, so that few need a link."""
        amounts = {source: self._amount_of(source) for source in until_stopped(self.stop, targets)}
        for source in until_stopped(self.stop, sorted(targets, key=amounts.__getitem__)):
            (size, files), target = amounts[source], targets[source]
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_symlink():
                target.symlink_to(source.readlink())
            elif size > self.size or files > self.files or not (source.is_dir() or source.is_file()):
                target.symlink_to(source)
            else:
                self.size, self.files = self.size - size, self.files - files
                _copy(source, target)

    def _amount_of(self, source: Path) -> tuple[int, int]:
        """Count a source's bytes and files, but no further than the allowance."""
        size = files = 0
        for path in source.rglob("*") if is_real_folder(source) else [source]:
            size, files = size + path.lstat().st_size, files + 1
            if size > self.size or files > self.files:
                break
        return size, files


def copy_untracked(
    checkout: Path, tree: Path, allowance: CopyAllowance, with_code: bool, without: Collection[str] = ()
) -> list[str]:
    """Give a tree the checkout's untracked files that it lacks, and return their names.

    The two sides then differ only by the change.
    """
    untracked = until_stopped(stop := allowance.stop, gathered_files(checkout))
    gathered = (name for name in untracked if name not in without and (tree / name).parent.is_dir())
    sources = (source for name in gathered for source in parts_for_tests(checkout / name))
    names = [
        name
        for name in (str(source.relative_to(checkout)) for source in sources)
        if (with_code or not is_build_output(name)) and not os.path.lexists(tree / name)
    ]
    allowance.give({checkout / name: path_without_links(tree, name) for name in until_stopped(stop, names)})
    for name in until_stopped(stop, untracked_folders(checkout)):
        if os.access(checkout / name, os.R_OK) and not any((checkout / name).iterdir()):
            path_without_links(tree, name).mkdir(parents=True, exist_ok=True)
    copies = [tree / name for name in names]
    inside = (path for copy in copies if is_real_folder(copy) for path in copy.rglob("*"))
    links = [path for path in until_stopped(stop, chain(copies, inside)) if path.is_symlink()]
    redirect_links(checkout, tree, until_stopped(stop, links))
    return names


def copy_overwritten(checkout: Path, tree: Path, names: Collection[str], allowance: CopyAllowance) -> None:
    """Give a tree these tracked files as the tests have left them."""
    for name in names:
        path_without_links(tree, name).unlink(missing_ok=True)
    allowance.give({checkout / name: tree / name for name in names if os.path.lexists(checkout / name)})


def is_real_folder(path: Path) -> bool:
    """Return whether a path is a folder, and not a link to one."""
    return path.is_dir() and not path.is_symlink()


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=_not_copied)
    else:
        shutil.copy2(source, target)


def _not_copied(folder: str, names: list[str]) -> list[str]:
    paths = (Path(folder, name) for name in names)
    return [
        path.name
        for path in paths
        if path.name in ("__pycache__", ".git")
        or (not path.is_symlink() and (path.is_socket() or path.is_fifo()))
    ]


def redirect_links(checkout: Path, tree: Path, links: Iterable[Path]) -> None:
    """Make links in `tree` lead where they would in the checkout, or to the tree's own version of that."""
    for link in links:
        in_checkout = checkout / link.relative_to(tree)
        end = Path(os.path.normpath(in_checkout.parent / link.readlink()))
        own = tree / end.relative_to(checkout) if end.is_relative_to(checkout) else None
        if own == link:
            continue
        link.unlink()
        link.symlink_to(os.path.relpath(own, link.parent) if own and os.path.lexists(own) else end)


def link_neighbours(checkout: Path, tree: Path) -> None:
    """Let a path such as `../../data` lead from the tree to what it leads to from the checkout."""
    for folder, counterpart in zip(checkout.parents, tree.parents, strict=False):
        with contextlib.suppress(PermissionError):
            for neighbour in folder.iterdir():
                if not os.path.lexists(link := counterpart / neighbour.name):
                    link.symlink_to(neighbour)


def path_without_links(tree: Path, name: str | Path) -> Path:
    """Return a path in a tree that is safe to replace: each link on the way becomes a folder of links."""
    for folder in (tree / parent for parent in reversed(Path(name).parents)):
        if folder.is_symlink():
            original = folder.resolve()
            folder.unlink()
            folder.mkdir()
            if original.is_dir():
                for entry in original.iterdir():
                    (folder / entry.name).symlink_to(entry)
    return tree / name


def hide(tree: Path, name: str) -> None:
    """Take one file out of a tree. If the path leads through a link, the original is left alone."""
    if not os.path.lexists(path := tree / name):
        return
    path_without_links(tree, name).unlink()
    # A cache may take the folder as a sign that the entry is there.
    if path.parent != tree and not any(path.parent.iterdir()):
        path.parent.rmdir()
