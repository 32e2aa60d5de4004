"""Finds the state behind a leak that no watched setting explains. That state must be needed, and suffice."""

import re
from dataclasses import replace
from typing import TypeVar

from flaky_numeric.diagnosis.evidence.explanations import Leak, OrderDependence
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.experiments.leaked_settings import MAX_CANDIDATES
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.search import minimise
from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.plan import Survey
from flaky_numeric.probe.protocol.records import LeftState, StateChange
from flaky_numeric.probe.shared.paths import is_test_code

# How often the search looks for state, each time for what is needed together with that found so far.
MAX_ROUNDS = 3

_RECOMPILE_LIMIT = re.compile(r"recompile.?limit|cache.?(size.?)?limit", re.I)

States = tuple[LeftState, ...]
Found = TypeVar("Found", bound=OrderDependence)


def identify_state(investigation: Investigation, leak: Found) -> Steps[Found]:
    """Return the leak with the state that carries it and the lines that write it, if that can be proven."""
    if not (isinstance(leak, Leak) and leak.failing and investigation.abilities.state) or leak.settings:
        return leak
    proof = _Proof(investigation, replace(leak.failing.trial, locate=()))
    if not (proven := (yield from proof.find())):
        return leak
    undone = proof.resetting(proven)
    if without_line := tuple(
        state for state in proven if not state.change.location and state.change.kind != "compiler-cache"
    ):
        traced = yield from proof.after(Role.TRACE, locate=without_line)
        # Tracing can end the failure, as when it keeps an address from being reused. Such a run may
        # still show where the library writes the state, but cannot show that only the test does.
        located = {
            state.key: state
            for state in traced.outcome.left
            if traced.always_fails or state.change.by_test_code is False
        }
        proven = tuple(located.get(state.key, state) for state in proven)
    failure = leak.failing.failed[0].failure or investigation.case.failure
    settings = tuple(_with_compilers_writer(state.change, failure) for state in proven)
    return replace(leak, settings=settings, undone=undone)


class _Proof:
    """Runs the surveys that reset and force state, to find the part of it that fails the victim."""

    def __init__(self, investigation: Investigation, in_order: Trial) -> None:
        self._investigation, self._in_order = investigation, in_order
        self._survey = Survey(from_imports=bool(in_order.imports))

    def resetting(self, reset: States, locate: States = ()) -> Trial:
        """Return the trial that runs the predecessors, and then resets some of their state."""
        return replace(self._in_order, survey=replace(self._survey, reset=reset, locate=locate))

    def after(self, role: Role, reset: States = (), locate: States = ()) -> Steps[Sample]:
        """Run the victim after the predecessors, with some state reset or traced to its line."""
        return self._investigation.run(role, self.resetting(reset, locate))

    def _alone(self, role: Role, force: States = ()) -> Steps[Sample]:
        alone = self._investigation.after((), self._in_order)
        return self._investigation.run(role, replace(alone, survey=replace(self._survey, force=force)))

    def find(self) -> Steps[States]:
        """Return the state that is needed and suffices, or nothing."""
        candidates = yield from self._candidates()
        needed: States = ()
        for _ in range(MAX_ROUNDS):
            if not (more := (yield from self._needed(_without(candidates, needed)))):
                break
            needed += more
            if (yield from self._suffices(needed, _without(candidates, needed))):
                return needed if (yield from self.after(Role.RESET, needed)).always_passes else ()
        return ()

    def _candidates(self) -> Steps[States]:
        """Return what the predecessors change, and the victim's own imports and fixtures do not."""
        after = yield from self.after(Role.TRACE)
        if not (after.always_fails and after.outcome.left):
            return ()
        alone = yield from self._alone(Role.TRACE)
        if not alone.always_passes:
            return ()
        usual = {(state.key, state.change.value, state.recipe) for state in alone.outcome.left}
        distinct = {
            state.key: state
            for state in after.outcome.left
            if state.change.kind == "compiler-cache"
            or (state.key, state.change.value, state.recipe) not in usual
        }
        return tuple(distinct.values())

    def _needed(self, candidates: States) -> Steps[States]:
        """Return the fewest candidates whose reset lets the victim pass."""

        def passes(reset: States) -> Steps[bool]:
            return (yield from self.after(Role.SEARCH, reset)).always_passes

        if not candidates:
            return ()
        all_reset = yield from self.after(Role.SEARCH, candidates)
        if all_reset.always_passes:
            return (yield from minimise(candidates, passes))
        # Resetting some candidate has broken the test in another way, so they are tried one at a time.
        if all_reset.problem and len(candidates) > 1:
            for state in candidates[:MAX_CANDIDATES]:
                if (yield from passes((state,))):
                    return (state,)
        return ()

    def _suffices(self, needed: States, others: States) -> Steps[bool]:
        """Return whether the victim fails with the needed state and none of the others."""
        if all(state.recipe for state in needed):
            return (yield from self._alone(Role.FORCED, needed)).always_fails
        # A function or a filled cache cannot be given to another process, so the predecessors make it.
        return not others or (yield from self.after(Role.FORCED, others)).always_fails


def _without(states: States, some: States) -> States:
    return tuple(state for state in states if state not in some)


def _with_compilers_writer(change: StateChange, failure: Failure) -> StateChange:
    """Blame a compiler's cache on the tests only if their own calls have used up its limit.

    Stale compiled code is a bug.
    """
    if change.kind != "compiler-cache":
        return change
    call = failure.frames[-1] if failure.frames else None
    is_limit = _RECOMPILE_LIMIT.search(f"{failure.exception} {failure.message}")
    return replace(change, location=call, by_test_code=bool(is_limit and call and is_test_code(call.path)))
