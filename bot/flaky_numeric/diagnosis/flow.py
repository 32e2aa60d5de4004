"""The order of the experiments for one failure."""

from collections.abc import Callable, Sequence

from flaky_numeric.diagnosis.alone import only_other_failures, study_alone
from flaky_numeric.diagnosis.always_failing import needs_predecessor
from flaky_numeric.diagnosis.arms import measure_arms
from flaky_numeric.diagnosis.baseline import compare_with_base
from flaky_numeric.diagnosis.edits import edit_behind
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import (
    Explanation,
    Unknown,
)
from flaky_numeric.diagnosis.files import files_on_disk
from flaky_numeric.diagnosis.intermittent import (
    failure_alone,
    quick_sweep,
    recorded_random_state,
    seed_of_a_scan,
)
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.last_controls import conclude
from flaky_numeric.diagnosis.leak import earlier_tests
from flaky_numeric.diagnosis.memory import uninitialised_memory
from flaky_numeric.diagnosis.noise_controls import with_control
from flaky_numeric.diagnosis.precision import which_side_is_wrong
from flaky_numeric.diagnosis.ties import tied_indices
from flaky_numeric.diagnosis.unreproduced import not_reproduced, rare_failure, with_failing_seed
from flaky_numeric.diagnosis.verdict import decide
from flaky_numeric.diagnosis.wavering import wavering_operation
from flaky_numeric.model.report import Verdict

Experiment = Callable[[Investigation], Steps[Explanation | None]]

# The cheapest and most telling come first. The first to return an explanation ends the list.
WITHOUT_PREDECESSORS: tuple[Experiment, ...] = (
    uninitialised_memory,
    only_other_failures,
    seed_of_a_scan,
    failure_alone,
    recorded_random_state,
    quick_sweep,
)
EXPERIMENTS = (*WITHOUT_PREDECESSORS, earlier_tests, rare_failure)

_NOISE: tuple[Verdict, ...] = ("nondeterministic", "rng-order", "seed-sensitive")
# Each adds to the evidence of a failure that has one of those verdicts by then.
DEPTH: tuple[tuple[tuple[Verdict, ...], Callable[[Investigation, Evidence], Steps[Evidence | None]]], ...] = (
    (("regression", "intermittent-bug", "inconclusive", "reproducible", *_NOISE), tied_indices),
    (("reproducible", "inconclusive"), files_on_disk),
    (("reproducible", "inconclusive"), needs_predecessor),
    (("regression",), with_failing_seed),
    (("regression", "reproducible", "leaked-state"), edit_behind),
    (("nondeterministic", "intermittent-bug", "inconclusive"), wavering_operation),
    (("intermittent-bug", "inconclusive", "reproducible", *_NOISE), which_side_is_wrong),
)


def diagnose(investigation: Investigation) -> Steps[None]:
    """Study a failure in processes of its own. Throw in `Stop` to end it early with what is known."""
    investigation.ledger.begin_study(is_shared=False)
    try:
        investigation.solo = yield from study_alone(investigation)
        found = yield from first_explanation(investigation, EXPERIMENTS)
        explanation = yield from with_control(
            investigation, found or (yield from not_reproduced(investigation))
        )
    except Stop as stop:
        explanation = Unknown(problem=stop.problem)
    baseline = yield from compare_with_base(investigation, explanation)
    yield from conclude(
        investigation, Evidence(investigation.case, explanation, baseline, investigation.ledger)
    )


def first_explanation(
    investigation: Investigation, experiments: Sequence[Experiment]
) -> Steps[Explanation | None]:
    for experiment in experiments:
        if explanation := (yield from experiment(investigation)):
            return explanation
    return None


def deepen(investigation: Investigation, evidence: Evidence) -> Steps[None]:
    """The experiments that are worth their time only once every failure has a verdict."""
    for verdicts, experiment in DEPTH:
        if decide(evidence).verdict in verdicts and (
            deeper := (yield from experiment(investigation, evidence))
        ):
            investigation.evidence = evidence = deeper
    yield from measure_arms(investigation, evidence.explanation)
