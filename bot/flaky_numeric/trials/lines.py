"""Follows the line at which a test failed in CI into the base's version of its file."""

import difflib
import linecache
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.model.results import Location
from flaky_numeric.model.trials import Attempt


@dataclass(frozen=True, slots=True)
class MovedLine:
    in_ci: Location
    on_base: frozenset[int]

    def attempt(self, attempt: Attempt) -> Attempt:
        """An attempt on the base, with its lines numbered as on the change."""
        failure = attempt.failure
        return replace(
            attempt,
            failure=failure and replace(failure, frames=tuple(map(self._renumbered, failure.frames))),
            comparisons=tuple(
                replace(each, location=self._renumbered(each.location)) for each in attempt.comparisons
            ),
        )

    def _renumbered(self, location: Location) -> Location:
        """Gives the base's counterpart CI's line number, and takes that number from any other line."""
        if not location.is_in(self.in_ci.path):
            return location
        return Location(location.path, self.in_ci.line if location.line in self.on_base else -location.line)


def moved_line(in_ci: Location | None, checkout: Path, tree: Path) -> MovedLine | None:
    """None where the file is the same on both sides."""
    # CI's path may be absolute, or from another folder.
    found = (
        next((path for path in _tails(in_ci.path) if (checkout / path).is_file()), None) if in_ci else None
    )
    if in_ci is None or found is None:
        return None
    old, new = ([line.strip() for line in linecache.getlines(str(root / found))] for root in (tree, checkout))
    if old == new:
        return None
    index = in_ci.line - 1
    for _, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
        if new_start <= index < new_end:
            is_line_for_line = end - start == new_end - new_start
            indices = [start + index - new_start] if is_line_for_line else range(start, end)
            return MovedLine(in_ci, frozenset(each + 1 for each in indices))
    return None


def _tails(path: str) -> list[str]:
    parts = [part for part in path.split("/") if part not in ("", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]
