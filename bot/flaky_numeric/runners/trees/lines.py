"""Follows the line at which a test failed in CI into the base's version of its file."""

import functools
import linecache
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.git.diff import LineMap
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.records import Location


@dataclass(frozen=True, slots=True)
class MovedLine:
    """Holds the line at which a test failed in CI, and the lines that stand in its place on the base."""

    in_ci: Location
    on_base: range

    def attempt(self, attempt: Attempt) -> Attempt:
        """Return an attempt on the base with its lines numbered as on the change."""
        failure = attempt.failure
        return replace(
            attempt,
            failure=failure and replace(failure, frames=tuple(map(self._renumbered, failure.frames))),
            comparisons=tuple(
                replace(comparison, location=self._renumbered(comparison.location))
                for comparison in attempt.comparisons
            ),
        )

    def _renumbered(self, location: Location) -> Location:
        """Give the base's counterpart CI's line number, and make any other line's number negative."""
        if not location.is_in(self.in_ci.path):
            return location
        return Location(location.path, self.in_ci.line if location.line in self.on_base else -location.line)


def moved_lines(in_ci: Mapping[str, Location | None], checkout: Path, tree: Path) -> dict[str, MovedLine]:
    """Return the moved line of each test whose file differs between the checkout and `tree`."""
    counterparts = functools.cache(lambda path: _counterparts(path, checkout, tree))
    return {
        test: MovedLine(location, lines)
        for test, location in in_ci.items()
        if location and (lines := counterparts(location.path).get(location.line)) is not None
    }


def _counterparts(path: str, checkout: Path, tree: Path) -> dict[int, range]:
    """Return, for each line of an edited file, the lines that stand in its place on the base."""
    # CI's path may be absolute, or from another folder.
    found = next((tail for tail in _tails(path) if (checkout / tail).is_file()), "")
    # A variant's files change from trial to trial.
    linecache.checkcache(str(tree / found))
    old, new = ([line.strip() for line in linecache.getlines(str(root / found))] for root in (tree, checkout))
    if old == new:
        return {}
    to_base = LineMap.between(old, new).inverted()
    return {line: to_base.counterparts(line) for line in range(1, len(new) + 1)}


def _tails(path: str) -> list[str]:
    """Return each ending of a path, the longest first: `a/b.py`, then `b.py`."""
    parts = [part for part in path.split("/") if part not in ("", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]
