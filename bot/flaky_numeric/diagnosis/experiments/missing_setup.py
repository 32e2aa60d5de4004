"""Finds out whether a test that always fails alone needs a predecessor that CI's run left out."""

from collections.abc import Iterator
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Constant, NeedsPredecessor, Predecessors
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.experiments.alone import ALONE_RUNS
from flaky_numeric.diagnosis.experiments.leaked_settings import MAX_CANDIDATES, locating, prove_settings
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.search import minimise
from flaky_numeric.model.results import function_of, module_of


def find_needed_predecessor(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Return evidence that names the fewest tests after which the test passes, if there are any."""
    constant = evidence.explanation
    if not isinstance(constant, Constant) or constant.files or evidence.baseline.base_does_better:
        return None
    if not investigation.solo.same_input_runs:
        return None
    # On other inputs the test might pass by luck.
    pinned = investigation.solo.alone.pinned

    def passes_after(predecessors: Predecessors) -> Steps[bool]:
        return investigation.passes_every_time(Role.SEARCH, investigation.after(predecessors, pinned), 1)

    for selectors in _left_out(investigation):
        tried = yield from investigation.run(Role.SEARCH, investigation.after(selectors, pinned))
        if not tried.always_passes or not tried.outcome.ran:
            continue
        predecessors = yield from minimise(tried.outcome.ran, passes_after)
        trial = investigation.after(predecessors, pinned)
        after = yield from investigation.run(
            Role.AFTER, locating(investigation, trial, tried.outcome.changes)
        )
        if after.always_passes and (
            yield from investigation.passes_every_time(Role.AFTER, trial, ALONE_RUNS)
        ):
            settings, ruled_out = yield from prove_settings(investigation, after)
            found = NeedsPredecessor(predecessors=predecessors, settings=settings, ruled_out=ruled_out)
            return replace(
                evidence, explanation=replace(found, failing=constant.failing, command=constant.command)
            )
    return None


def _left_out(investigation: Investigation) -> Iterator[Predecessors]:
    """Yield likely tests that did not run first in CI: those of the same module, then writers of settings."""
    case, sources = investigation.case, investigation.context.sources
    own, module = function_of(case.test), module_of(case.test)
    # Without a record, an earlier test may have gone to another worker. The same module is cheap to try.
    ran = {own, *map(function_of, case.earlier_tests)}
    siblings = sources.tests_in(module)
    above = tuple(siblings[: siblings.index(own)]) if own in siblings else ()
    others = tuple(test for test in siblings if test != own)
    for group in dict.fromkeys((above, others)):
        if set(group) - ran or (group == above != () and not case.run.recorded):
            yield group

    def shared_folders(test: str) -> int:
        parts = zip(module.split("/"), module_of(test).split("/"), strict=False)
        return sum(one == other for one, other in parts)

    writers = sorted((test for test in sources.writers if test not in ran), key=shared_folders, reverse=True)
    # One for each module and set of settings: the others would do the same.
    distinct = {(module_of(test), sources.writers[test]): test for test in writers}
    yield from ((test,) for test in list(distinct.values())[:MAX_CANDIDATES])
