"""Writes and verifies the patch for leaked state.

Mending one writer of the state can reveal another, so it goes on until none is left.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.evidence.samples import Sample, sample_of
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.fix import neighbours
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.fix.result import Files, NoPatch, Stage, Why
from flaky_numeric.fix.rewrite.restore import restored_around, restored_at
from flaky_numeric.fix.rewrite.source import CannotRewrite
from flaky_numeric.fix.verifier import PatchVerifier, objection_to, require_failure
from flaky_numeric.git.diff import moved_line
from flaky_numeric.model.results import function_of, is_test, module_of
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.probe.protocol.plan import Survey
from flaky_numeric.probe.protocol.records import StateChange

MAX_WRITERS = 10

States = Sequence[StateChange]


def restore(verifier: PatchVerifier) -> Steps[Files]:
    """Return the edited files with which the victims pass in CI's order, and no other test does worse."""
    patcher = _LeakPatcher(verifier)
    yield from patcher.run_control()
    files = yield from patcher.without_leaks()
    yield from neighbours.check_edited_files(verifier, files, patcher.moved_from_import)
    return files


class _LeakPatcher:
    """Edits the writers of leaked state until the victims pass."""

    def __init__(self, verifier: PatchVerifier) -> None:
        self._verifier, first = verifier, verifier.members[0]
        assert first.evidence.explanation.failing
        random_states = {
            test: state
            for flake in verifier.members
            if (failing := flake.evidence.explanation.failing)
            for test, state in failing.trial.random_states.items()
        }
        victims = tuple(flake.case.test for flake in verifier.members)
        self._failing = replace(
            first.evidence.explanation.failing.trial, victims=victims, random_states=random_states, locate=()
        )
        self.moved_from_import: set[str] = set()
        self._writers: set[str] = set()
        """The test functions and modules that have been mended."""
        self._controls: dict[DiagnosedFinding, Sample] = {}

    def run_control(self) -> Steps[None]:
        outcome = yield from self._verifier.run(self._failing, {})
        self._controls = {
            flake: sample_of(self._failing, outcome, flake.case) for flake in self._verifier.members
        }
        require_failure(self._controls[self._verifier.members[0]], self._verifier.members[0])
        self._verifier.record_check(Stage.UNPATCHED, list(self._controls.values()))

    def without_leaks(self) -> Steps[Files]:
        """Mend the known writers, and then each further one that CI's order reveals."""
        verifier = self._verifier
        leaked = {change.name: change for flake in verifier.members for change in flake.finding.leaked}
        files, passes = yield from self._mended({}, list(leaked.values()), self._failing, verifier.members)
        verifier.record_check(Stage.PATCHED, passes)
        for _ in range(MAX_WRITERS):
            stage, in_order = neighbours.trial_in_ci_order(verifier, files)
            in_order = replace(in_order, random_states=self._failing.random_states)
            outcome = yield from verifier.run(in_order, files)
            if not (objections := self._objections(in_order, outcome, verifier.members)):
                yield from neighbours.check_others_in_order(verifier, stage, in_order, outcome)
                return files
            files = yield from self._with_next_writer(files, next(iter(objections)), in_order)
        raise NoPatch(Why.FAILS_IN_ORDER, verifier.members[0].case.test)

    def _with_next_writer(self, files: Files, flake: DiagnosedFinding, in_order: Trial) -> Steps[Files]:
        """Find the test that still leaks the flake's state, and return `files` with that test mended too."""
        test, tests = flake.case.test, in_order.victims
        # A mended test writes the state too, when it puts back what another has leaked.
        earlier = tuple(
            other for other in tests[: tests.index(test)] if function_of(other) not in self._writers
        )
        trial = replace(in_order, victims=(test,), predecessors=earlier)
        states = yield from self._last_writes(flake, trial, files)
        writers = [change.set_by or "" for change in states]
        if not states or not self._writers.isdisjoint(map(function_of, writers)):
            raise NoPatch(Why.FAILS_IN_ORDER, test)
        imports = tuple(writer for writer in writers if not is_test(writer))
        trial = replace(trial, predecessors=tuple(filter(is_test, writers)), imports=imports)
        return (yield from self._mended(files, states, trial, [flake]))[0]

    def _objections(
        self, trial: Trial, outcome: Outcome, victims: Sequence[DiagnosedFinding]
    ) -> dict[DiagnosedFinding, NoPatch]:
        samples = {flake: sample_of(trial, outcome, flake.case) for flake in victims}
        return {
            flake: why
            for flake in victims
            if (why := objection_to(samples[flake], self._controls[flake], flake))
        }

    def _mended(
        self, files: Files, states: States, trial: Trial, victims: Sequence[DiagnosedFinding]
    ) -> Steps[tuple[Files, list[Sample]]]:
        """Return the first edit with which the victims pass after the writers, and those passes."""
        refusal = NoPatch(Why.NO_SAFE_EDIT, str(states[0].called_from or states[0].location or ""))
        for candidate in self._rewritten(files, files, states):
            outcome = yield from self._verifier.run(trial, candidate)
            if not (objections := self._objections(trial, outcome, victims)):
                self._writers |= {function_of(change.set_by or "") for change in states}
                return candidate, [sample_of(trial, outcome, flake.case) for flake in victims]
            refusal = next(iter(objections.values()))
        raise refusal

    def _last_writes(self, flake: DiagnosedFinding, failing: Trial, files: Files) -> Steps[States]:
        """Return the last writes of the flake's leaked state, or nothing unless test code made them all."""
        leaked = {change.name: change for change in flake.finding.leaked}
        surveyed = {
            state.key: state
            for entry in flake.evidence.ledger
            for state in entry.sample.outcome.left
            if state.change.name in leaked
        }
        survey = Survey(bool(failing.imports), locate=tuple(surveyed.values())) if surveyed else None
        trial = replace(failing, locate=() if surveyed else tuple(leaked), survey=survey)
        outcome = yield from self._verifier.run(trial, files)
        found = [state.change for state in outcome.left]
        if not surveyed:
            found += outcome.changes
        writes = {change.name: change for change in found}
        own = [
            change
            for name, change in writes.items()
            if name in leaked and change.value != leaked[name].before
        ]
        return own if all(change.by_test_code for change in own) else ()

    def _rewritten(self, traced: Files, files: Files, states: States) -> Iterator[Files]:
        """Yield each way of restoring all the states in `files`. Their line numbers are those of `traced`."""
        if not states:
            yield files
            return
        for path, text in self._ways(traced, files, states[0]):
            yield from self._rewritten(traced, {**files, path: text}, states[1:])

    def _ways(self, traced: Files, files: Files, state: StateChange) -> Iterator[tuple[str, str]]:
        """Yield a path and its new text for each way of restoring one state."""
        writer = state.set_by or ""
        if place := state.called_from or state.location:
            with contextlib.suppress(CannotRewrite):
                old, text = (self._verifier.text_of(place.path, version) for version in (traced, files))
                line = moved_line(place.line, old, text)
                # What a conftest or a helper sets on import is meant for more than one module.
                if is_test(writer) or writer == place.path:
                    if not is_test(writer):
                        self.moved_from_import.add(writer)
                    yield place.path, restored_at(text, line, state)
        if is_test(writer):
            with contextlib.suppress(CannotRewrite):
                text = self._verifier.text_of(module_of(writer), files)
                yield from ((module_of(writer), edited) for edited in restored_around(text, writer, state))
