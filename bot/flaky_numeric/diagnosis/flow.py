"""The order of the experiments for one failure."""

import contextlib
from collections.abc import Callable

from flaky_numeric.diagnosis.alone import only_other_failures, study_alone
from flaky_numeric.diagnosis.always_failing import needs_predecessor
from flaky_numeric.diagnosis.arms import measure_arms
from flaky_numeric.diagnosis.baseline import compare_with_base
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import (
    Collateral,
    Constant,
    Explanation,
    Leak,
    Nondeterminism,
    RandomInputs,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.intermittent import failure_alone, quick_sweep, recorded_random_state
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop, TriageContext
from flaky_numeric.diagnosis.leak import checked_in_ci_order, earlier_tests
from flaky_numeric.diagnosis.memory import uninitialised_memory
from flaky_numeric.diagnosis.other_victims import check_other_victims
from flaky_numeric.diagnosis.unreproduced import not_reproduced, rare_failure, with_failing_seed
from flaky_numeric.diagnosis.verdict import decide
from flaky_numeric.model.results import Case
from flaky_numeric.model.trials import Abilities

# The cheapest and most telling come first. The first to return an explanation ends the list.
EXPERIMENTS: tuple[Callable[[Investigation], Steps[Explanation | None]], ...] = (
    uninitialised_memory,
    only_other_failures,
    failure_alone,
    recorded_random_state,
    quick_sweep,
    earlier_tests,
    rare_failure,
)


def diagnose(case: Case, abilities: Abilities, context: TriageContext) -> Steps[None]:
    """Put the evidence about `case`, and about other victims of its cause, in the context.

    Throw in `Stop` to end it early with what is known.
    """
    investigation = Investigation(case, abilities, context)
    context.begun.add(case.identity)
    try:
        explanation = yield from _explain(investigation)
    except Stop as stop:
        explanation = Unknown(problem=stop.problem)
    baseline = yield from compare_with_base(investigation, explanation)
    evidence = Evidence(case, explanation, baseline, investigation.ledger)
    with contextlib.suppress(Stop):
        # These two are worth their time only once the base has answered.
        is_regression = decide(evidence).verdict == "regression"
        if isinstance(explanation, Constant) and not baseline.lacks_failure and not is_regression:
            explanation = (yield from needs_predecessor(investigation, explanation)) or explanation
        elif isinstance(explanation, Unreproduced) and is_regression:
            explanation = yield from with_failing_seed(investigation, explanation)
        elif isinstance(explanation, Leak | Collateral):
            context.proven.append(explanation.predecessors)
            yield from check_other_victims(investigation, explanation.predecessors)
        yield from measure_arms(investigation, explanation)
    context.diagnoses[case.identity] = Evidence(case, explanation, baseline, investigation.ledger)


def _explain(investigation: Investigation) -> Steps[Explanation]:
    investigation.solo = yield from study_alone(investigation)
    for experiment in EXPERIMENTS:
        if explanation := (yield from experiment(investigation)):
            break
    else:
        explanation = yield from not_reproduced(investigation)
    if isinstance(explanation, RandomInputs | Nondeterminism | Unreproduced) and not explanation.failing:
        return (yield from checked_in_ci_order(investigation, explanation))
    return explanation
