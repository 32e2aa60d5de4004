"""Checks that a patch leaves the other tests as they were."""

from collections.abc import Callable, Collection

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.fix.result import Check, Files, NoPatch, Stage, Why
from flaky_numeric.fix.verifier import PatchVerifier
from flaky_numeric.model.results import is_test, module_of
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.protocol.measurement import Measurement, worst_severity
from flaky_numeric.probe.shared.paths import is_test_module

# CI's whole run is repeated, with and without the patch, if it takes at most this share of the time left.
SHARE_FOR_WHOLE_RUN = 1 / 5
# Other inputs do not make an error this many times larger, but a narrower type does.
OTHER_PRECISION = 1_000


def check_edited_files(
    verifier: PatchVerifier, files: Files, moved_from_import: Collection[str] = ()
) -> Steps[None]:
    """Run the tests of the edited files without and with the patch, and refuse it if any does worse.

    For an edited conftest, the files are those whose tests were seen to use it.
    """
    users = {module_of(name) for flake in verifier.members for name in flake.finding.predecessors}
    modules = {file for file in files if is_test_module(file) or file in map(module_of, verifier.ci.tests)}
    modules |= users if modules != files.keys() else set()
    trial = Trial(
        tuple(test for module in sorted(modules) for test in verifier.tests.tests_in(module, verifier.ci))
    )
    if not trial.victims:
        raise NoPatch(Why.NO_SAFE_EDIT, next(iter(files)))
    before, after = (yield from verifier.run(trial, {})), (yield from verifier.run(trial, files))
    _require_no_worse(
        verifier, before, after, lambda test: test in verifier.proven_flakes or test not in verifier.ci.tests
    )
    for old, new in zip(before.attempts, after.attempts, strict=False):
        pairs = zip(old.comparisons, new.comparisons, strict=False)
        # What the module builds on import no longer has the setting, and its tests may pass all the same.
        if module_of(new.test) in moved_from_import and any(
            _is_coarser(a.measurement, b.measurement) for a, b in pairs
        ):
            raise NoPatch(Why.COMPUTES_OTHERWISE, new.test)
    verifier.checks.append(_counted(Stage.EDITED_FILES, after))


def trial_in_ci_order(verifier: PatchVerifier, files: Files) -> tuple[Stage, Trial]:
    """Return a trial of all of CI's tests or, if time is short, of the files involved in the flake."""
    run, members = verifier.ci, verifier.members
    involved = [name for flake in members for name in (flake.case.test, *flake.finding.predecessors)]
    # A test that crashed in CI would end the trial.
    left_out = run.skipped | ({failed_test.test for failed_test in run.failures} - set(involved))
    is_whole = sum(run.tests.values()) <= SHARE_FOR_WHOLE_RUN * verifier.seconds_left()
    wanted = {*files, *map(module_of, involved)}
    modules = dict.fromkeys(module for module in members[0].case.modules if is_whole or module in wanted)
    tests = (
        test for test in run.tests if is_test(test) and test not in left_out and module_of(test) in modules
    )
    return Stage.WHOLE_RUN if is_whole else Stage.PART_OF_RUN, Trial(tuple(tests), imports=tuple(modules))


def check_others_in_order(
    verifier: PatchVerifier, stage: Stage, trial: Trial, patched: Outcome
) -> Steps[None]:
    """Refuse the patch if a test does worse in `patched` than in the same trial without the patch.

    A later test may have relied on the leak, or on the numbers that were left in the random stream.
    """
    _require_no_worse(verifier, (yield from verifier.run(trial, {})), patched, lambda _: True)
    verifier.checks.append(_counted(stage, patched))


def _require_no_worse(
    verifier: PatchVerifier, control: Outcome, patched: Outcome, may_stay_red: Callable[[str], bool]
) -> None:
    """Raise `NoPatch` if a test does worse with the patch, and note the failures that are excused."""
    earlier, members = (
        {attempt.test: attempt for attempt in control.attempts},
        {flake.case.test for flake in verifier.members},
    )
    for after in patched.attempts:
        test, before = after.test, earlier[after.test]
        if after.status == "passed":
            if before.status == "passed" and len(after.comparisons) < len(before.comparisons):
                raise NoPatch(Why.NO_LONGER_COMPARES, test)
        elif test in members:
            raise NoPatch(Why.STILL_FAILS, test)
        elif _is_known_noise(verifier, after) or (
            after.status == before.status != "skipped" and may_stay_red(test)
        ):
            verifier.excused.append(test)
        elif not after.status == before.status == "skipped":
            why = Why.OTHER_TEST_IS_RED if after.status == before.status else Why.OTHER_TEST_FAILS
            said = after.failure.message.partition("\n")[0] if after.failure else after.detail
            raise NoPatch(why, test, said)


def _is_known_noise(verifier: PatchVerifier, attempt: Attempt) -> bool:
    """Return whether this is a near miss of a noisy flake, which may have passed the control by luck."""
    flake = verifier.proven_flakes.get(attempt.test)
    is_near_miss = attempt.status == "failed" and worst_severity([attempt.measurement]) == "near"
    return flake is not None and flake.verdict in ("seed-sensitive", "nondeterministic") and is_near_miss


def _is_coarser(before: Measurement, after: Measurement) -> bool:
    """Return whether the comparison seems to have been made in a narrower type after the patch."""
    has_other_defaults = before.rule == "sum" and before.rtol != after.rtol
    return has_other_defaults or (after.max_abs or 0) > OTHER_PRECISION * (before.max_abs or 0)


def _counted(stage: Stage, outcome: Outcome) -> Check:
    statuses = [attempt.status for attempt in outcome.attempts if attempt.status in ("passed", "failed")]
    return Check(stage, len(statuses), statuses.count("failed"), outcome.device)
