"""Simulates a suite's history. Each edit is a name, and one line of a file of its own."""

from dataclasses import dataclass

from flaky_numeric.model.edits import CHECKOUT, Diff, Hunk
from flaky_numeric.model.report import Lines


@dataclass
class SimulatedHistory:
    edits: list
    """The paths that each commit after the base edits."""
    additions: tuple = ()
    """The paths among `edits` that only add a module."""
    imports: tuple = ()
    needs_build: bool = False
    disk: frozenset = frozenset()

    @property
    def commits(self):
        return [f"commit{number}" for number in range(len(self.edits) + 1)]

    def until(self, commit):
        count = len(self.edits) if commit == CHECKOUT else self.commits.index(commit)
        return [path for edit in self.edits[:count] for path in edit]

    def applied_in(self, variant):
        return (
            set()
            if self.needs_build
            else {*self.until(variant.start), *(hunk.path for hunk in variant.hunks)}
        )

    def diff(self, start, end):
        hunks = [
            Hunk(path, path, (6, 7), (6, 7), only_rewires=path in self.imports)
            for path in self.until(end)[len(self.until(start)) :]
        ]
        added = tuple(hunk for hunk in hunks if hunk.path in self.additions)
        return Diff(start, end, tuple(hunk for hunk in hunks if hunk not in added), added)

    def lines_of(self, hunk, commit):
        return Lines(hunk.path, 7, 7)

    def commit_of(self, hunk, start, end):
        return next(commit for commit in self.commits if hunk.path in self.until(commit))

    def from_root(self, path):
        return path

    def is_test_code(self, path):
        return path.startswith("test")

    def gathered(self):
        return sorted(self.disk)
