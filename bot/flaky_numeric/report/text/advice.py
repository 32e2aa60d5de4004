"""Words what a maintainer is advised to do. The advice claims no more than the evidence shows."""

from flaky_numeric.model.report import Finding, Prose, quoted
from flaky_numeric.model.results import function_of, name_of
from flaky_numeric.report.text.details import FIX_FOR_TIE, fix_for_edit, fix_for_precision
from flaky_numeric.report.text.figures import times
from flaky_numeric.report.text.leaks import fix_for_leak
from flaky_numeric.report.text.phrases import listed

_BY_MECHANISM = {
    "uninitialised-memory": "Write all of that memory before reading it, or allocate it zeroed.",
    "hash-seed": "Look for code that iterates over a set, and give it a fixed order.",
}


def fix(finding: Finding) -> Prose:
    """Return the advice for a finding, or nothing if there is none."""
    culprit = listed([name_of(function_of(member)) for member in finding.predecessors])
    for_precision = fix_for_precision(finding.precision) if finding.precision else ""
    if finding.tie:
        return FIX_FOR_TIE
    if finding.mechanism in _BY_MECHANISM:
        return _BY_MECHANISM[finding.mechanism]
    if finding.verdict == "leaked-state":
        return fix_for_leak(finding)
    if finding.mechanism == "files":
        files = listed([change.name for change in finding.leaked])
        return f"Find the job or the test that leaves {files}, and why it matters to this one."
    if finding.verdict in ("nondeterministic", "rng-order", "seed-sensitive"):
        return " ".join(filter(None, [_fix_for_noise(finding), for_precision])) or _for_a_tight_bound(finding)
    if finding.verdict == "reproducible":
        for_edit = (
            "The library is no worse, so check that edit of the tests."
            if finding.edit and finding.edit.lines
            else ""
        )
        return " ".join(filter(None, [for_edit, for_precision or _for_a_tight_bound(finding)]))
    return for_precision or {
        "needs-predecessor": (
            f"It passes only after {culprit}. Move that setup into a fixture, "
            "or fix the code if it should not need it."
        ),
        "intermittent-bug": (
            "The code under test may be wrong, or the test may be: check its inputs and its reference in the "
            "failing runs. A wider bound or a fixed seed would hide this."
        ),
        "regression": fix_for_edit(finding.edit),
        "collateral": f"Fix the fault in {culprit}.",
    }.get(finding.verdict, "")


def _for_a_tight_bound(finding: Finding) -> Prose:
    is_tight = finding.precision is not None and finding.precision.reading == "within-rounding"
    advice = "On the inputs that were traced, the bound is tighter than rounding allows. Widen it."
    return advice if is_tight else ""


def _fix_for_noise(finding: Finding) -> Prose:
    advice = (
        ["Seed inside the test, so that its inputs do not depend on what ran before."]
        if finding.verdict == "rng-order" and finding.flaky
        else []
    )
    if suggestion := finding.suggestion:
        rate = (
            f"about 1 run in {1 / suggestion.failure_rate:,.0f}" if suggestion.failure_rate > 0 else "no run"
        )
        advice.append(
            f"A bound of {quoted(suggestion.bound)} ({times(suggestion.factor)} as wide) should fail "
            f"at most {rate}, going by {suggestion.samples} samples."
        )
    elif finding.flaky and any(
        experiment.measurement and experiment.measurement.statistic for experiment in finding.trials
    ):
        advice.append(
            "Choose a bound that chance alone rarely misses, and more samples if it then tells too little."
        )
    elif finding.flaky and finding.severity == "sparse":
        advice.append("Keep the bound. Allow for those few elements, or keep the inputs away from ties.")
    return " ".join(advice)
