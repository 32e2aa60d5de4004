"""Gives each trial the tree that its revision describes, and lays that tree out when it is first needed."""

import copy
import threading
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.history import GitHistory
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.provenance.reads import is_within
from flaky_numeric.runners.trees.base_worktree import Base, BaseWorktree
from flaky_numeric.runners.trees.tested_change import TestedChange
from flaky_numeric.runners.trees.tree import Tree
from flaky_numeric.runners.trees.variants import ReusedTree, write_files


class Trees:
    """Holds the trees other than the checkout. All of them are removed with the scratch folder.

    The base, and the base with the change's tests, are laid out once and shared by all devices, with what
    their trials have compiled. A trial that carries its own `Variant` gets its device's reused tree, even if
    the variant describes the base: the variants that an experiment compares must differ in nothing else.
    """

    def __init__(self, change: TestedChange, base: Base, scratch: Path, history: GitHistory) -> None:
        self.change, self.base, self.scratch, self._history = change, base, scratch, history
        self.worktree = BaseWorktree(change, base, scratch)
        self.shared = {
            self._describe(Revision.BASE): self.worktree.tree,
            self._describe(Revision.BASE_LIBRARY): self._tree_named("base_library"),
        }
        self._problems: dict[Variant, str] = {}
        self._lock = threading.Lock()
        self._reused = self._reused_tree(device=0)

    def for_device(self, device: int) -> "Trees":
        """Return the same shared trees, with a reused tree that no other device has."""
        trees = copy.copy(self)
        trees._reused = self._reused_tree(device)
        return trees

    def variant_of(self, trial: Trial) -> Variant:
        """Return the description of the code that a trial runs, whatever its revision."""
        return trial.variant or self._describe(trial.revision)

    def tree_of(self, trial: Trial) -> Tree | None:
        """Return the tree in which a trial runs, or None if it runs in the checkout."""
        if trial.revision is Revision.VARIANT:
            return self._reused.tree
        return self.shared.get(self._describe(trial.revision))

    def is_ready(self, trial: Trial) -> bool:
        """Return whether a trial's files are in place, and stay so while other trials run."""
        if trial.revision is Revision.VARIANT:
            return False
        return trial.revision is Revision.CHANGE or self._problems.get(self._describe(trial.revision)) == ""

    def lay_out(self, trial: Trial, launcher: ProcessLauncher) -> str:
        """Put a trial's files in place. Return what went wrong, or an empty string."""
        if trial.revision is Revision.CHANGE:
            return ""
        if problem := self.lay_out_base(launcher):
            return problem
        if trial.revision is not Revision.VARIANT:
            return self._lay_out_once(self._describe(trial.revision), launcher)
        try:
            self._reused.lay_out(self.variant_of(trial))
        except (UnusableInput, OSError) as error:
            return str(error)
        return ""

    def lay_out_base(self, launcher: ProcessLauncher) -> str:
        """Check out and build the base, unless that is done. Return what went wrong, or an empty string."""
        return self._lay_out_once(self._describe(Revision.BASE), launcher)

    def name_of(self, path: str, tree: Tree | None) -> str | None:
        """Return an absolute path as a name from the top of `tree` or of the checkout, if either holds it."""
        if tree and is_within(path, [tree.top]):
            return path.removeprefix(f"{tree.top}/")
        checkout = self.change.checkout
        is_in_checkout = is_within(path, [checkout]) and not is_within(path, [self.scratch])
        return path.removeprefix(f"{checkout}/") if is_in_checkout else None

    def _lay_out_once(self, variant: Variant, launcher: ProcessLauncher) -> str:
        with self._lock:
            if variant not in self._problems:
                try:
                    self._create(self.shared[variant], launcher)
                    self._problems[variant] = ""
                except (UnusableInput, OSError) as error:
                    self._problems[variant] = str(error)
            return self._problems[variant]

    def _create(self, tree: Tree, launcher: ProcessLauncher) -> None:
        if tree == self.worktree.tree:
            self.worktree.create(launcher)
            return
        # The base's build may have rewritten a file that came from the checkout, so the base's is taken.
        self.worktree.copy_to(tree, with_gathered_files=True)
        write_files(tree, {path: tree.checkout / path for path in self.change.edited_tests})

    def _describe(self, revision: Revision) -> Variant:
        start = CHECKOUT if revision is Revision.CHANGE else self.base.commit
        return Variant(start, with_changes_tests=revision is Revision.BASE_LIBRARY)

    def _reused_tree(self, device: int) -> ReusedTree:
        return ReusedTree(self._tree_named(f"variant-{device}"), self.worktree, self._history)

    def _tree_named(self, name: str) -> Tree:
        return Tree(self.scratch / name, self.change.checkout, self.change.prefix)
