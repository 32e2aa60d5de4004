"""Runs one trial on both sides, and says when its processes show that the base does better."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Baseline, BaseResult, comparison
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.evidence.stored_files import may_be_the_changes
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.trials import Revision, Trial

# Processes on each side. If each process tosses a coin, all of one side lose to all of the other once in
# 1,024 tries.
PROCESSES = 5

IDENTICAL = Baseline(BaseResult.NO_WORSE, is_identical=True)
ONLY_THE_CHANGE_FAILS = Baseline(BaseResult.WORSE, base_does_better=True)


def paired(
    investigation: Investigation, trial: Trial, processes: int, base: Revision
) -> Steps[tuple[list[Sample], list[Sample]]]:
    """Return at least that many samples of a trial on the change and on the base, reusing the ledger's."""
    sides = []
    for revision in (Revision.CHANGE, base):
        wanted = replace(trial, revision=revision)
        samples = investigation.ledger.results_of(wanted)
        while len(samples) < processes and all(sample.runs for sample in samples):
            samples.append((yield from investigation.run(Role.REPLAY, wanted)))
        sides.append(samples)
    return sides[0], sides[1]


def fails_alike(change: Sample, base: Sample) -> bool:
    """Return whether the base has the very same failure, and read nothing that the change may have made."""
    is_independent = not (base.outcome.contamination or may_be_the_changes(base.outcome.stored))
    is_same = comparison.is_identical(change, base) and not comparison.has_larger_misses(change, base)
    return is_independent and bool(base.all_failures) and is_same


def fails_alike_on_base(investigation: Investigation, failing: Sample) -> Steps[bool]:
    """Run a failing trial once on the base, and return whether that shows the failure to be old."""
    trial = investigation.on_base(failing.trial)
    if not (investigation.context.has_base and investigation.has_time_for(trial)):
        return False
    return fails_alike(failing, (yield from investigation.run(Role.CHECK, trial)))


def accuse_if_base_keeps_passing(
    investigation: Investigation, role: Role, on_base: Sample
) -> Steps[Baseline | None]:
    """Give the base the rest of its processes for a trial that has failed in all of the change's."""
    missing = PROCESSES - len(on_base.runs)
    if on_base.always_passes and (yield from investigation.passes_every_time(role, on_base.trial, missing)):
        return replace(ONLY_THE_CHANGE_FAILS, is_cold=on_base.trial.cold)
    return None


def compare_proven_trial(investigation: Investigation, failing: Sample, is_new_test: bool) -> Steps[Baseline]:
    """Compare the sides on a trial that has failed in all of the change's processes."""
    on_base = yield from investigation.run(Role.CHECK, investigation.on_base(failing.trial))
    if fails_alike(failing, on_base):
        return IDENTICAL
    if on_base.outcome.stored == failing.outcome.stored and (
        worse := (yield from accuse_if_base_keeps_passing(investigation, Role.CHECK, on_base))
    ):
        return worse
    problem = None if is_new_test else on_base.problem or Problem(Reason.TOO_CLOSE_TO_CALL)
    return Baseline(BaseResult.UNDECIDED, problem, is_new_test=is_new_test)
