"""Finds out whether the result depends on what a process decides once: its hash seed, or a tuning."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, not_run
from flaky_numeric.diagnosis.evidence.explanations import HashSeed, Nondeterminism
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.samples import Sample, error_varies_materially, joined
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.proof import Half, prove
from flaky_numeric.diagnosis.series import FIRST_LOOK, extend
from flaky_numeric.model.trials import Trial

MIN_PROCESSES = 4
MAX_PROCESSES = 8
# Once the results are known to differ, up to this many processes look for both a failure and a pass.
MAX_PROCESSES_IF_DIFFERING = 24
SECONDS_FOR_PROCESSES = 12


def try_other_processes(
    investigation: Investigation, trial: Trial, seen: Sample | None = None
) -> Steps[HashSeed | Nondeterminism | None]:
    """Run a trial of fixed inputs under several hash seeds, and explain the failure if its results differ.

    `seen` has the trial's results so far.
    """
    if not investigation.abilities.state:
        return None
    seconds = investigation.ledger.samples(Role.ALONE)[0].outcome.seconds
    planned = max(MIN_PROCESSES, min(MAX_PROCESSES, int(SECONDS_FOR_PROCESSES / max(seconds, 0.001))))
    samples: list[Sample] = []
    for hash_seed in range(1, MAX_PROCESSES_IF_DIFFERING + 1):
        current, *later = (
            replace(trial, hash_seed=seed) for seed in range(hash_seed, max(hash_seed, planned) + 1)
        )
        samples.append((yield from investigation.run(Role.OTHER_PROCESS, current, followed_by=later)))
        runs = joined(samples)
        differs = error_varies_materially(seen + runs if seen else runs)
        if runs.is_mixed or runs.invalid_reason or (hash_seed >= planned and not differs):
            break
    problem = runs.invalid_reason
    investigation.ledger.controls[Control.OTHER_PROCESSES] = not_run(problem) if problem else PASSED
    failing = next((sample for sample in samples if sample.always_fails), None)
    passing = next((sample for sample in samples if sample.always_passes), None)
    if not differs or not (failing or (seen and seen.failed)):
        return None

    over_processes = Series(replace(trial, seeds=()), over_seeds=bool(trial.seeds), per_process=True)
    halves = [Half(Role.HASH_SEED, sample.trial) for sample in (failing, passing) if sample]
    if failing and passing and (yield from prove(investigation, halves[0], halves[1])):
        fresh = yield from investigation.run(Role.CHECK, replace(failing.trial, fresh=True))
        command = fresh.outcome.command if fresh.failed else None
        return HashSeed(
            failing=failing, command=command, series=replace(over_processes, over_hash_seeds=True)
        )
    yield from extend(investigation, over_processes, FIRST_LOOK)
    return Nondeterminism(per_process=True, series=over_processes)
