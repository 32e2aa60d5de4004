"""Reads reruns: what counts as a pass, as the same failure as CI's, and as the same error."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from flaky_numeric.diagnosis.evidence.hardware import ran_on_ci_device
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, Failure
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.probe.protocol.measurement import LESS_IS_BETTER, Measurement, badness, worst_severity

# Two errors are the same if they differ by at most this share. That is wide enough for another CPU or driver,
# and far narrower than the gap between two causes.
SAME_ERROR = 0.01
# A smaller change of the error, as a share of the bound, is ignored: on a GPU the last bits often move,
# while the seed still decides.
MATERIAL_MOVE = 0.1

_FIGURE = re.compile(r"-?\d[\d.]*(?:e[-+]?\d+)?")
_ADDRESS_OR_PATH = re.compile(r"0x[0-9a-f]+|(?<![\w.])/\S+")
_NO_RESULT = {"skipped": Reason.SKIPPED, "missing": Reason.MISSING, "broken": Reason.BROKEN}


@dataclass(frozen=True, slots=True)
class Sample:
    """Holds what one trial, or several of a kind, showed of one test."""

    trial: Trial
    """The first of the trials."""
    outcome: Outcome
    """The last trial's outcome, with the contamination and the stored files of all the trials."""
    attempts: tuple[Attempt, ...] = ()
    """The runs that passed, or failed in the same way as CI."""
    other_failures: tuple[Attempt, ...] = ()
    """The runs that failed in another way than CI."""
    invalid_reason: Problem | None = None
    """Why some run is no evidence at all, such as a skip. That run is in neither of the lists above."""

    def __add__(self, later: "Sample") -> "Sample":
        attempts, others = self.attempts + later.attempts, self.other_failures + later.other_failures
        outcome = later.outcome
        if self.outcome.contamination or self.outcome.stored:
            outcome = replace(
                outcome,
                contamination=self.outcome.contamination or outcome.contamination,
                stored=self.outcome.stored | outcome.stored,
            )
        return Sample(self.trial, outcome, attempts, others, self.invalid_reason or later.invalid_reason)

    @property
    def failed(self) -> tuple[Attempt, ...]:
        """Return the runs that failed in the same way as CI."""
        return tuple(attempt for attempt in self.attempts if attempt.failure)

    @property
    def runs(self) -> tuple[Attempt, ...]:
        """Return all runs that are evidence, however they ended."""
        return self.attempts + self.other_failures

    @property
    def all_failures(self) -> tuple[Attempt, ...]:
        """Return the runs that failed in any way, those like CI's first."""
        return self.failed + self.other_failures

    @property
    def problem(self) -> Problem | None:
        """Return why some run neither passed nor failed as CI did, or None if there is no such run."""
        if self.other_failures and (failure := self.other_failures[0].failure):
            return Problem(Reason.OTHER_FAILURE, failure.message.partition("\n")[0])
        return self.invalid_reason

    @property
    def always_fails(self) -> bool:
        """Return whether there are runs, and each of them failed in the same way as CI."""
        return not self.problem and len(self.failed) == len(self.attempts) > 0

    @property
    def always_passes(self) -> bool:
        """Return whether there are runs, and each of them is evidence and passed."""
        return not self.problem and not self.failed and bool(self.attempts)

    @property
    def always_raises(self) -> bool:
        """Return whether every run ended in another exception than CI's, and not in an assertion."""
        return not self.attempts and bool(self.runs) and all(map(has_raised, self.runs))

    @property
    def is_mixed(self) -> bool:
        """Return whether some runs passed, and some failed as CI did."""
        return 0 < len(self.failed) < len(self.attempts)

    @property
    def varies(self) -> bool:
        """Return whether the runs differ in their status or in any figure."""
        return any(one != other for one, other in pairwise(map(fingerprint, self.attempts)))

    @property
    def ratios(self) -> tuple[float, ...]:
        return tuple(
            measurement.ratio for measurement in measurements(self.attempts) if measurement.ratio is not None
        )

    @property
    def worst(self) -> Measurement | None:
        """Return the worst measurement of the runs that failed as CI did, or else of those that passed."""
        return max(measurements(self.failed or self.attempts), key=badness, default=None)

    @property
    def pinned(self) -> Trial:
        """Return the trial with the random state of its first failing run, or else of its first run."""
        attempt = (self.failed or self.runs)[0]
        states = {attempt.test: attempt.random_state} if attempt.random_state else {}
        return replace(self.trial, random_states=states, fresh=False, locate=())


