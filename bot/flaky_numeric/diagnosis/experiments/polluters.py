"""Finds predecessors after which a test fails that passes alone, and narrows them down."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.evidence.explanations import Predecessors
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import (
    Sample,
    error_in_ci,
    fingerprint,
    has_error,
    predecessors_of,
)
from flaky_numeric.diagnosis.experiments.randomness import knows_ci_inputs
from flaky_numeric.diagnosis.investigation import CHEAP_REPLAY_SECONDS, Investigation, Steps
from flaky_numeric.diagnosis.search import minimise
from flaky_numeric.model.results import function_of, is_test, module_of
from flaky_numeric.model.trials import as_in_ci
from flaky_numeric.probe.protocol.records import StateChange

PARTS = 4
"""A long order of tests is tried in this many parts before it is replayed as a whole."""
MAX_UNDONE = 8
"""How many tests are tried singly whose change of a setting a later test may have undone in the replay."""


class Search:
    """Runs one test after chosen predecessors, and remembers each result."""

    def __init__(self, investigation: Investigation, within: Sample | None = None) -> None:
        """Search CI's order, or else the trial `within`, whose error need not be CI's."""
        self._investigation = investigation
        in_ci = within.trial if within else as_in_ci(investigation.case)
        self._tests = in_ci.predecessors
        self._whole: Predecessors = (
            in_ci.imports + in_ci.predecessors if investigation.abilities.order else ()
        )
        self._position = {member: index for index, member in enumerate(self._whole)}
        template = in_ci if within else replace(investigation.alone, random_states=in_ci.random_states)
        self._alone = investigation.after((), template)
        has_ci_inputs = investigation.solo.is_seeded or knows_ci_inputs(investigation)
        self._error = error_in_ci(investigation.case) if has_ci_inputs and not within else None
        self._failures: dict[Predecessors, Sample | None] = {}

    def find(self) -> Steps[Sample | None]:
        """Return the first trial found in which the test fails as it did in CI, or None."""
        for predecessors in filter(None, self._hypotheses()):
            if failing := (yield from self.failure_after(predecessors)):
                return failing
        return None

    def _hypotheses(self) -> Iterator[Predecessors]:
        """Yield the predecessors to try, the likeliest and cheapest first."""
        case, context, solo = self._investigation.case, self._investigation.context, self._investigation.solo
        yield from (proven for proven in list(context.proven) if self._in_order(proven) == proven)
        yield self._in_order(case.recorded_suspects)
        follows_stream = solo.draws and solo.is_seeded and not solo.own_seeds
        is_cheap = case.earlier_seconds < CHEAP_REPLAY_SECONDS
        if not is_cheap and (self._alone.random_states or not follows_stream):
            # The writers run together, since a later one may undo what an earlier one set.
            yield tuple(test for test in self._tests if function_of(test) in context.sources.writers)
            yield self._whole[: len(self._whole) - len(self._tests)]
            size = -(-len(self._tests) // PARTS)
            yield from (self._tests[max(0, end - size) : end] for end in range(len(self._tests), 0, -size))
        yield self._whole
        # JUnit mixes xdist's workers, so the test that undid a setting in the replay may have run elsewhere.
        if not case.run.recorded and (replays := self._investigation.ledger.samples(Role.CI_ORDER)):
            latest_first = reversed(replays[-1].outcome.changes)
            setters = _setters_of(change for change in latest_first if change.value is not None)
            yield from (self._in_order((setter,)) for setter in setters[:MAX_UNDONE])

    def _in_order(self, members: Predecessors) -> Predecessors:
        """Return those of the members that are being searched, in the order in which they ran."""
        return tuple(sorted(self._position.keys() & members, key=self._position.__getitem__))

    def failure_after(self, predecessors: Predecessors) -> Steps[Sample | None]:
        """Return the sample after these predecessors, if the test fails there as it did in CI."""
        if predecessors not in self._failures:
            self._failures[predecessors] = yield from self._try(predecessors)
        return self._failures[predecessors]

    def _fails_after(self, predecessors: Predecessors) -> Steps[bool]:
        return bool((yield from self.failure_after(predecessors)))

    def _try(self, predecessors: Predecessors) -> Steps[Sample | None]:
        investigation = self._investigation
        role = Role.CI_ORDER if predecessors == self._whole else Role.SEARCH
        sample = yield from investigation.run(role, investigation.after(predecessors, self._alone))
        if not sample.always_fails:
            return None
        if self._error is not None and not has_error(sample.failed[0], self._error):
            again = yield from investigation.run(role, sample.trial)
            # Another error, and the same one each time, has another cause. One that moves cannot be matched.
            if again.always_fails and fingerprint(again.failed[0]) == fingerprint(sample.failed[0]):
                return None
            self._error = None
        if not any(self._failures.values()):
            self._alone = investigation.after((), sample.pinned)
        return sample

    def narrow(self, failing: Sample) -> Steps[Sample]:
        """Return the failure after the fewest predecessors. An import replaces a test where it suffices."""
        members = predecessors_of(failing)
        alone = self._investigation.solo.settings
        last = {change.name: change for change in failing.outcome.changes}
        setters = self._in_order(
            _setters_of(change for change in last.values() if change.value != alone.get(change.name))
        )
        if 0 < len(setters) < len(members) and (yield from self._fails_after(setters)):
            members = setters
        members = yield from minimise(members, self._fails_after)
        if len(members) == 1 and is_test(members[0]):
            members = yield from self._last_writer(members[0])
        for test in filter(is_test, members):
            by_import = self._in_order((*(other for other in members if other != test), module_of(test)))
            if module_of(test) in self._position and (yield from self._fails_after(by_import)):
                members = by_import
        return (yield from self.failure_after(members)) or failing

    def _last_writer(self, culprit: str) -> Steps[Predecessors]:
        """Return later tests that write the culprit's settings and fail the test too, or else the culprit.

        Writing the value that a setting already has is no change, so only the sources show such a test.
        """
        failing = yield from self.failure_after((culprit,))
        changes = failing.outcome.changes if failing else ()
        written = {change.name for change in changes if change.set_by == culprit}
        writers = self._investigation.context.sources.writers if written else {}
        _, *later = dropwhile(culprit.__ne__, self._tests)
        later_writers = tuple(test for test in later if written & writers.get(function_of(test), frozenset()))
        if later_writers and (yield from self._fails_after(later_writers)):
            return (yield from minimise(later_writers, self._fails_after))
        return (culprit,)


def _setters_of(changes: Iterable[StateChange]) -> Predecessors:
    """Return the tests and modules that made the changes, each once."""
    return tuple(dict.fromkeys(change.set_by for change in changes if change.set_by))
