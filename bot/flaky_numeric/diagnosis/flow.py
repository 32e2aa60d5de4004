"""Orders the experiments for one failure."""

from collections.abc import Callable, Sequence

from flaky_numeric.diagnosis.base.baseline import compare_with_base
from flaky_numeric.diagnosis.controls.final import conclude
from flaky_numeric.diagnosis.controls.noise import check_noise
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Explanation, Leak, Unknown
from flaky_numeric.diagnosis.experiments.alone import give_up_if_only_other_failures, study_alone
from flaky_numeric.diagnosis.experiments.arms import measure_arms
from flaky_numeric.diagnosis.experiments.leak import try_earlier_tests
from flaky_numeric.diagnosis.experiments.leftover_files import find_leftover_files
from flaky_numeric.diagnosis.experiments.memory import try_poisoned_memory
from flaky_numeric.diagnosis.experiments.missing_setup import find_needed_predecessor
from flaky_numeric.diagnosis.experiments.randomness import (
    explain_failure_alone,
    try_quick_sweep,
    try_recorded_random_state,
    try_scanned_seeds,
)
from flaky_numeric.diagnosis.experiments.replayed import confirm_replay
from flaky_numeric.diagnosis.experiments.unreproduced import (
    confirm_not_reproduced,
    find_failing_seed,
    try_rare_failure,
)
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.judge.verdict import decide
from flaky_numeric.diagnosis.locate.edit import find_causing_edit
from flaky_numeric.diagnosis.locate.operation import find_varying_operation
from flaky_numeric.diagnosis.locate.precision import compare_in_float64
from flaky_numeric.diagnosis.locate.ties import find_tied_indices
from flaky_numeric.model.report import Verdict

Experiment = Callable[[Investigation], Steps[Explanation | None]]
"""Returns the explanation that it has proven, or None to let the next experiment try."""

# The cheapest and most telling come first. The first to return an explanation ends the list.
EXPERIMENTS_WITHOUT_PREDECESSORS: tuple[Experiment, ...] = (
    try_poisoned_memory,
    give_up_if_only_other_failures,
    try_scanned_seeds,
    explain_failure_alone,
    try_recorded_random_state,
    try_quick_sweep,
)
EXPERIMENTS = (*EXPERIMENTS_WITHOUT_PREDECESSORS, try_earlier_tests, try_rare_failure)


def _find_files_and_run_controls(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Look for leftover files. If a test writes them, that is a leak, which needs a leak's controls."""
    found = yield from find_leftover_files(investigation, evidence)
    if found and isinstance(found.explanation, Leak):
        yield from conclude(investigation, found)
        return investigation.evidence
    return found


DeeperExperiment = Callable[[Investigation, Evidence], Steps[Evidence | None]]
"""Returns the evidence with more in it, such as the line to open, or None if it found nothing."""

_NOISE: tuple[Verdict, ...] = ("nondeterministic", "rng-order", "seed-sensitive")
# Each runs if the failure has one of the verdicts beside it by then.
DEEPER_EXPERIMENTS: tuple[tuple[tuple[Verdict, ...], DeeperExperiment], ...] = (
    (("regression", "intermittent-bug", "inconclusive", "reproducible", *_NOISE), find_tied_indices),
    (("reproducible", "inconclusive"), _find_files_and_run_controls),
    (("reproducible", "inconclusive"), find_needed_predecessor),
    (("regression",), find_failing_seed),
    (("regression", "reproducible", "leaked-state"), find_causing_edit),
    (("nondeterministic", "intermittent-bug", "inconclusive"), find_varying_operation),
    (("intermittent-bug", "inconclusive", "reproducible", *_NOISE), compare_in_float64),
)


def diagnose(investigation: Investigation) -> Steps[Evidence]:
    """Study a failure in processes of its own, up to the last controls, which `conclude` runs.

    Throw in `Stop` to end it early with what is known.
    """
    investigation.begin_study(is_shared=False)
    try:
        investigation.replayed = yield from confirm_replay(investigation)
        investigation.solo = yield from study_alone(investigation)
        found = yield from first_explanation(investigation, EXPERIMENTS)
        explanation = yield from check_noise(
            investigation, found or (yield from confirm_not_reproduced(investigation))
        )
    except Stop as stop:
        explanation = Unknown(problem=stop.problem)
    baseline = yield from compare_with_base(investigation, explanation)
    return Evidence(investigation.case, explanation, baseline, investigation.ledger)


def first_explanation(
    investigation: Investigation, experiments: Sequence[Experiment]
) -> Steps[Explanation | None]:
    """Run the experiments in order until one proves an explanation, and return that."""
    for experiment in experiments:
        if explanation := (yield from experiment(investigation)):
            return explanation
    return None


def deepen(investigation: Investigation, evidence: Evidence) -> Steps[None]:
    """Run the experiments that are worth their time only once every failure has a verdict."""
    for verdicts, experiment in DEEPER_EXPERIMENTS:
        if decide(evidence).verdict in verdicts:
            evidence = (yield from experiment(investigation, evidence)) or evidence
            investigation.evidence = evidence
    yield from measure_arms(investigation, evidence.explanation)
