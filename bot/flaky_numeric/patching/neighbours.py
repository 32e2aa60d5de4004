"""Does a patch leave the other tests as they were?"""

from collections.abc import Collection, Iterable

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.measurement import Measurement
from flaky_numeric.model.results import is_test, module_of
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.patching.bench import Bench
from flaky_numeric.patching.outcomes import Check, Files, NoPatch, Stage, Why
from flaky_numeric.probe.layout import is_test_module

# CI's whole run is repeated if it takes at most this share of the time that is left.
SHARE_FOR_WHOLE_RUN = 1 / 4
# Other inputs do not make an error so many times larger. A narrower type does.
OTHER_PRECISION = 1_000


def check_edited_files(bench: Bench, files: Files, moved_from_import: Collection[str] = ()) -> Steps[None]:
    """For a conftest, these are the files whose tests were seen to use it."""
    members = {each.case.test for each in bench.members}
    users = (module_of(name) for each in bench.members for name in each.finding.predecessors)
    modules = {each for each in files if is_test_module(each) or each in map(module_of, bench.ci.tests)}
    modules |= set(users) if modules != files.keys() else set()
    trial = Trial(
        tuple(test for module in sorted(modules) for test in bench.tests.tests_in(module, bench.ci))
    )
    if not trial.victims:
        raise NoPatch(Why.NO_SAFE_EDIT, next(iter(files)))
    before = {each.test: each for each in (yield from bench.run(trial, {})).attempts}
    outcome = yield from bench.run(trial, files)
    for after in outcome.attempts:
        test, earlier = after.test, before[after.test]
        if after.status == "passed":
            _compare(earlier, after, module_of(test) in moved_from_import)
        elif after.status == earlier.status == "skipped" and test not in members:
            continue
        elif test not in members and earlier.status != "passed" and _is_not_expected_to_pass(bench, test):
            bench.excused.append(test)
        else:
            raise NoPatch(Why.OTHER_TEST_FAILS, test)
    bench.checks.append(_passes_in(Stage.EDITED_FILES, outcome))


def _is_not_expected_to_pass(bench: Bench, test: str) -> bool:
    return test in bench.known_flakes or test not in bench.ci.tests


def _compare(before: Attempt, after: Attempt, must_compute_the_same: bool) -> None:
    if before.status != "passed":
        return
    if len(after.comparisons) < len(before.comparisons):
        raise NoPatch(Why.NO_LONGER_COMPARES, after.test)
    pairs = zip(before.comparisons, after.comparisons, strict=False)
    # What the module builds on import no longer has the setting, and its tests may pass all the same.
    if must_compute_the_same and any(_is_coarser(old.measurement, new.measurement) for old, new in pairs):
        raise NoPatch(Why.COMPUTES_OTHERWISE, after.test)


def _is_coarser(before: Measurement, after: Measurement) -> bool:
    has_other_defaults = before.rule == "sum" and before.rtol != after.rtol
    return has_other_defaults or (after.max_abs or 0) > OTHER_PRECISION * (before.max_abs or 0)


def in_cis_order(bench: Bench, files: Files) -> tuple[Stage, Trial]:
    """All of CI's tests or, if time is short, those of the files that have a part in the flake."""
    run, members = bench.ci, bench.members
    involved = [name for each in members for name in (each.case.test, *each.finding.predecessors)]
    # A test that crashed in CI would end the trial.
    left_out = run.skipped | {each.test for each in run.failures} - set(involved)
    is_whole = sum(run.tests.values()) <= SHARE_FOR_WHOLE_RUN * bench.seconds_left()
    wanted = {*files, *map(module_of, involved)}
    modules = tuple(each for each in members[0].case.modules if is_whole or each in wanted)
    tests = (
        test for test in run.tests if is_test(test) and test not in left_out and module_of(test) in modules
    )
    return Stage.WHOLE_RUN if is_whole else Stage.PART_OF_RUN, Trial(tuple(tests), imports=modules)


def check_others_in_order(bench: Bench, stage: Stage, trial: Trial, outcome: Outcome) -> Steps[None]:
    """A later test may have relied on the leak, or on the numbers that were left in the stream."""
    in_ci = {each.test for each in bench.ci.failures}
    if failed := _failed(outcome.attempts) - in_ci:
        # A test that fails here without the patch too depends on something that these trials lack.
        control = yield from bench.run(trial, {})
        if broken := failed - _failed(control.attempts):
            raise NoPatch(Why.OTHER_TEST_FAILS, min(broken))
        bench.excused += sorted(failed)
    bench.checks.append(_passes_in(stage, outcome))


def _failed(attempts: Iterable[Attempt]) -> set[str]:
    return {each.test for each in attempts if each.status in ("failed", "broken")}


def _passes_in(stage: Stage, outcome: Outcome) -> Check:
    statuses = [each.status for each in outcome.attempts if each.status in ("passed", "failed")]
    return Check(stage, len(statuses), statuses.count("failed"), outcome.device)
