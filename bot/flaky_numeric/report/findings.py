"""Turns the evidence about a failure, and the judge's decision, into the report's `Finding`."""

import hashlib
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Baseline, Evidence
from flaky_numeric.diagnosis.evidence.chance import is_statistical
from flaky_numeric.diagnosis.evidence.explanations import (
    Constant,
    Explanation,
    Nondeterminism,
    NotRerun,
    OrderDependence,
    UninitialisedMemory,
    Unknown,
)
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import predecessors_of, seeds_of
from flaky_numeric.diagnosis.judge.verdict import Decision, decide
from flaky_numeric.diagnosis.statistics import rate_interval
from flaky_numeric.diagnosis.tolerance import NoBound, advise
from flaky_numeric.model.report import (
    Edit,
    Finding,
    Lines,
    Operation,
    Origin,
    Precision,
    Spread,
    Suggestion,
    Tie,
)
from flaky_numeric.model.results import Case
from flaky_numeric.probe.protocol.measurement import badness
from flaky_numeric.report.text.experiments import experiments_of
from flaky_numeric.report.text.figures import as_reported
from flaky_numeric.report.text.notes import notes_on

MAX_SEEDS = 10
MAX_SUSPECTS = 200
MAX_EXAMPLE_LENGTH = 2_000


def not_rerun(case: Case, has_base: bool = False) -> Finding:
    """Return the finding that CI's files alone support."""
    return finding_of(Evidence(case, NotRerun(), Baseline.not_compared(has_base, Problem(Reason.NOT_RERUN))))


def finding_of(evidence: Evidence, group: str | None = None) -> Finding:
    """Judge the evidence, and describe the result as a `Finding`."""
    case, explanation, decision = evidence.case, evidence.explanation, decide(evidence)
    failure, samples = evidence.failure, [entry.sample for entry in evidence.ledger.on_change]
    order = explanation if isinstance(explanation, OrderDependence) else OrderDependence(predecessors=())
    series = None if order.predecessors else evidence.ledger.runs_of(explanation.series)
    advice = _advice(evidence, decision)
    alone_commands = (
        sample.outcome.command for sample in evidence.ledger.samples(Role.ALONE) if sample.failed
    )
    return Finding(
        test=case.test,
        kind=failure.kind,
        verdict=decision.verdict,
        flaky=decision.flaky,
        introduced=decision.introduced,
        mechanism=decision.mechanism,
        origin=_origin(evidence),
        edit=explanation.edit,
        operation=explanation.operation if isinstance(explanation, Nondeterminism) else None,
        precision=explanation.precision,
        tie=explanation.tie,
        key=case.failed.key,
        digest=hashlib.sha256(case.failure.message.encode(errors="replace")).hexdigest()[:12],
        source=case.run.source,
        message=failure.message,
        examples=tuple(example[:MAX_EXAMPLE_LENGTH] for example in case.failure.examples),
        location=case.location,
        measurement=as_reported(case.failure.measurement),
        severity=decision.severity,
        device=case.device or next(filter(None, (sample.outcome.device for sample in samples)), None),
        passed_on=case.passed_on,
        passed_on_retry=case.failed.passed_on_retry,
        seeds_in_ci=case.failure.seeds,
        seeds=tuple(seeds_of(series.failed)[:MAX_SEEDS] if series else ()) or case.failure.seeds,
        trials=experiments_of(evidence),
        suspects=_suspects(evidence)[-MAX_SUSPECTS:],
        predecessors=order.predecessors,
        leaked=explanation.files if isinstance(explanation, Constant) else order.settings,
        ruled_out=explanation.ruled_out,
        spread=_spread(evidence) if series else None,
        suggestion=advice if isinstance(advice, Suggestion) else None,
        repro=explanation.command or next(filter(None, alone_commands), None),
        notes=notes_on(evidence, decision, advice if isinstance(advice, NoBound) else None),
        is_risk=case.failed.trigger is not None,
        has_lucky_seed=evidence.has_lucky_seed,
        group=group if decision.verdict == "regression" or _is_unfinished(explanation) else None,
    )


def _is_unfinished(explanation: Explanation) -> bool:
    return isinstance(explanation, Unknown) and explanation.problem.reason in (
        Reason.OUT_OF_BUDGET,
        Reason.INTERRUPTED,
    )


def _origin(evidence: Evidence) -> Origin | None:
    """Return the line that a maintainer should open first."""
    match evidence.explanation:
        case Explanation(edit=Edit(lines=(first, *_), commit=commit)):
            return Origin(first.path, _line_to_open(first, evidence.explanation), commit)
        case OrderDependence(settings=settings):
            # A library's side effect is the first thing to mend.
            location = next(
                (
                    change.location
                    for change in sorted(settings, key=lambda setting: bool(setting.by_test_code))
                ),
                None,
            )
        case (
            UninitialisedMemory(allocation=location)
            | Nondeterminism(operation=Operation(location=location))
            | Explanation(tie=Tie(location=location))
            | Explanation(precision=Precision(location=location))
        ):
            pass
        case _:
            location = None
    return Origin(location.path, location.line) if location else None


def _line_to_open(edited: Lines, explanation: Explanation) -> int:
    """Return the edit's line that writes the leaked state, or else its first."""
    settings = explanation.settings if isinstance(explanation, OrderDependence) else ()
    writers = (setting.location for setting in settings if setting.location)
    return next((at.line for at in writers if edited.overlaps(Lines(at.path, at.line, at.line))), edited.line)


def _suspects(evidence: Evidence) -> tuple[str, ...]:
    explanation, ledger = evidence.explanation, evidence.ledger
    if not isinstance(explanation, Unknown | NotRerun) or any(
        sample.failed for sample in ledger.samples(Role.ALONE)
    ):
        return ()
    if isinstance(explanation, Unknown) and explanation.suspects:
        return explanation.suspects
    tried = (
        predecessors_of(sample) for sample in ledger.samples(Role.SEARCH, Role.CI_ORDER) if sample.failed
    )
    return min(tried, key=len, default=evidence.case.recorded_suspects)


def _spread(evidence: Evidence) -> Spread | None:
    series, base = evidence.explanation.series, evidence.ledger.runs_of(evidence.baseline.series)
    if not (series and (runs := evidence.ledger.runs_of(series)) and runs.attempts):
        return None
    failed, count = len(runs.failed), len(runs.attempts)
    is_alike = (
        evidence.baseline.series is not None and evidence.baseline.series.over_seeds == series.over_seeds
    )
    has_sizes = not (is_statistical(runs) or evidence.is_mismeasured or evidence.explanation.tie)
    return Spread(
        "seeds" if series.over_seeds else "repeats",
        count,
        failed,
        *rate_interval(failed, count),
        runs.ratios if has_sizes else (),
        base.ratios if base and is_alike and has_sizes else (),
    )


def _advice(evidence: Evidence, decision: Decision) -> Suggestion | NoBound | None:
    """Suggest a wider bound, but only for noise that was reproduced and shown to be harmless."""
    precision = evidence.explanation.precision
    if precision and precision.reading != "within-rounding":
        return None
    runs, in_ci = evidence.ledger.runs_of(evidence.explanation.series), evidence.case.failure.measurement
    is_noise = decision.mechanism in ("random-inputs", "nondeterminism") and decision.severity == "near"
    if not (decision.flaky and is_noise and runs and runs.worst and runs.ratios) or is_statistical(runs):
        return None
    worst = max((runs.worst, in_ci if in_ci and in_ci.exact else runs.worst), key=badness)
    return advise(runs.ratios, replace(runs.worst, ratio=worst.ratio))
