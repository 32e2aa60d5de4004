"""Words why a failure was judged as it was. The sentences are keyed by the diagnosis's enums."""

from collections.abc import Iterator

from flaky_numeric.diagnosis.evidence import BaseAdvantage, BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.chance import is_statistical
from flaky_numeric.diagnosis.evidence.comparison import is_identical
from flaky_numeric.diagnosis.evidence.controls import Control, Status, not_run
from flaky_numeric.diagnosis.evidence.differences import differences
from flaky_numeric.diagnosis.evidence.explanations import (
    Collateral,
    HashSeed,
    Leak,
    Nondeterminism,
    NotRerun,
    RandomInputs,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Reason
from flaky_numeric.diagnosis.evidence.samples import worst_first
from flaky_numeric.diagnosis.judge.exemptions import Exemption
from flaky_numeric.diagnosis.judge.first_answer import replay_stands
from flaky_numeric.diagnosis.judge.objections import (
    MAX_FAILING_SHARE,
    MAX_FAILING_SHARE_WITHOUT_BASE,
    Objection,
    reaches_failing_share,
)
from flaky_numeric.diagnosis.judge.verdict import Decision
from flaky_numeric.diagnosis.tolerance import HEAVY_TAIL, MIN_SAMPLES, NoBound
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.model.trials import Revision
from flaky_numeric.report.text.figures import ratio_of, times
from flaky_numeric.report.text.phrases import capitalised, listed, source_of_failure
from flaky_numeric.report.text.reasons import REASONS, fill_in, problem_text

# In these templates, `source` names the run in which the test first failed: CI, or the scan.
_NOT_CHECKED = {
    Control.MEMORY: "whether it reads uninitialised memory",
    Control.OTHER_PROCESSES: "whether its result differs from process to process",
    Control.CI_INPUTS: "whether {source}'s own inputs fail it",
    Control.NOISE_IN_CI_ORDER: "whether it does worse after {source}'s earlier tests",
    Control.WITHOUT_THE_CAUSE: "whether it passes in {source}'s order once that cause is taken away",
    Control.BASE_IN_CI_ORDER: "whether the base fails it in {source}'s order too",
    Control.FILE_WRITER: "whether an earlier test writes that file",
    Control.COLD_START: "whether it does worse without the files that earlier runs have left",
    Control.FLOAT64: "whether its miss stays in float64",
    Control.LATER_CHECKS: "whether its later checks pass in {source}'s conditions, which the reruns lacked",
    Control.SKIPPED_TESTS: "whether it hides a failure of the tests that {source} skipped after it",
}
_FOUND_BY_CONTROL = {
    Control.SKIPPED_TESTS: "This failure hides another.",
    Control.LATER_CHECKS: "This failure hides another.",
    Control.CI_INPUTS: (
        "{source}'s own inputs do not give {source}'s failure, so other seeds do not explain it."
    ),
    Control.NOISE_IN_CI_ORDER: (
        "After {source}'s earlier tests, it does worse even on the inputs that pass alone."
    ),
    Control.BASE_IN_CI_ORDER: (
        "In {source}'s order the base fails too, but lacks a failure that {source} had."
    ),
    Control.WITHOUT_THE_CAUSE: (
        "With that cause taken away it still fails in {source}'s order, "
        "so a second failure lies behind this one."
    ),
    Control.COLD_START: (
        "It does worse in a process that finds none of the files that earlier runs have left, "
        "as on a new runner. Look at the code that fills that cache."
    ),
}
_BASE_ADVANTAGES = {
    BaseAdvantage.CI_ORDER: (
        "The base passes in {source}'s order, so this change alters what the earlier tests leave behind."
    ),
    BaseAdvantage.OWN_ORDER: (
        "The base passes in its own order of tests. "
        "This change moves, removes or skips a test that comes before this one."
    ),
    BaseAdvantage.OWN_SEEDS: (
        "The base does better only with the project's own seeds. "
        "Look for a seed that this change adds, removes or uses for other numbers."
    ),
    BaseAdvantage.FIXED_INPUTS: (
        "Without this change the test passes, with the same error in every run. "
        "Now its result varies, so look for a seed or a generator that is no longer used."
    ),
}
_NO_BOUND = {
    NoBound.TOO_FEW_VALUES: "No bound is suggested: the error takes too few values to show its tail.",
    NoBound.TOO_FEW_RUNS: f"No bound is suggested: that takes {MIN_SAMPLES} measured runs.",
    NoBound.HEAVY_TAIL: (
        f"No bound is suggested: the worst error is over {HEAVY_TAIL} times the typical one. "
        "That may be a bug that only some inputs reach."
    ),
}
_STATISTICS = {"p-value": "a p-value", "count": "a count of hits", "accuracy": "an accuracy"}
_WHAT_MAY_DIFFER = (
    "Something may differ between {source} and the reruns: the runner's hardware, "
    "a variable of the test step, a library's version, or a file."
)

_SHARE_LIMITS = (
    f" A flake fails in under {MAX_FAILING_SHARE_WITHOUT_BASE:.0%} of its runs, or in under "
    f"{MAX_FAILING_SHARE:.0%} where a base was compared."
)


def notes_on(evidence: Evidence, decision: Decision, no_bound: NoBound | None) -> tuple[Prose, ...]:
    """Return a finding's notes, beginning with whatever kept the failure from being explained."""
    explanation = evidence.explanation
    if isinstance(explanation, NotRerun):
        return ()
    notes = [problem_text(explanation.problem, evidence)] if isinstance(explanation, Unknown) else []
    if death := evidence.crash_with_output:
        notes.append(f"Before it died, a rerun printed {quoted(death.message.splitlines()[0])}.")
    if replay_stands(evidence):
        notes.insert(
            0, "On CI's inputs, the base fails in exactly the same way, so this change did not cause it."
        )
    notes += _on_controls(evidence)
    notes += _on_objections(evidence, decision)
    notes += _on_base(evidence, decision) if not isinstance(explanation, Unknown) else []
    notes += _on_mechanism(evidence, decision)
    notes += _on_noise(evidence, decision)
    notes += _on_measuring(evidence)
    notes += [_NO_BOUND[no_bound]] if no_bound else []
    return tuple(dict.fromkeys(filter(None, notes)))


def _on_controls(evidence: Evidence) -> Iterator[Prose]:
    source = source_of_failure(evidence.case)
    for control, result in evidence.ledger.controls.items():
        why = problem_text(result.problem, evidence) if result.problem else ""
        if result.status is Status.NOT_RUN:
            unknown = _NOT_CHECKED[control].format(source=source)
            yield f"A control could not run, so it is not known {unknown}. {why}".strip()
        elif result.status is Status.FAILED:
            on_base = "The base has that too." if result.base_fails_too else ""
            yield " ".join(filter(None, [fill_in(_FOUND_BY_CONTROL[control], evidence), why, on_base]))
    if evidence.baseline.clears and (unseen := evidence.unseen_on_base):
        message = quoted(unseen[0].message.partition("\n")[0])
        yield capitalised(
            f"{source}'s run of it had a further failure, which no run of the base showed: {message}."
        )
    if not isinstance(evidence.explanation, Leak):
        return
    for leak in evidence.explanation.others:
        names = listed([setting.name for setting in leak.settings])
        yield f"It also fails after {listed(leak.predecessors)}, because of {names}."


def _on_conditions(evidence: Evidence, decision: Decision) -> Iterator[Prose]:
    source = source_of_failure(evidence.case)
    is_unexplained = Objection.CI_MISS_UNEXPLAINED in decision.objections
    if is_unexplained and evidence.case.failure.measurement:
        yield f"No rerun comes close to {source}'s error."
    elif is_unexplained and evidence.case.failure.kind == "numeric":
        yield capitalised(
            f"{source} printed no error that the reruns could be matched with. The recorder would measure it."
        )
    lacked_conditions = evidence.ledger.controls.get(Control.LATER_CHECKS) == not_run(None)
    if not (Objection.CONDITIONS_DIFFER in decision.objections or lacked_conditions):
        if is_unexplained:
            yield fill_in(_WHAT_MAY_DIFFER, evidence)
        return
    found = differences(evidence.case, evidence.ledger)
    for name, *values in found.values[:5]:
        in_ci, here = (quoted(value or "unset") for value in values)
        yield f"{quoted(name)} was {in_ci} in {source}, and {here} in the reruns."
    if found.missing_variables:
        yield f"The reruns lacked variables that {source} had: {listed(found.missing_variables, most=8)}."
    if found.was_in_a_worker:
        yield (
            f"The project asks which xdist worker it is in, and the reruns could not stand in for {source}'s."
        )
    if found.has_other_parameters:
        yield f"Under the same id, some reruns had other parameters than {source}. Its module may draw them."


def _on_objections(evidence: Evidence, decision: Decision) -> Iterator[Prose]:
    explanation, objections = evidence.explanation, decision.objections
    is_noise = isinstance(explanation, RandomInputs | Nondeterminism | HashSeed)
    yield from _on_conditions(evidence, decision)
    if is_noise and Objection.UNMEASURED in objections and not explanation.tie:
        yield "Its error could not be measured against a bound, so noise cannot be told from a bug."
    if Objection.SHRUNK_EXAMPLE in objections and decision.verdict != "regression":
        yield "Hypothesis reports the simplest example that fails, so others may miss by far more."
    if Objection.FORMULAS_DIFFER in objections:
        yield "Only some inputs have this error, and it stays in float64: it is neither rounding nor noise."
    if Objection.WRONG_WHEN_REPEATED in objections:
        yield fill_in(REASONS[Reason.WORSE_WHEN_REPEATED], evidence)
    other = next(
        (entry.sample.problem for entry in evidence.ledger.on_change if entry.sample.other_failures), None
    )
    is_said = isinstance(explanation, Unknown) and explanation.problem.reason is Reason.OTHER_FAILURE
    if (
        other
        and not is_said
        and objections & {Objection.OTHER_FAILURE, Objection.CRASH, Objection.GROSS_MISS}
    ):
        yield f"Some reruns failed with a different error: {quoted(other.detail)}."
    runs = worst_first(evidence.spread.failed) if evidence.spread and not explanation.tie else []
    if decision.verdict == "seed-sensitive" and Objection.GROSS_MISS in objections and runs:
        yield capitalised(
            f"{source_of_failure(evidence.case)}'s miss is like those of other seeds. "
            f"But seed {runs[0].seed} misses by "
            f"{ratio_of(runs[0].measurement)}, which may be a bug that only some inputs reach."
        )
    if explanation.sweep_problem:
        yield problem_text(explanation.sweep_problem, evidence)
    elif is_noise and Objection.MOSTLY_FAILS in objections and decision.verdict != "regression":
        yield "It fails too often to be called flaky." + (
            _SHARE_LIMITS if reaches_failing_share(evidence) else ""
        )
    if is_noise and Objection.OUTLIERS in objections and decision.verdict != "regression":
        yield "The failing runs lie far above all the passing ones, which is unlike noise."


def _on_the_comparison(evidence: Evidence) -> Iterator[Prose]:
    base = evidence.baseline
    if base.is_new_test:
        yield "This change adds the test, so the failure counts as this change's."
    if base.is_cold:
        yield "The two sides were compared without the files that earlier runs had left."
    if base.advantage:
        yield fill_in(_BASE_ADVANTAGES[base.advantage], evidence)


def _on_base(evidence: Evidence, decision: Decision) -> Iterator[Prose]:
    base, is_chance = evidence.baseline, evidence.spread is not None and is_statistical(evidence.spread)
    outcomes = (
        entry.sample.outcome
        for entry in evidence.ledger
        if entry.sample.trial.revision is not Revision.CHANGE
    )
    yield from _on_the_comparison(evidence)
    if base.result is BaseResult.NO_BASE:
        if decision.flaky:
            yield "No base was compared."
    elif base.result is BaseResult.WORSE:
        better = "the base does better" if is_chance else "the base's errors are smaller"
        sides = evidence.ledger.sides_of(base.series)
        if sides and not is_identical(*sides):
            yield f"Over the same runs, {better}."
    elif base.result is BaseResult.NO_WORSE and base.is_from_base_library:
        yield "This change's tests do no better with the base's library, so the library is no worse."
    elif base.result is BaseResult.NO_WORSE and base.series and decision.introduced is not None:
        yield (
            "On the same inputs, the base has exactly the same errors."
            if base.is_identical
            else "It does not fail measurably more often than on the base."
            if is_chance
            else "The errors are no larger than the base's, in the mean or the tail."
        )
    elif base.problem and base.result is BaseResult.UNDECIDED:
        yield problem_text(base.problem, evidence)
    elif base.problem:
        contamination = next(filter(None, (outcome.contamination for outcome in outcomes)), "")
        yield " ".join(
            filter(
                None, ["The base could not be compared.", problem_text(base.problem, evidence), contamination]
            )
        )


def _on_measuring(evidence: Evidence) -> Iterator[Prose]:
    failure, spread = evidence.case.failure, evidence.spread
    worst = spread.worst if spread else None
    if evidence.is_mismeasured:
        yield "The test's helper gave answers that do not fit what was measured in it, so no error is shown."
    elif worst and worst.statistic:
        yield f"It asserts on {_STATISTICS[worst.statistic]}, so it is judged by how often it fails."
    elif worst and worst.worst_element and worst.mismatched:
        yield (
            f"The bound is on how many elements may miss. In the worst run {worst.mismatched:,} of "
            f"{worst.total or 0:,} do, the furthest by {times(worst.worst_element)} its tolerance."
        )
    if failure.examples and any(entry.sample.runs for entry in evidence.ledger):
        yield (
            "Each rerun was given that example and no other, unless its row says so."
            if evidence.case.failed.repeatable_examples
            else "The reruns could not be given it. That takes `@given` on the test, and `print_blob=True`."
        )
    for hook in dict.fromkeys(
        hook for entry in evidence.ledger for hook in entry.sample.outcome.failed_hooks
    ):
        yield f"The reruns saw less than they should, since a hook failed: {quoted(hook)}."


def _follows_from(culprit: str, evidence: Evidence) -> bool:
    """Return whether this failure only follows from the culprit's.

    That holds if the culprit failed in CI too, and the base lacks the leak although its library does no
    better.
    """
    base = evidence.baseline
    has_failed = any(failed.test == culprit for failed in evidence.case.run.failures)
    return has_failed and base.base_does_better and base.is_identical and not base.is_from_base_library


def _on_mechanism(evidence: Evidence, decision: Decision) -> Iterator[Prose]:
    source = source_of_failure(evidence.case)
    match evidence.explanation:
        case Leak(settings=()):
            yield (
                "No setting, variable, attribute or cache that can be watched explains it. "
                "It may be state in native code or in another library."
            )
        case Leak(predecessors=(culprit,)) if _follows_from(culprit, evidence):
            yield (
                f"This failure follows from that of {quoted(culprit)}. On the base, that test leaves nothing "
                "behind that fails this one."
            )
        case Collateral(faults_when_blocking=True, predecessors=(*_, culprit)):
            yield (
                f"{quoted(culprit)} passed in {source}, as faults come late. "
                "With blocking launches, it faults."
            )
        case Collateral(faults_when_blocking=False, predecessors=(*_, culprit)):
            yield (
                f"{quoted(culprit)} does not fault by itself, even with blocking launches. "
                "It may only move memory so that this test's own fault shows."
            )
        case RandomInputs(has_unseeded_child=True):
            yield (
                "Its inputs are drawn in a child process that sets no seed, so they differ in every run. "
                "A seed in the parent does not reach a spawned child: set one there too."
            )
        case RandomInputs() if evidence.has_lucky_seed:
            yield "Its own seed passes, so it stays green until an edit or an upgrade changes what it draws."
        case HashSeed(failing=failing) if failing:
            yield f"It fails every time with {quoted(f'PYTHONHASHSEED={failing.trial.hash_seed}')}."
        case Nondeterminism(per_process=True):
            yield "Each process settles on one result, as under an autotuner, so a process counts as one run."
        case Unreproduced() if decision.verdict == "regression":
            yield (
                "No run in the sweep failed, "
                f"but its errors come close enough to the bound to explain {source}'s."
            )


def _on_noise(evidence: Evidence, decision: Decision) -> Iterator[Prose]:
    for sample in evidence.ledger.samples(Role.DETERMINISTIC):
        effect = "do not stop" if sample.varies else "stop"
        if not sample.problem:
            yield f"Deterministic algorithms {effect} the error from moving."
    if (spread := evidence.spread) and spread.other_failures and evidence.case.scanned_seeds:
        yield f"With its other failures, it fails {len(spread.all_failures)} of {len(spread.runs)} runs."
    worst = spread.worst if spread else None
    counted = next(
        (
            measurement
            for measurement in (worst, evidence.case.failure.measurement)
            if measurement and measurement.mismatched
        ),
        None,
    )
    if decision.flaky and Exemption.ROUNDING_TIE in decision.exemptions and counted:
        share = f"{counted.mismatched or 0:,} of {counted.total or 0:,}"
        yield f"Only {share} elements miss. That looks like a rounding tie or an edge case."
