"""The rules for reading a rerun: what counts as a pass, as the same failure, and as the same error."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, Failure
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.devices import CPU

# Wide enough for another CPU or driver, and far narrower than the gap between two causes.
SAME_ERROR = 0.01

_ANY_GPU = frozenset(("cuda", "hip", "rocm", "xpu", "mps", "metal", "gpu"))


@dataclass(frozen=True, slots=True)
class Sample:
    """What one trial, run once or more, showed of one test."""

    trial: Trial
    outcome: Outcome
    """The last."""
    attempts: tuple[Attempt, ...] = ()
    """Those that passed, or failed in CI's way."""
    other_failures: tuple[Attempt, ...] = ()
    """Those that failed in another way."""
    invalid_reason: Prose = ""
    """Why some attempt is no evidence at all."""

    def __add__(self, later: "Sample") -> "Sample":
        attempts, other_failures = self.attempts + later.attempts, self.other_failures + later.other_failures
        return replace(
            self,
            outcome=later.outcome,
            attempts=attempts,
            other_failures=other_failures,
            invalid_reason=self.invalid_reason or later.invalid_reason,
        )

    @property
    def failed(self) -> tuple[Attempt, ...]:
        return tuple(attempt for attempt in self.attempts if attempt.status == "failed")

    @property
    def problem(self) -> Prose:
        if self.other_failures and (failure := self.other_failures[0].failure):
            return f"It failed in another way than in CI: {quoted(_first_line(failure.message))}."
        return self.invalid_reason

    @property
    def has_raised(self) -> bool:
        """Whether a stray is more than another of the test's assertions."""
        failures = (stray.failure for stray in self.other_failures if stray.failure)
        return any(each.kind != "numeric" and each.exception != "AssertionError" for each in failures)

    @property
    def always_fails(self) -> bool:
        return not self.problem and len(self.failed) == len(self.attempts) > 0

    @property
    def always_passes(self) -> bool:
        return not self.problem and not self.failed and bool(self.attempts)

    @property
    def is_mixed(self) -> bool:
        return 0 < len(self.failed) < len(self.attempts)

    @property
    def varies(self) -> bool:
        return len(set(map(fingerprint, self.attempts))) > 1

    @property
    def ratios(self) -> tuple[float, ...]:
        return tuple(ratio for attempt in self.attempts if (ratio := ratio_of(attempt)) is not None)

    @property
    def worst(self) -> Measurement | None:
        return max(
            (attempt.measurement for attempt in self.failed or self.attempts), key=badness, default=None
        )


def sample_of(trial: Trial, outcome: Outcome, case: Case) -> Sample:
    attempts, other_failures, voids = [], [], []
    for attempt in (attempt for attempt in outcome.attempts if attempt.test == case.test):
        if invalid_reason := _why_void(attempt, outcome, case):
            voids.append(invalid_reason)
        elif attempt.failure is None or fails_the_same_way(attempt.failure, case, trial.on_base):
            attempts.append(attempt)
        else:
            other_failures.append(attempt)
    return Sample(trial, outcome, tuple(attempts), tuple(other_failures), next(iter(voids), ""))


def _why_void(attempt: Attempt, outcome: Outcome, case: Case) -> Prose:
    if attempt.status == "skipped":
        return f"The rerun skipped it ({quoted(attempt.detail)}), and a skip is not a pass."
    if attempt.status == "missing":
        return "The rerun found no such test."
    if attempt.status == "broken":
        return f"The rerun ended before the test did: {quoted(attempt.detail)}."
    if attempt.failure and attempt.failure.kind == "out-of-memory" != case.failure.kind:
        return "The rerun ran out of memory, which says nothing of this failure."
    if attempt.status == "passed" and not is_same_device(case.device, outcome.device):
        here = quoted(outcome.device) if outcome.device else "an unknown device"
        return f"It passed on {here}, but CI failed it on {quoted(case.device)}."
    return ""


def is_same_device(in_ci: str | None, in_trial: str | None) -> bool:
    """CI may name a model in part, as `H100`, or only a kind, as `cuda:0`."""
    if in_ci is None:
        return True
    if in_trial is None:
        return False
    if in_ci.lower().partition(":")[0] in _ANY_GPU:
        return in_trial != CPU
    return _words(in_ci) <= _words(in_trial)


def _words(device: str) -> set[str]:
    return set(device.lower().replace("-", " ").replace("_", " ").split())


def fails_the_same_way(failure: Failure, case: Case, on_base: bool = False) -> bool:
    original = case.failure
    if original == HIDDEN_ATTEMPT:
        return True
    if failure.kind != original.kind:
        return False
    # A fault or a hang shows wherever the process happened to be.
    if failure.kind not in ("numeric", "other"):
        return True
    if failure.exception and original.exception and failure.exception != original.exception:
        return False
    # The change may have moved the line.
    location = None if on_base else case.location
    return location is None or not failure.frames or any(map(location.is_same, failure.frames))


def error_in_ci(case: Case) -> float | None:
    return case.failure.measurement.error if case.failure.measurement else None


def has_error(attempt: Attempt, error: float | None) -> bool:
    """By the printed figure or the measured one: libraries print the largest *mismatched* difference."""
    readings = (attempt.failure.measurement if attempt.failure else None, attempt.measurement)
    errors = (reading.error for reading in readings if reading and reading.error is not None)
    return error is not None and any(
        math.isclose(found, error, rel_tol=SAME_ERROR) or (math.isnan(found) and math.isnan(error))
        for found in errors
    )


def ratio_of(attempt: Attempt) -> float | None:
    return attempt.measurement.ratio if attempt.measurement else None


def fingerprint(attempt: Attempt) -> str:
    """Equal for two attempts that had the same inputs and computed the same."""
    measured = attempt.measurement or Measurement()
    return f"{attempt.status} {measured.scale} {measured.error} {measured.ratio}"


def failing_seeds(attempts: Iterable[Attempt]) -> Sequence[int]:
    return [attempt.seed for attempt in attempts if attempt.status == "failed" and attempt.seed is not None]


def _first_line(message: str) -> str:
    return message.partition("\n")[0]
