"""For a test that passes alone: finds company in which it fails, and narrows that down."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, fingerprint, has_error
from flaky_numeric.diagnosis.inputs import Habits
from flaky_numeric.diagnosis.inquiry import Company, Inquiry, Steps
from flaky_numeric.diagnosis.minimise import minimise
from flaky_numeric.diagnosis.unexamined import MOST_SUSPECTS, recorded_suspects
from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.model.trials import as_in_ci

IN_ORDER = "In CI's order"

# Below this, guessing costs more than replaying.
CHEAP_REPLAY_SECONDS = 5
PARTS = 4
MOST_UNDONE = 8


class Search:
    def __init__(self, inquiry: Inquiry, habits: Habits) -> None:
        self._inquiry, self._habits = inquiry, habits
        in_ci = as_in_ci(inquiry.case)
        self._tests = in_ci.predecessors
        self.whole: Company = in_ci.imports + in_ci.predecessors if inquiry.abilities.order else ()
        self._position = {member: index for index, member in enumerate(self.whole)}
        self.pinned = replace(inquiry.alone, random_states=in_ci.random_states)
        """The test on the inputs on which it is to fail."""
        self.replay: Sample | None = None
        self.failing: Sample | None = None
        self.misfits: list[Company] = []
        """Company in which it failed, but with another error than CI's."""
        has_cis_inputs = habits.is_seeded or (in_ci.random_states and not habits.uses_entropy)
        self._error = error_in_ci(inquiry.case) if has_cis_inputs else None
        self._answers: dict[Company, bool] = {}

    @property
    def is_exact(self) -> bool:
        """Whether a reproduction must give one particular error, which chance would hardly do."""
        return self._error is not None

    def find(self) -> Steps[Company | None]:
        for company in self._hypotheses():
            if company and (yield from self.fails_after(company)):
                return company
        return None

    def _hypotheses(self) -> Iterator[Company]:
        inquiry = self._inquiry
        yield from (proven for proven in list(inquiry.docket.proven) if self._in_order(proven) == proven)
        yield self._in_order(recorded_suspects(inquiry.case))
        follows_stream = self._habits.draws and self._habits.is_seeded and not self._habits.own_seeds
        is_cheap = sum(inquiry.case.run.tests[test] for test in self._tests) < CHEAP_REPLAY_SECONDS
        if not is_cheap and (self.pinned.random_states or not follows_stream):
            # All of them at once, so that one which a later one undoes is not blamed.
            yield tuple(test for test in self._tests if function_of(test) in inquiry.docket.sources.writers)
            yield self.whole[: len(self.whole) - len(self._tests)]
            size = -(-len(self._tests) // PARTS)
            yield from (self._tests[max(0, end - size) : end] for end in range(len(self._tests), 0, -size))
        yield self.whole
        # In another worker's share of the tests, what the replay undid may have stayed.
        if self.replay and not inquiry.case.run.recorded:
            setters = (
                change.by for change in reversed(self.replay.outcome.changes) if change.value is not None
            )
            yield from (self._in_order((setter,)) for setter in list(dict.fromkeys(setters))[:MOST_UNDONE])

    def _in_order(self, members: Company) -> Company:
        return tuple(sorted(self._position.keys() & members, key=self._position.__getitem__))

    def fails_after(self, company: Company) -> Steps[bool]:
        if company not in self._answers:
            self._answers[company] = yield from self._ask(company)
        return self._answers[company]

    def _ask(self, company: Company) -> Steps[bool]:
        inquiry, is_whole = self._inquiry, company == self.whole
        sample = yield from inquiry.run(inquiry.after(company, self.pinned), IN_ORDER if is_whole else None)
        self.replay = sample if is_whole else self.replay
        if not sample.always_fails:
            return False
        attempt = sample.attempts[0]
        if self.is_exact and not has_error(attempt, self._error):
            again = yield from inquiry.run(sample.trial)
            if again.always_fails and fingerprint(again.attempts[0]) == fingerprint(attempt):
                self.misfits.append(company)
                return False
            self._error = None
        if self.failing is None and inquiry.abilities.state:
            self.pinned = replace(self.pinned, random_states={attempt.test: attempt.random_state})
        self.failing = sample
        inquiry.weigh(sample)
        inquiry.state(suspects=company[-MOST_SUSPECTS:])
        return True

    def narrow(self, company: Company) -> Steps[Company]:
        setters = self._setters()
        if 0 < len(setters) < len(company) and (yield from self.fails_after(setters)):
            company = setters
        company = yield from minimise(company, self.fails_after)
        if len(company) == 1:
            company = yield from self._last_writer(company[0])
        for member in company:
            company = yield from self._by_import_alone(company, member)
        return company

    def _setters(self) -> Company:
        """Those that last changed the settings in which the failing run differed from a run alone."""
        assert self.failing
        alone = self._habits.alone.attempts[0].settings
        last = {change.name: change for change in self.failing.outcome.changes}
        return self._in_order(tuple(each.by for each in last.values() if each.value != alone.get(each.name)))

    def _last_writer(self, culprit: str) -> Steps[Company]:
        """Writing the value that a setting has already is no change, so only the sources show it."""
        assert self.failing
        written = {change.name for change in self.failing.outcome.changes if change.by == culprit}
        if not written or "::" not in culprit:
            return (culprit,)
        writers = self._inquiry.docket.sources.writers
        _, *later = dropwhile(culprit.__ne__, self._tests)
        rivals = tuple(test for test in later if written & writers.get(function_of(test), frozenset()))
        if rivals and (yield from self.fails_after(rivals)):
            return (yield from minimise(rivals, self.fails_after))
        return (culprit,)

    def _by_import_alone(self, company: Company, member: str) -> Steps[Company]:
        module = module_of(member)
        if module == member or module not in self._position:
            return company
        simpler = self._in_order((*(other for other in company if other != member), module))
        return simpler if (yield from self.fails_after(simpler)) else company
