"""For a test that fails alone whatever is varied: a regression, a missing predecessor, or plainly a bug."""

from collections.abc import Iterator
from dataclasses import replace

from flaky_numeric.diagnosis.alone import ALONE_RUNS, SoloBehaviour
from flaky_numeric.diagnosis.baseline import repeat_on_base
from flaky_numeric.diagnosis.investigation import Investigation, Predecessors, Steps
from flaky_numeric.diagnosis.leak import after_label
from flaky_numeric.diagnosis.minimise import minimise
from flaky_numeric.diagnosis.settings import MAX_LEADS, leads_of, prove_leads
from flaky_numeric.model.results import function_of, module_of


def judge_constant(investigation: Investigation, solo: SoloBehaviour) -> Steps[None]:
    base = yield from repeat_on_base(investigation, investigation.alone, "Base, alone")
    if base and base.always_passes:
        investigation.conclude("regression")
    elif (yield from _needs_predecessor(investigation, solo)):
        investigation.conclude("needs-predecessor")
    else:
        investigation.conclude("reproducible")


def _needs_predecessor(investigation: Investigation, solo: SoloBehaviour) -> Steps[bool]:
    if not investigation.abilities.state or not solo.held:
        return False
    first = solo.alone.attempts[0]
    # On other inputs it might pass by luck.
    pinned = replace(investigation.alone, random_states={first.test: first.random_state})

    def passes_after(company: Predecessors) -> Steps[bool]:
        return (yield from investigation.run(investigation.after(company, pinned))).always_passes

    for selectors in _left_out(investigation):
        tried = yield from investigation.run(investigation.after(selectors, pinned))
        if not tried.always_passes or not tried.outcome.ran:
            continue
        company = yield from minimise(tried.outcome.ran, passes_after)
        changed = tuple(lead.name for lead in leads_of(tried.outcome.changes, first.settings))
        with_them = yield from investigation.run(
            replace(investigation.after(company, pinned), locate=changed), times=ALONE_RUNS
        )
        if with_them.always_passes:
            investigation.show(after_label(company), with_them)
            investigation.state(predecessors=company, suspects=())
            yield from prove_leads(
                investigation,
                with_them,
                first.settings,
                lambda each: each.always_passes,
                lambda each: each.always_fails,
            )
            return True
    return False


def _left_out(investigation: Investigation) -> Iterator[Predecessors]:
    """Likely tests that did not run before it in CI: those of its module, then those that write a setting."""
    case, sources = investigation.case, investigation.context.sources
    own, module = function_of(case.test), module_of(case.test)
    # Without a record, an earlier test may have gone to another worker. Its own module is cheap to try.
    ran = {own, *map(function_of, case.earlier_tests)}
    siblings = sources.tests_in(module)
    above = tuple(siblings[: siblings.index(own)]) if own in siblings else ()
    others = tuple(test for test in siblings if test != own)
    for group in dict.fromkeys((above, others)):
        if set(group) - ran or (group == above != () and not case.run.recorded):
            yield group

    def shared_folders(test: str) -> int:
        return sum(
            ours == its for ours, its in zip(module.split("/"), module_of(test).split("/"), strict=False)
        )

    writers = sorted((test for test in sources.writers if test not in ran), key=shared_folders, reverse=True)
    # One for each module and set of settings: the others would do the same.
    distinct = {(module_of(test), sources.writers[test]): test for test in writers}
    yield from ((test,) for test in list(distinct.values())[:MAX_LEADS])
