"""Holds the one standard of proof for a cause: enough processes fail with it, and pass without it."""

from collections.abc import Callable
from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.trials import Trial

# Whatever a test's own rate of failure, chance gives this many failures with the cause, and this many passes
# without it, less than once in 1,900 tries.
FAILURES_WITH_CAUSE = 5
PASSES_WITHOUT_CAUSE = 6


@dataclass(frozen=True, slots=True)
class Half:
    """Describes the processes with a suspected cause, or those without it."""

    role: Role
    trial: Trial
    done: int = 0
    """How many of them have given the expected result already. One that was chosen for it does not count."""


def prove(
    investigation: Investigation,
    with_cause: Half,
    without_cause: Half,
    fails: Callable[[Sample], object] = lambda sample: sample.always_fails,
) -> Steps[bool]:
    """Run the missing processes of the two halves in turn, and return False once one disagrees."""
    failures, passes = FAILURES_WITH_CAUSE - with_cause.done, PASSES_WITHOUT_CAUSE - without_cause.done
    for turn in range(max(failures, passes)):
        if turn < passes:
            sample = yield from investigation.run(without_cause.role, without_cause.trial)
            if not sample.always_passes:
                return False
        if turn < failures and not fails((yield from investigation.run(with_cause.role, with_cause.trial))):
            return False
    return True
