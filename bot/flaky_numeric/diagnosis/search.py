"""For a test that passes alone: finds company in which it fails, and narrows that down."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.alone import SoloBehaviour
from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, fingerprint, has_error
from flaky_numeric.diagnosis.from_ci import MAX_SUSPECTS, recorded_suspects
from flaky_numeric.diagnosis.investigation import Investigation, Predecessors, Steps
from flaky_numeric.diagnosis.minimise import minimise
from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.model.trials import as_in_ci

IN_ORDER = "In CI's order"

# Below this, guessing costs more than replaying.
CHEAP_REPLAY_SECONDS = 5
PARTS = 4
MAX_UNDONE = 8


class Search:
    def __init__(self, investigation: Investigation, solo: SoloBehaviour) -> None:
        self._investigation, self._solo = investigation, solo
        in_ci = as_in_ci(investigation.case)
        self._tests = in_ci.predecessors
        self.whole: Predecessors = in_ci.imports + in_ci.predecessors if investigation.abilities.order else ()
        self._position = {member: index for index, member in enumerate(self.whole)}
        self.pinned = replace(investigation.alone, random_states=in_ci.random_states)
        """The test on the inputs on which it is to fail."""
        self.replay: Sample | None = None
        self.failing: Sample | None = None
        self.failed_with_other_error: list[Predecessors] = []
        """Predecessors in which it failed, but with another error than CI's."""
        has_cis_inputs = solo.is_seeded or (in_ci.random_states and not solo.uses_entropy)
        self._error = error_in_ci(investigation.case) if has_cis_inputs else None
        self._answers: dict[Predecessors, bool] = {}

    @property
    def is_exact(self) -> bool:
        """Whether a reproduction must give one particular error, which chance would hardly do."""
        return self._error is not None

    def find(self) -> Steps[Predecessors | None]:
        for company in self._hypotheses():
            if company and (yield from self.fails_after(company)):
                return company
        return None

    def _hypotheses(self) -> Iterator[Predecessors]:
        investigation = self._investigation
        yield from (
            proven for proven in list(investigation.context.proven) if self._in_order(proven) == proven
        )
        yield self._in_order(recorded_suspects(investigation.case))
        follows_stream = self._solo.draws and self._solo.is_seeded and not self._solo.own_seeds
        is_cheap = sum(investigation.case.run.tests[test] for test in self._tests) < CHEAP_REPLAY_SECONDS
        if not is_cheap and (self.pinned.random_states or not follows_stream):
            # All of them at once, so that one which a later one undoes is not blamed.
            yield tuple(
                test for test in self._tests if function_of(test) in investigation.context.sources.writers
            )
            yield self.whole[: len(self.whole) - len(self._tests)]
            size = -(-len(self._tests) // PARTS)
            yield from (self._tests[max(0, end - size) : end] for end in range(len(self._tests), 0, -size))
        yield self.whole
        # In another worker's share of the tests, what the replay undid may have stayed.
        if self.replay and not investigation.case.run.recorded:
            setters = (
                change.by for change in reversed(self.replay.outcome.changes) if change.value is not None
            )
            yield from (self._in_order((setter,)) for setter in list(dict.fromkeys(setters))[:MAX_UNDONE])

    def _in_order(self, members: Predecessors) -> Predecessors:
        return tuple(sorted(self._position.keys() & members, key=self._position.__getitem__))

    def fails_after(self, company: Predecessors) -> Steps[bool]:
        if company not in self._answers:
            self._answers[company] = yield from self._ask(company)
        return self._answers[company]

    def _ask(self, company: Predecessors) -> Steps[bool]:
        investigation, is_whole = self._investigation, company == self.whole
        sample = yield from investigation.run(
            investigation.after(company, self.pinned), IN_ORDER if is_whole else None
        )
        self.replay = sample if is_whole else self.replay
        if not sample.always_fails:
            return False
        attempt = sample.attempts[0]
        if self.is_exact and not has_error(attempt, self._error):
            again = yield from investigation.run(sample.trial)
            if again.always_fails and fingerprint(again.attempts[0]) == fingerprint(attempt):
                self.failed_with_other_error.append(company)
                return False
            self._error = None
        if self.failing is None and investigation.abilities.state:
            self.pinned = replace(self.pinned, random_states={attempt.test: attempt.random_state})
        self.failing = sample
        investigation.weigh(sample)
        investigation.state(suspects=company[-MAX_SUSPECTS:])
        return True

    def narrow(self, company: Predecessors) -> Steps[Predecessors]:
        setters = self._setters()
        if 0 < len(setters) < len(company) and (yield from self.fails_after(setters)):
            company = setters
        company = yield from minimise(company, self.fails_after)
        if len(company) == 1:
            company = yield from self._last_writer(company[0])
        for member in company:
            company = yield from self._by_import_alone(company, member)
        return company

    def _setters(self) -> Predecessors:
        """Those that last changed the settings in which the failing run differed from a run alone."""
        assert self.failing
        alone = self._solo.alone.attempts[0].settings
        last = {change.name: change for change in self.failing.outcome.changes}
        return self._in_order(tuple(each.by for each in last.values() if each.value != alone.get(each.name)))

    def _last_writer(self, culprit: str) -> Steps[Predecessors]:
        """Writing the value that a setting has already is no change, so only the sources show it."""
        assert self.failing
        written = {change.name for change in self.failing.outcome.changes if change.by == culprit}
        if not written or "::" not in culprit:
            return (culprit,)
        writers = self._investigation.context.sources.writers
        _, *later = dropwhile(culprit.__ne__, self._tests)
        rivals = tuple(test for test in later if written & writers.get(function_of(test), frozenset()))
        if rivals and (yield from self.fails_after(rivals)):
            return (yield from minimise(rivals, self.fails_after))
        return (culprit,)

    def _by_import_alone(self, company: Predecessors, member: str) -> Steps[Predecessors]:
        module = module_of(member)
        if module == member or module not in self._position:
            return company
        simpler = self._in_order((*(other for other in company if other != member), module))
        return simpler if (yield from self.fails_after(simpler)) else company