def sample_of(trial: Trial, outcome: Outcome, case: Case) -> Sample:
    """Sort the runs of the case's test in an outcome by whether they are evidence, and fail as CI did."""
    attempts, others, invalid = [], [], None
    for attempt in (attempt for attempt in outcome.attempts if attempt.test == case.test):
        if problem := _why_invalid(attempt, outcome, case):
            invalid = invalid or problem
        elif (
            attempt.failure is None or _dies_too(attempt, case) or _fails_the_same_way(attempt.failure, case)
        ):
            attempts.append(attempt)
        else:
            others.append(attempt)
    return Sample(trial, outcome, tuple(attempts), tuple(others), invalid)


def _why_invalid(attempt: Attempt, outcome: Outcome, case: Case) -> Problem | None:
    if attempt.status in _NO_RESULT:
        return Problem(_NO_RESULT[attempt.status], attempt.detail)
    if (
        attempt.failure
        and attempt.failure.kind == "out-of-memory" != case.failure.kind
        and not attempt.has_died
    ):
        return Problem(Reason.OUT_OF_MEMORY)
    if attempt.status == "passed" and not ran_on_ci_device(case, outcome.device):
        return Problem(Reason.OTHER_DEVICE, outcome.device or "")
    return None


def _dies_too(attempt: Attempt, case: Case) -> bool:
    """Return whether the run's process died, where CI's crashed.

    CI loses a crashed process's last output, so its crash may have been any death but a hang.
    """
    is_hang = attempt.failure is not None and attempt.failure.kind == "timeout"
    return attempt.has_died and case.failure.kind == "crash" and not is_hang


def _fails_the_same_way(failure: Failure, case: Case) -> bool:
    """Return whether the failure has the kind, the exception and the line of CI's, as far as known."""
    original = case.failure
    if original == HIDDEN_ATTEMPT or _differs_only_in_style(failure, original):
        return True
    if failure.kind != original.kind:
        return False
    # A fault or a hang shows wherever the process happened to be.
    if failure.kind not in ("numeric", "other"):
        return True
    if failure.exception and original.exception and failure.exception != original.exception:
        return False
    return case.location is None or not failure.frames or any(map(case.location.is_same, failure.frames))


def failures_not_shown(failures: Iterable[Failure], case: Case, runs: Iterable[Attempt]) -> list[Failure]:
    """Return those of CI's `failures` that none of the runs has, in any subtest or phase."""
    seen = [(run, failure) for run in runs for failure in (run.failure, *run.further_failures) if failure]
    return [
        single.failure
        for single in (_with_failure(case, failure) for failure in failures)
        if not any(_dies_too(run, single) or _fails_the_same_way(failure, single) for run, failure in seen)
    ]


def has_every_ci_failure(run: Attempt, case: Case) -> bool:
    """Return whether the run has a separate failure, no smaller, for each of CI's subtests and phases."""
    unmatched = sorted(filter(None, (run.failure, *run.further_failures)), key=_size)
    for in_ci in sorted(case.failed.in_one_attempt, key=_size, reverse=True):
        alike = (failure for failure in unmatched if _fails_the_same_way(failure, _with_failure(case, in_ci)))
        # Other inputs move a near miss, so a failure of any size matches one.
        min_size = -math.inf if worst_severity([in_ci.measurement]) == "near" else _size(in_ci)
        matches = (
            failure
            for failure in alike
            if _size(failure) >= min_size or math.isclose(_size(failure), min_size, rel_tol=SAME_ERROR)
        )
        if not (match := next(matches, None)):
            return False
        unmatched.remove(match)
    return True


def _size(failure: Failure) -> float:
    """Return a key that ranks failures by their error, since a printed ratio is only an upper limit."""
    if (measured := failure.measurement) is None or measured.error is None:
        return -math.inf
    if math.isnan(measured.error):
        return math.inf
    return measured.error if measured.rule in LESS_IS_BETTER else -measured.error


def _with_failure(case: Case, failure: Failure) -> Case:
    return replace(case, failed=replace(case.failed, failure=failure))


def _differs_only_in_style(one: Failure, other: Failure) -> bool:
    """Return whether two failures differ only in their figures, and in how much traceback they show.

    `--tb` decides which frames and how much source are shown, and the source decides what counts as numeric.
    """
    fewer, more = sorted((one.frames, other.frames), key=len)
    wordings = {_FIGURE.sub("", failure.message.partition("\n")[0]) for failure in (one, other)}
    is_within = all(any(map(frame.is_same, more)) for frame in fewer)
    return {one.kind, other.kind} <= {"numeric", "other"} and len(wordings) == 1 and is_within


def has_raised(attempt: Attempt) -> bool:
    """Return whether the run ended in an exception other than a failed assertion."""
    failure = attempt.failure
    return failure is not None and failure.kind == "other" and failure.exception != "AssertionError"


def measurements(attempts: Iterable[Attempt]) -> list[Measurement]:
    return [attempt.measurement for attempt in attempts if attempt.measurement]


def bound_of(measured: Measurement) -> tuple[float | None, ...]:
    return measured.atol, measured.rtol, measured.bound


