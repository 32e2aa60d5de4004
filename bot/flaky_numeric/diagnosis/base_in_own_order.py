"""The base fails in CI's order. Is that its own order? The change may move, remove or edit earlier tests."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile, groupby, takewhile
from posixpath import basename, dirname

from flaky_numeric.diagnosis.base_in_ci_order import depends_on_order, unless_only_base_passes
from flaky_numeric.diagnosis.controls import PASSED, Control
from flaky_numeric.diagnosis.evidence import Baseline, Evidence
from flaky_numeric.diagnosis.explanations import OrderDependence, Predecessors
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.model.results import Case, module_of
from flaky_numeric.model.trials import Revision, Trial, as_in_ci


def may_have_another_order(investigation: Investigation, evidence: Evidence) -> bool:
    """Tell whether the base has cleared a failure that depends on an order which the change may have made."""
    explanation, controls = evidence.explanation, investigation.ledger.controls
    if not (evidence.baseline.clears and controls.get(Control.BASE_IN_CI_ORDER, PASSED) == PASSED):
        return False
    edited = _edited(investigation)
    edits_the_order = (
        _removed(investigation)
        or edited.intersection(evidence.case.modules)
        or "conftest.py" in map(basename, edited)
    )
    return bool(edits_the_order) and (
        isinstance(explanation, OrderDependence) or depends_on_order(explanation)
    )


def checked_in_own_order(investigation: Investigation, evidence: Evidence) -> Steps[Baseline]:
    case, cause, baseline = evidence.case, evidence.explanation, evidence.baseline
    edited, modules = _edited(investigation), (*case.modules, *_removed(investigation))
    ours = yield from _listing(investigation, modules, Revision.CHANGE)
    its = yield from _listing(investigation, modules, Revision.BASE)
    own, in_ci = own_order(case, ours, its, edited), tuple(filter(set(its).__contains__, case.earlier_tests))
    like, is_covered = replace(as_in_ci(case), random_states={}), own == in_ci
    if isinstance(cause, OrderDependence) and cause.failing:
        # So far the base has run the culprits and nothing else. What came before them undoes nothing.
        like = replace(cause.failing.trial, imports=like.imports, fresh=False, locate=())
        own, in_ci = (_from_first(cause.predecessors, order) for order in (own, case.earlier_tests))
        between = set(own).difference(cause.predecessors)
        is_covered = own == in_ci and edited.isdisjoint(map(module_of, between))
    if is_covered:
        return baseline
    like = replace(like, cold=baseline.is_cold, all_gpus=investigation.alone.all_gpus)
    on_base = replace(like, predecessors=own, revision=Revision.BASE)
    result = yield from unless_only_base_passes(investigation, on_base, replace(like, predecessors=in_ci))
    investigation.ledger.controls[Control.BASE_IN_CI_ORDER] = result or PASSED
    return baseline if result else replace(baseline, lacks_failure=True, passes_in_own_order=True)


def own_order(case: Case, ours: Sequence[str], its: Sequence[str], edited: Collection[str]) -> Predecessors:
    """Return the tests that the base's own CI would run first, given all that each side collects."""
    in_ci, on_change = set(case.earlier_tests), set(ours)
    if tuple(filter(in_ci.__contains__, takewhile(case.test.__ne__, ours))) != case.earlier_tests:
        # A shuffle or a scheduler chose CI's order, and could have chosen it on the base too.
        return tuple(filter(set(its).__contains__, case.earlier_tests))

    def would_run(test: str) -> bool:
        is_left_out = test in case.run.skipped and module_of(test) not in edited
        return (test in case.run.tests and not is_left_out) or test not in on_change

    return tuple(filter(would_run, takewhile(case.test.__ne__, _with_removed_in_place(its, {*case.modules}))))


def _with_removed_in_place(tests: Sequence[str], in_ci: Collection[str]) -> list[str]:
    """Move the tests of each module that CI lacked to where its path sorts, as pytest would find it."""
    placed = [test for test in tests if module_of(test) in in_ci]
    for module, removed in groupby((test for test in tests if module_of(test) not in in_ci), module_of):
        at = next((at for at, test in enumerate(placed) if module_of(test) > module), len(placed))
        placed[at:at] = removed
    return placed


def _from_first(culprits: Predecessors, order: Predecessors) -> Predecessors:
    """Cut off what comes before the first culprit, unless one is an import or is not among them."""
    return tuple(dropwhile(lambda test: test not in culprits, order)) if {*culprits} <= {*order} else order


def _listing(
    investigation: Investigation, modules: tuple[str, ...], revision: Revision
) -> Steps[Sequence[str]]:
    listings = investigation.context.listings
    if (modules, revision) not in listings:
        trial = Trial((investigation.case.test,), imports=modules, revision=revision, lists_tests=True)
        sample = yield from investigation.run(Role.CHECK, trial)
        if sample.invalid_reason and not sample.outcome.listed:
            raise Stop(sample.invalid_reason)
        listings[modules, revision] = sample.outcome.listed
    return listings[modules, revision]


def _edited(investigation: Investigation) -> set[str]:
    return {path for entry in investigation.ledger for path in entry.sample.outcome.edited_test_files}


def _removed(investigation: Investigation) -> list[str]:
    """List the removed test modules that lay beside CI's, and so are likely to have run with them."""
    folders = set(map(dirname, investigation.case.modules))
    paths = {path for entry in investigation.ledger for path in entry.sample.outcome.removed_test_modules}
    return sorted(path for path in paths if dirname(path) in folders)
