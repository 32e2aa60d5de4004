"""Reads from git what the tested change is, for deciding which files the change may have made."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from flaky_numeric.git.bulk import Patches
from flaky_numeric.git.file_kinds import is_prose
from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.repo import git, head_commit, old_and_new_paths
from flaky_numeric.probe.shared.paths import is_test_code
from flaky_numeric.runners.provenance.build_inputs import build_inputs
from flaky_numeric.runners.provenance.earlier_steps import EarlierSteps
from flaky_numeric.runners.provenance.project_text import ProjectText


@dataclass(frozen=True, slots=True)
class TestingTimes:
    """Holds the times at which tests ran: in CI, where that is known, and in the trials from now on."""

    __test__ = False

    in_ci: tuple[float, float] | None = None
    trials_began: float = field(default_factory=time.time)

    @property
    def began(self) -> float:
        return self.in_ci[0] if self.in_ci else self.trials_began

    def includes(self, moment: float) -> bool:
        """Return whether tests were running at that moment."""
        return moment >= self.trials_began or bool(self.in_ci and self.in_ci[0] <= moment <= self.in_ci[1])


class TestedChange:
    """Answers questions about the change's files, by their paths from the top of the checkout.

    Each answer rests on what was read before the first trial, or on what is committed.
    """

    __test__ = False

    def __init__(self, history: GitHistory, testing: TestingTimes | None = None) -> None:
        self.base, self.testing, self.overwritten = (
            history.base,
            testing or TestingTimes(),
            history.overwritten,
        )
        self.checkout, self.prefix = history.checkout, Path(history.prefix)
        self.changed = history.edited_since(self.base)
        # All of a moved file's lines count as added.
        paths = {path: path for path in self.changed}
        self._patches = Patches(self.checkout, ("--no-renames", self.base), paths)
        self.edited_lines, self.project_text = cache(self._edited_lines), ProjectText(self.checkout)
        self.earlier_steps = EarlierSteps(self.project_text)
        self._unadded = {
            name
            for name in history.unadded_modules
            if not self.testing.includes((self.checkout / name).lstat().st_mtime)
        }

    @cached_property
    def is_empty(self) -> bool:
        """Return whether the base is the very commit that was tested, with no edit."""
        return not self.changed and head_commit(self.checkout) == self.base

    @cached_property
    def began(self) -> float:
        """Return the earliest time at which the change's code can have run."""
        base = git(self.checkout, "show", "--no-patch", "--no-show-signature", "--format=%ct", self.base)
        # A rebase or a merge can make the base younger than the change's first commit.
        own = git(self.checkout, "log", "--no-show-signature", "--format=%at", f"{self.base}..HEAD", "--")
        return min(self.testing.began, *map(float, (base + own).split()))

    @cached_property
    def edits_library(self) -> bool:
        """Return whether the change touches a file that is neither prose nor test code."""
        return not all(is_prose(path) or self.is_test_code(path) for path in old_and_new_paths(self.changed))

    @cached_property
    def edits_code(self) -> bool:
        """Return whether the change touches a file that is not prose."""
        return not all(map(is_prose, old_and_new_paths(self.changed)))

    @cached_property
    def edited_tests(self) -> list[str]:
        """Return the test code that the change adds, edits or removes. A renamed file has both its paths.

        A module that is not yet added is left out. It may have been generated from the change's library, and
        would then bring that library's results to the base.
        """
        return list(filter(self.is_test_code, old_and_new_paths(self.changed)))

    @cached_property
    def build_inputs(self) -> set[str]:
        return build_inputs(self.project_text, self.earlier_steps.run)

    @cached_property
    def removed_modules(self) -> list[str]:
        old_paths = filter(None, self.changed.values())
        return [path for path in old_paths if path.endswith(".py") and not (self.checkout / path).exists()]

    @cached_property
    def by_name(self) -> Mapping[str, Sequence[str]]:
        """Return the changed files that a test may load, by the last part of their paths."""
        # An installed copy shows by its `__init__.py` that it lacks a module.
        paths: dict[str, list[str]] = defaultdict(list, {"__init__.py": []} if self.removed_modules else {})
        for path in self.changed:
            if not is_prose(path):
                paths[path.rpartition("/")[2]].append(path)
        return dict(paths)

    def is_test_code(self, path: str) -> bool:
        return Path(path).is_relative_to(self.prefix) and is_test_code(path.removeprefix(f"{self.prefix}/"))

    def is_committed(self, path: str) -> bool:
        """Return whether either side has the file from git, or it is a new module of the change's."""
        return path in self._sources and path not in self.overwritten

    def imports(self, added: str) -> bool:
        """Return whether an edited line imports a module that the change adds, which the base cannot load."""
        name = re.escape(added.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2])
        lines = (self.edited_lines(path)[0] for path in self.changed if path.endswith(".py"))
        return any(re.search(rf"^\+\s*(?:from|import) .*\b{name}\b", text, re.M) for text in lines)

    def has_sources_beside(self, path: str) -> bool:
        """Return whether a file's folder also holds a file of the change or of the base."""
        return path.rpartition("/")[0] in self._folders

    @cached_property
    def _sources(self) -> set[str]:
        return {*self.project_text.files, *self._unadded, *filter(None, self.changed.values())}

    @cached_property
    def _folders(self) -> set[str]:
        return {path.rpartition("/")[0] for path in self._sources}

    def _edited_lines(self, path: str) -> tuple[str, str]:
        """Return the text that the change adds to a file, and the text that it removes."""
        patch = self._patches.of(path)
        return "".join(re.findall(r"^\+.*\n", patch, re.M)), "".join(re.findall(r"^-.*\n", patch, re.M))
