"""Pairs the change's tests with another tree's by their parameters. `cfg0` may be another one there."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from flaky_numeric.model.edits import Variant
from flaky_numeric.model.results import function_of
from flaky_numeric.model.trials import Attempt, Outcome, Revision, Trial
from flaky_numeric.results import events

Digests = Mapping[str, str]
"""Of the parameters of one function's tests, by id."""

_UNCLEAR = "this change both moves and edits the test's parameters, so the base's counterpart is unknown"


@dataclass(frozen=True, slots=True)
class Pairing:
    renamed: dict[str, str] = field(default_factory=dict)
    """The other tree's ids that stand for other parameters on the change, each with the name to go by."""
    unclear: set[str] = field(default_factory=set)
    """The change's tests that may be new, or an edit of any of several."""

    def applied_to(self, outcome: Outcome) -> Outcome:
        """Keep an unclear test from counting as a new one."""
        attempts = (
            Attempt(attempt.test, "broken", detail=_UNCLEAR) if attempt.test in self.unclear else attempt
            for attempt in outcome.attempts
        )
        return replace(outcome, attempts=tuple(attempts))


def paired(ours: Digests, its: Digests) -> Pairing:
    """Pair equal parameters first. Those that remain were edited, added or removed."""
    names = {test: test for test in ours if its.get(test) == ours[test]}
    free: dict[tuple[str, str], list[str]] = {}
    for test in (test for test in its if test not in names):
        free.setdefault((_without_position(test), its[test]), []).append(test)
    for test in [test for test in ours if test not in names]:
        if equals := free.get((_without_position(test), ours[test])):
            names[equals.pop(0)] = test
    taken = set(names.values())
    names |= {test: test for test in ours if test in its and test not in taken and test not in names}
    taken = set(names.values())
    left, spare = [test for test in ours if test not in taken], [test for test in its if test not in names]
    displaced = {test for test in left if test in its}
    if displaced and len(left) == len(spare) == 1:
        names[spare.pop()] = left[0]
    # Under its own id, a spare test would be taken for the change's.
    names |= {test: f"{test} (not on the change)" for test in spare if test in ours}
    return Pairing({old: new for old, new in names.items() if old != new}, displaced if spare else set())


def _without_position(test: str) -> str:
    """Keep the words: under a name such as `fast`, other values are an edit and no move."""
    return re.sub(r"\d+", "", test)


class Counterparts:
    """What the trials have shown of each tree's parameters. The runners of all devices share it."""

    def __init__(self) -> None:
        self._digests: dict[tuple[Revision, Variant | None, str], Digests] = {}

    def learn(self, trial: Trial, seen: Iterable[events.Parameters]) -> None:
        for event in seen:
            self._digests.setdefault((trial.revision, trial.variant, event.function), event.digests)

    def pairing(self, trial: Trial) -> Pairing:
        whole = Pairing()
        for function in set(map(function_of, trial.victims)):
            ours = self._digests.get((Revision.CHANGE, None, function))
            its = self._digests.get((trial.revision, trial.variant, function))
            if ours and its and ours != its:
                part = paired(ours, its)
                whole.renamed.update(part.renamed)
                whole.unclear.update(part.unclear)
        return whole
