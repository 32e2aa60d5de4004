"""Words what the deeper experiments find: an edit, an operation, a float64 reading or a tie."""

from collections.abc import Iterator

from flaky_numeric.model.report import Edit, Finding, Operation, Precision, Prose, Tie, quoted
from flaky_numeric.report.text.figures import number
from flaky_numeric.report.text.phrases import listed

_READINGS = {
    "within-rounding": "both sides are within rounding of the true result",
    "reference-imprecise": "the test's reference is the less accurate side",
    "less-accurate": "the code under test is the less accurate side",
    "formula-differs": "the two sides differ by more than rounding",
}


def because_of(edit: Edit | None) -> Prose:
    """Return the start of a sentence that names the edit or its commit, or nothing if neither is known."""
    commit = f"commit {quoted(edit.commit[:7])}" if edit and edit.commit else ""
    if not (edit and edit.lines):
        return commit and f"Because of {commit}, "
    edits = (
        f"the edits at {listed(edit.lines)} together"
        if edit.lines[1:]
        else f"the edit at {listed(edit.lines)}"
    )
    return f"Because of {edits}{commit and ' in ' + commit}, "


def first_difference(operation: Operation) -> Prose:
    name, at = quoted(operation.name), quoted(operation.location)
    return {
        "result": f"the first operation to differ is {name} at {at}",
        "unseen-write": (
            f"the first difference is what code outside torch, such as a kernel, puts in the tensor from {at}"
        ),
        "other-operation": f"the runs first differ in which operation they choose, as {name} at {at}",
    }[operation.difference]


def float64_shows(precision: Precision | None) -> Prose:
    reading = _READINGS.get(precision.reading) if precision else None
    return f"float64 shows that {reading}" if reading else ""


def at_a_tie(tie: Tie) -> Prose:
    return f"compares indices that differ only at a tie among the scores of {quoted(tie.scores)}"


def remarks_on_depth(finding: Finding) -> Iterator[Prose]:
    edit, precision, tie = finding.edit, finding.precision, finding.tie
    if edit and edit.is_only_cause is False:
        yield "That gives most of the error, but the test is still worse than on the base without it."
    if tie and finding.verdict == "regression":
        yield f"It {at_a_tie(tie)}."
    if tie:
        runs = "the failing run that was" if tie.runs == 1 else f"all {tie.runs} failing runs that were"
        yield f"In {runs} traced, both sides chose equal scores, so the size of the miss means nothing."
    if precision and precision.kernel is not None:
        yield (
            f"The code under test is off by {number(precision.kernel)}, and the reference by "
            f"{number(precision.reference)}, against the reference's calculation in float64."
        )
    if precision and precision.reading == "formula-differs":
        yield f"With both sides in float64, they still differ by {number(precision.formulas)}."


def fix_for_edit(edit: Edit | None) -> Prose:
    if edit and edit.lines and edit.suspects:
        return f"That edit only changes an import. Look at the new code in {listed(edit.suspects)}."
    if edit and edit.lines:
        return "Mend that edit. If its effect is intended, update the test."
    if edit and edit.suspects:
        return (
            "No edit could be proven to be the cause. These changed lines are suspects, since the test "
            f"may execute them: {listed(edit.suspects, most=8)}."
        )
    return (
        "Look for the cause in that commit." if edit and edit.commit else "Look for the cause in this change."
    )


def fix_for_precision(precision: Precision) -> Prose:
    """Return the advice for a float64 reading, or nothing if both sides are right."""
    at = f" Most of its rounding error enters at {quoted(precision.location)}." if precision.location else ""
    look_for = (
        "Its formula is right, so look for an accumulator or an intermediate result that is too narrow."
        if precision.formulas is not None
        else "Look for a wrong formula, or for an accumulator that is too narrow."
    )
    return {
        "reference-imprecise": f"Keep the bound, and compute the test's reference in a wider type.{at}",
        "less-accurate": f"Before you widen the bound, check the code under test. {look_for}{at}",
        "formula-differs": (
            "Before you widen the bound, compare the two formulas. The code under test or the reference may "
            "be wrong, or one may approximate on purpose."
        ),
    }.get(precision.reading, "")


FIX_FOR_TIE = (
    "Compare the chosen scores instead of their indices, or break ties in one way on both sides, as with a "
    "stable sort. If the code under test promises an order among equals, check that it keeps to it."
)
