"""Pairs the change's tests with another tree's by their parameters: `cfg0` may have other values there."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from flaky_numeric.model.edits import Variant
from flaky_numeric.model.results import function_of
from flaky_numeric.model.trials import Attempt, Outcome, Revision, Trial
from flaky_numeric.probe.protocol import events

Digests = Mapping[str, str]
"""A digest of the parameters of each of one function's tests, by the test's id."""

_UNCLEAR = "this change both moves and edits the test's parameters, so the base's counterpart is unknown"


@dataclass(frozen=True, slots=True)
class Pairing:
    """Says which of another tree's tests stand for which of the change's."""

    renamed: dict[str, str] = field(default_factory=dict)
    """The other tree's ids that stand for other parameters on the change, each with the name to go by."""
    unclear: set[str] = field(default_factory=set)
    """The change's tests that may be new, or an edit of any of several."""

    def applied_to(self, outcome: Outcome) -> Outcome:
        """Return the outcome with each unclear test broken, so that it does not count as a new test."""
        attempts = (
            Attempt(attempt.test, "broken", detail=_UNCLEAR) if attempt.test in self.unclear else attempt
            for attempt in outcome.attempts
        )
        return replace(outcome, attempts=tuple(attempts))


def pair_tests(on_change: Digests, on_other: Digests) -> Pairing:
    """Pair one function's tests on two trees.

    Equal parameters are paired first. The tests that remain were edited, added or removed.
    """
    names = {test: test for test in on_change if on_other.get(test) == on_change[test]}
    free: dict[tuple[str, str], list[str]] = {}
    for test in (test for test in on_other if test not in names):
        free.setdefault((_without_position(test), on_other[test]), []).append(test)
    for test in [test for test in on_change if test not in names]:
        if equals := free.get((_without_position(test), on_change[test])):
            names[equals.pop(0)] = test
    taken = set(names.values())
    names |= {
        test: test for test in on_change if test in on_other and test not in taken and test not in names
    }
    taken = set(names.values())
    unpaired, spare = (
        [test for test in on_change if test not in taken],
        [test for test in on_other if test not in names],
    )
    displaced = {test for test in unpaired if test in on_other}
    if displaced and len(unpaired) == len(spare) == 1:
        names[spare.pop()] = unpaired[0]
    # Under its own id, a spare test would be taken for the change's.
    names |= {test: f"{test} (not on the change)" for test in spare if test in on_change}
    return Pairing({old: new for old, new in names.items() if old != new}, displaced if spare else set())


def _without_position(test: str) -> str:
    """Return a test's id without its numbers.

    The words stay: under a name such as `fast`, other values are an edit and not a move.
    """
    return re.sub(r"\d+", "", test)


class Counterparts:
    """Remembers what the trials have shown of each tree's parameters. The runners of all devices share it."""

    def __init__(self) -> None:
        self._digests: dict[tuple[Revision, Variant | None, str], Digests] = {}

    def learn(self, trial: Trial, seen: Iterable[events.Parameters]) -> None:
        for event in seen:
            self._digests.setdefault((trial.revision, trial.variant, event.function), event.digests)

    def pairing(self, trial: Trial) -> Pairing:
        """Return how the tests of a trial's victims pair with the change's, as far as is known."""
        whole = Pairing()
        for function in set(map(function_of, trial.victims)):
            on_change = self._digests.get((Revision.CHANGE, None, function))
            on_other = self._digests.get((trial.revision, trial.variant, function))
            if on_change and on_other and on_change != on_other:
                part = pair_tests(on_change, on_other)
                whole.renamed.update(part.renamed)
                whole.unclear.update(part.unclear)
        return whole
