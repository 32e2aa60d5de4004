"""Checks that the tests which CI skipped after a flake do not fail once it passes. It excuses only itself."""

from collections.abc import Iterator
from itertools import cycle, dropwhile, islice

from flaky_numeric.diagnosis.controls.passing_inputs import MAX_TRIES
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.controls import PASSED, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import Leak
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.results import Case, module_of
from flaky_numeric.model.trials import Attempt, Trial


def skipped_after(case: Case) -> list[str]:
    """Return the module's tests that CI skipped or expected to fail, and that may have come later."""
    tests = dropwhile(case.test.__ne__, case.run.tests) if case.run.ordered else case.run.tests
    return [test for test in tests if test in case.run.skipped and module_of(test) == module_of(case.test)]


def check_skipped_tests(investigation: Investigation, evidence: Evidence) -> Steps[ControlResult]:
    """Run the control, on the first trial in which the test and its neighbours pass."""
    skipped = skipped_after(evidence.case)
    for trial in islice(cycle(_trials(evidence, skipped)), MAX_TRIES):
        if not investigation.has_time_for(trial):
            return not_run(Problem(Reason.TOO_SLOW))
        sample = yield from investigation.run(Role.CHECK, trial)
        # A neighbour that fails on these inputs may make the skipped tests skip again.
        is_clear = not any(
            attempt.failure for attempt in sample.outcome.attempts if attempt.test not in skipped
        )
        if sample.always_passes and is_clear:
            return _result_of([attempt for attempt in sample.outcome.attempts if attempt.test in skipped])
    return not_run(Problem(Reason.NO_PASS_TO_FOLLOW, skipped[0]))


def _result_of(attempts: list[Attempt]) -> ControlResult:
    if failed := [attempt.test for attempt in attempts if attempt.failure]:
        return ControlResult(Status.FAILED, Problem(Reason.SKIPPED_TEST_FAILS, failed[0]))
    without_result = [attempt.test for attempt in attempts if attempt.status not in ("passed", "skipped")]
    return not_run(Problem(Reason.SKIPPED_TEST_UNHEARD, without_result[0])) if without_result else PASSED


def _trials(evidence: Evidence, skipped: list[str]) -> Iterator[Trial]:
    """Yield the module up to its last skipped test, under the inputs of each run that has passed.

    A skipped test may need its other neighbours too, so only those that failed or leak are left out.
    """
    case, cause = evidence.case, evidence.explanation
    left_out = {failed_test.test for failed_test in case.run.failures}
    if isinstance(cause, Leak):
        left_out.update(*(leak.predecessors for leak in (cause, *cause.others)))
    tests = [test for test in case.run.tests if module_of(test) == module_of(case.test)]
    place = tests.index(case.test)
    before = tuple(test for test in tests[:place] if test not in left_out and test not in skipped)
    between = (test for test in tests[place : tests.index(skipped[-1])] if test not in left_out)
    victims = tuple(dict.fromkeys((case.test, *between, *skipped)))
    for entry in evidence.ledger.on_change:
        template = entry.sample.trial
        for run in (run for run in entry.sample.attempts if not run.failure):
            yield Trial(
                victims,
                before,
                seeds=() if run.seed is None else (run.seed,),
                random_states={case.test: run.random_state} if run.seed is None and run.random_state else {},
                global_seeds_only=template.global_seeds_only,
                seed_imports=template.seed_imports,
                hash_seed=template.hash_seed,
                all_gpus=template.all_gpus,
            )
