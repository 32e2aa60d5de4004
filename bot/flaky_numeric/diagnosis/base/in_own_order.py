"""Checks that a base which fails in CI's order also fails in its own.

The change may move or remove earlier tests.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from posixpath import basename, dirname

from flaky_numeric.diagnosis.base.in_ci_order import (
    base_trial_after,
    may_pass_in_another_order,
    replay_on_both_sides,
)
from flaky_numeric.diagnosis.evidence import BaseAdvantage, Baseline, Evidence
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control
from flaky_numeric.diagnosis.evidence.explanations import OrderDependence, Predecessors
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.model.results import Case, module_of
from flaky_numeric.model.trials import Revision, Trial


def may_have_another_order(investigation: Investigation, evidence: Evidence) -> bool:
    """Return whether the base has cleared a failure that depends on an order the change may have made."""
    explanation, controls = evidence.explanation, investigation.ledger.controls
    if not (evidence.baseline.clears and controls.get(Control.BASE_IN_CI_ORDER, PASSED) == PASSED):
        return False
    edited = _edited_test_files(investigation)
    edits_the_order = (
        _removed_modules(investigation)
        or edited.intersection(evidence.case.modules)
        or "conftest.py" in map(basename, edited)
        or _collects_other_tests(investigation)
    )
    return bool(edits_the_order) and (
        isinstance(explanation, OrderDependence) or may_pass_in_another_order(explanation)
    )


def check_base_in_own_order(investigation: Investigation, evidence: Evidence) -> Steps[Baseline]:
    """Run the control. Return the baseline, which accuses the change if the base passes in its own order."""
    case, baseline = evidence.case, evidence.baseline
    modules = (*case.modules, *_removed_modules(investigation))
    change_tests = yield from _listing(investigation, modules, Revision.CHANGE)
    base_tests = yield from _listing(investigation, modules, Revision.BASE)
    on_base = base_trial_after(
        investigation, evidence, own_order(case, change_tests, base_tests, _edited_test_files(investigation))
    )
    in_ci = base_trial_after(investigation, evidence, case.earlier_tests)
    if on_base.predecessors == tuple(filter(set(base_tests).__contains__, in_ci.predecessors)):
        return baseline
    result = yield from replay_on_both_sides(investigation, on_base, replace(in_ci, revision=Revision.CHANGE))
    investigation.ledger.controls[Control.BASE_IN_CI_ORDER] = result or PASSED
    return baseline if result else replace(baseline, base_does_better=True, advantage=BaseAdvantage.OWN_ORDER)


def own_order(
    case: Case, change_tests: Sequence[str], base_tests: Sequence[str], edited: Collection[str]
) -> Predecessors:
    """Return the tests that the base's own CI would run first, given all that each side collects."""
    in_ci, on_change = set(case.earlier_tests), set(change_tests)
    if tuple(filter(in_ci.__contains__, takewhile(case.test.__ne__, change_tests))) != case.earlier_tests:
        # A shuffle or a scheduler chose CI's order, and could have chosen it on the base too.
        return tuple(filter(set(base_tests).__contains__, case.earlier_tests))
    # If CI ran only part of a module, a test that the change removes from it may have been in another shard.
    partly_run = {
        module_of(test) for test in takewhile(case.test.__ne__, change_tests) if test not in case.run.tests
    }

    def would_run(test: str) -> bool:
        if test not in on_change:
            return module_of(test) not in partly_run
        return test in case.run.tests and (test not in case.run.skipped or module_of(test) in edited)

    return tuple(
        filter(would_run, takewhile(case.test.__ne__, _with_removed_in_place(base_tests, {*case.modules})))
    )


def _with_removed_in_place(tests: Sequence[str], in_ci: Collection[str]) -> list[str]:
    """Move the tests of each module that CI lacked to where its path sorts, as pytest would find it."""
    placed = [test for test in tests if module_of(test) in in_ci]
    for module, removed in groupby((test for test in tests if module_of(test) not in in_ci), module_of):
        at = next((at for at, test in enumerate(placed) if module_of(test) > module), len(placed))
        placed[at:at] = removed
    return placed


def _listing(
    investigation: Investigation, modules: tuple[str, ...], revision: Revision
) -> Steps[Sequence[str]]:
    """Return the tests that a side collects from the modules, in pytest's order."""
    listings = investigation.context.listings
    if (modules, revision) not in listings:
        trial = Trial((investigation.case.test,), imports=modules, revision=revision, lists_tests=True)
        sample = yield from investigation.run(Role.CHECK, trial)
        if sample.invalid_reason and not sample.outcome.listed:
            raise Stop(sample.invalid_reason)
        listings[modules, revision] = sample.outcome.listed
    return listings[modules, revision]


def _edited_test_files(investigation: Investigation) -> set[str]:
    return {path for entry in investigation.ledger for path in entry.sample.outcome.edited_test_files}


def _collects_other_tests(investigation: Investigation) -> bool:
    """Return whether a module has other tests or another order on the base, as from a list in the library."""
    seen: dict[Revision, dict[str, int]] = defaultdict(dict)
    for entry in investigation.ledger:
        seen[entry.sample.trial.revision].update(entry.sample.outcome.orders)
    on_change = seen[Revision.CHANGE]
    return any(on_change.get(module, order) != order for module, order in seen[Revision.BASE].items())


def _removed_modules(investigation: Investigation) -> list[str]:
    """Return the removed test modules that lay beside CI's, and so are likely to have run with them."""
    folders = set(map(dirname, investigation.case.modules))
    paths = {path for entry in investigation.ledger for path in entry.sample.outcome.removed_test_modules}
    return sorted(path for path in paths if dirname(path) in folders)
