"""Finds the first operation at which two traced runs on the same inputs differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Nondeterminism
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import fingerprint, seeds_of, worst_first
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.report import Difference, Operation
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.probe.protocol.traces import Step, Trace

RUNS = 6
MAX_BATCHES = 3


def find_varying_operation(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Trace several runs of a nondeterministic test, and return evidence that names the operation."""
    series, spread = evidence.explanation.series, evidence.spread
    if not (isinstance(evidence.explanation, Nondeterminism) and series and spread and spread.attempts):
        return None
    if "torch" not in spread.outcome.versions or not investigation.abilities.state:
        return None
    template = replace(
        series.template, seeds=seeds_of(worst_first(spread.attempts))[:1], trace=Trace("operations")
    )
    runs: list[Attempt] = []
    for _ in range(RUNS if series.per_process else MAX_BATCHES):
        traced = yield from investigation.run(
            Role.TRACE, replace(template, repeats=1 if series.per_process else RUNS)
        )
        # A process's first run fills caches, with operations that the later ones lack.
        runs += traced.attempts if series.per_process else traced.attempts[1:]
        # Tracing waits for each operation, which can end a race. Such runs show nothing.
        differences = [
            found
            for one, other in combinations(runs, 2)
            if fingerprint(one) != fingerprint(other)
            and (found := first_difference(one.traced.steps, other.traced.steps))
        ]
        if differences:
            _, operation = min(differences, key=lambda difference: difference[0])
            return replace(evidence, explanation=replace(evidence.explanation, operation=operation))
    return None


def first_difference(one: Sequence[Step], other: Sequence[Step]) -> tuple[int, Operation] | None:
    """Return the position and the description of the first step at which two runs differ.

    Return None if there is no such step, or if it has no line in the project.
    """
    for position, (step, other_step) in enumerate(zip(one, other, strict=False)):
        inputs = zip(step.last_written, step.inputs, other_step.inputs, strict=False)
        # All that torch has computed so far is equal, so something else has written the inputs that differ.
        unseen = [written_at for written_at, first, second in inputs if first != second]
        if (step.name, step.location) != (other_step.name, other_step.location):
            found = _at(step.location, step.name, "other-operation")
        elif unseen:
            found = _at(unseen[0] or step.location, step.name, "unseen-write")
        elif step.outputs != other_step.outputs:
            found = _at(step.location, step.name, "result")
        else:
            continue
        return (position, found) if found else None
    return None


def _at(location: Location | None, name: str, difference: Difference) -> Operation | None:
    return Operation(name, location, difference) if location else None