def printed_and_measured(attempt: Attempt) -> list[Measurement]:
    """Return the figures that the attempt's failure printed, and those that the probe measured."""
    printed = attempt.failure.measurement if attempt.failure else None
    return [measured for measured in (printed, attempt.measurement) if measured]


def error_in_ci(case: Case) -> float | None:
    return case.failure.measurement.error if case.failure.measurement else None


def has_error(attempt: Attempt, error: float | None) -> bool:
    """Return whether the run's printed or measured error equals `error`, within `SAME_ERROR`.

    The two can differ, since libraries print the largest difference among the mismatched elements only.
    """
    errors = (measured.error for measured in printed_and_measured(attempt) if measured.error is not None)
    return error is not None and any(
        math.isclose(found, error, rel_tol=SAME_ERROR) or (math.isnan(found) and math.isnan(error))
        for found in errors
    )


def gives_ci_error(sample: Sample | None, case: Case) -> bool:
    """Return whether some run of the sample failed with the same error as CI."""
    return sample is not None and any(has_error(attempt, error_in_ci(case)) for attempt in sample.failed)


def is_ci_failure(sample: Sample, case: Case) -> bool:
    """Return whether the sample has each of CI's failures, with CI's error or else with CI's message."""
    if not (sample.always_fails and has_every_ci_failure(run := sample.runs[0], case) and run.failure):
        return False
    if failures_not_shown(case.failed.further_failures, case, [run]):
        return False
    if error_in_ci(case) is not None:
        return gives_ci_error(sample, case)
    in_ci, here = (
        without_addresses(failure.message.partition("\n")[0]) for failure in (case.failure, run.failure)
    )
    # Such a message may show a NaN, and no figure.
    is_non_finite = any(measured.is_non_finite for measured in printed_and_measured(run))
    return in_ci == here and is_non_finite == (case.failure.measurement or Measurement()).is_non_finite


def without_addresses(message: str) -> str:
    """Return a message without the addresses and paths, which differ between any two processes or trees."""
    return _ADDRESS_OR_PATH.sub("", message)


def wording_of(failure: Failure, lines: int) -> list[str]:
    """Return the words of the message's first lines, without their figures, addresses and paths."""
    return _FIGURE.sub("", without_addresses("\n".join(failure.message.splitlines()[:lines]))).split()


def predecessors_of(sample: Sample) -> tuple[str, ...]:
    """Return the modules that the sample's trial imported first, and then the tests that it ran first."""
    return sample.trial.imports + sample.trial.predecessors


def fingerprint(attempt: Attempt) -> str:
    """Return a text that is equal for two runs that had the same inputs and computed the same."""
    measured = attempt.measurement or Measurement()
    figures = (measured.scale, measured.error, measured.ratio, measured.mismatched, measured.worst_element)
    return f"{attempt.status} {figures}"


def error_varies_materially(sample: Sample | None) -> bool:
    """Return whether the runs differ in status, or in their ratio by more than `MATERIAL_MOVE`.

    Where there is no ratio, any difference counts.
    """
    if sample is None or not sample.varies:
        return False
    ratios = sample.ratios
    return (
        sample.is_mixed
        or not ratios
        or not all(abs(ratio - min(ratios)) <= MATERIAL_MOVE for ratio in ratios)
    )


def without_rare_outliers(sample: Sample) -> Sample:
    """Return the sample without its outliers, if near misses outnumber them and so are the usual case."""
    severities = Counter(worst_severity([attempt.measurement]) for attempt in sample.failed)
    if severities["gross"] >= severities["near"]:
        return sample
    return replace(
        sample, attempts=tuple(attempt for attempt in sample.attempts if not is_outlier(attempt.measurement))
    )


def is_outlier(measured: Measurement | None) -> bool:
    """Return whether a miss is gross but finite."""
    return worst_severity([measured]) == "gross" and math.isfinite(badness(measured))


def joined(samples: Sequence[Sample]) -> Sample:
    """Join one or more samples into one."""
    return sum(samples[1:], samples[0])


def seeds_of(attempts: Iterable[Attempt]) -> tuple[int, ...]:
    """Return the distinct seeds of the runs, in their order."""
    return tuple(dict.fromkeys(attempt.seed for attempt in attempts if attempt.seed is not None))


def worst_first(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Sort the runs by their ratio, the largest first, with all failures before all passes."""
    return sorted(attempts, key=lambda attempt: (not attempt.failure, -badness(attempt.measurement)))


def is_same_sequence(one: Sample, other: Sample) -> bool:
    """Return whether two trials' runs had the same results in the same order."""

    def in_order(sample: Sample) -> list[str]:
        run_ids = set(map(id, sample.runs))
        return [fingerprint(attempt) for attempt in sample.outcome.attempts if id(attempt) in run_ids]

    return in_order(one) == in_order(other)
