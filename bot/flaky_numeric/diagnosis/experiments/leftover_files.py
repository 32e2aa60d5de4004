"""Finds out whether a file that is left on disk fails the test.

A file outlives its process, so the test then fails alone too.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from flaky_numeric.diagnosis.base.paired import compare_proven_trial
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, not_run
from flaky_numeric.diagnosis.evidence.explanations import Constant, Leak, Unknown
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.proof import PASSES_WITHOUT_CAUSE, Half, prove
from flaky_numeric.diagnosis.search import minimise
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.trials import Trial, as_in_ci
from flaky_numeric.probe.protocol.plan import Survey
from flaky_numeric.probe.protocol.records import StateChange


def find_leftover_files(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Return evidence that names the files, and the earlier tests that write them if there are any."""
    explanation, history = evidence.explanation, investigation.context.history
    # In a new checkout the test passes alone at first, until a trial has run the test that writes the file.
    began_to_fail = isinstance(explanation, Unknown) and explanation.problem.reason is Reason.RERUNS_DISAGREE
    if not (
        (isinstance(explanation, Constant) or began_to_fail) and history and investigation.abilities.state
    ):
        return None
    alone = investigation.solo.alone.pinned
    if not (names := (yield from _failing_files(investigation, alone, tuple(history.gathered())))):
        return None
    paths = [history.from_root(name) for name in names]
    controls = investigation.ledger.controls
    # This result stays if the search is cut short.
    controls[Control.FILE_WRITER] = not_run(Problem(Reason.TOO_SLOW))
    if leak := (yield from _find_writers(investigation, alone.on(Variant(without=names)), paths)):
        baseline = evidence.baseline
        if leak.failing and investigation.context.has_base:
            # After the writers, each side has made the file itself.
            baseline = yield from compare_proven_trial(investigation, leak.failing, baseline.is_new_test)
        controls.pop(Control.BASE_IN_CI_ORDER, None)
        controls[Control.FILE_WRITER] = PASSED
        return replace(evidence, explanation=leak, baseline=baseline)
    if not isinstance(explanation, Constant):
        return None
    files = tuple(StateChange(path, "present", kind="file") for path in paths)
    return replace(evidence, explanation=replace(explanation, files=files))


def _failing_files(
    investigation: Investigation, alone: Trial, gathered: tuple[str, ...]
) -> Steps[tuple[str, ...]]:
    """Return the fewest untracked files without which the test passes, or none if that is not proven."""

    def passes_without(names: tuple[str, ...]) -> Steps[bool]:
        return investigation.passes_every_time(Role.SEARCH, alone.on(Variant(without=names)), 1)

    if not (gathered and (yield from passes_without(gathered))):
        return ()
    # The control: the same copy of the checkout, with the files.
    with_files = Half(Role.FORCED, alone.on(Variant()), done=1)
    if not (yield from investigation.run(with_files.role, with_files.trial)).always_fails:
        return ()
    names = yield from minimise(gathered, passes_without)
    clean = Half(Role.RESET, alone.on(Variant(without=names)))
    return names if (yield from prove(investigation, with_files, clean)) else ()


def _find_writers(investigation: Investigation, clean: Trial, paths: Sequence[str]) -> Steps[Leak | None]:
    """Return the leak, if CI's earlier tests write the files and so fail the test in a clean checkout."""
    in_ci, controls = as_in_ci(investigation.case), investigation.ledger.controls
    in_order = investigation.after(in_ci.imports + in_ci.predecessors, clean)
    if not investigation.has_time_for(in_order):
        return None
    watched = yield from investigation.run(Role.TRACE, replace(in_order, survey=Survey(from_imports=True)))
    if watched.always_passes:
        controls[Control.FILE_WRITER] = PASSED
    else:
        controls[Control.FILE_WRITER] = not_run(watched.problem or Problem(Reason.WORSE_IN_CI_ORDER))
    left = [state.change for state in watched.outcome.left] if watched.always_fails else []
    written = [
        change
        for change in left
        if change.kind == "file" and any(map(PurePosixPath(change.name).is_relative_to, paths))
    ]

    def fails_after(writers: tuple[str, ...]) -> Steps[bool]:
        return (yield from investigation.run(Role.SEARCH, investigation.after(writers, clean))).always_fails

    writers = tuple(dict.fromkeys(change.set_by for change in written if change.set_by))
    if not (writers and (yield from fails_after(writers))):
        return None
    writers = yield from minimise(writers, fails_after)
    failing = yield from investigation.run(Role.AFTER, investigation.after(writers, clean))
    halves = Half(Role.AFTER, failing.trial, done=1), Half(Role.RESET, clean, done=PASSES_WITHOUT_CAUSE)
    if not (failing.always_fails and (yield from prove(investigation, *halves))):
        return None
    fresh = yield from investigation.run(Role.CHECK, replace(investigation.after(writers), fresh=True))
    return Leak(
        failing=failing,
        command=fresh.outcome.command if fresh.failed else None,
        predecessors=writers,
        settings=tuple(change for change in written if change.set_by in writers),
    )
