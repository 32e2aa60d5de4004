"""Gives a scan's tests the same runs on the base as they had on the change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.evidence.stored_files import name_of_first
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Attempt, Revision, Trial
from flaky_numeric.scan.batches import Clock, run_together
from flaky_numeric.scan.margins import is_an_error
from flaky_numeric.scan.scanned_test import FEW_SEEDS, ScannedTest, by_place


@dataclass
class FirstLook:
    """Runs the tests on the base for the first time, and notes why that may not be a fair comparison."""

    first_seed: int
    revision: Revision
    """The revision to compare with. Edited tests run on the base's library, since the edit may mean to ask
    for more.
    """
    error: str = ""
    """Why some test that the base should have did not run there."""
    contamination: str = ""
    """Why the base may have run some of the change's code."""
    shared_file: str = ""
    """A stored file that the base read, and that the change's code may have made."""

    def run(self, subjects: Sequence[ScannedTest], seconds_left: Clock) -> Steps[None]:
        """Run the tests that are worth comparing on the base, and store the attempts with each test."""
        broken = yield from self._run_on(
            self.revision, list(filter(is_worth_comparing, subjects)), seconds_left
        )
        if self.revision is Revision.BASE_LIBRARY:
            # A test's module may import something new, for the sake of another test.
            unedited = [subject for subject in broken if not subject.is_edited]
            broken = yield from self._run_on(Revision.BASE, unedited, seconds_left)
        self.error = self.error or next(iter(broken.values()), "")

    def _run_on(
        self, revision: Revision, subjects: Sequence[ScannedTest], clock: Clock
    ) -> Steps[dict[ScannedTest, str]]:
        """Run the tests on one revision, and return the error of each test that could not run there."""
        template = Trial((), revision=revision)
        swept = [subject for subject in subjects if _has_seeds(subject)]
        seeds = tuple(range(self.first_seed, self.first_seed + FEW_SEEDS))
        broken = yield from self._run_batch(replace(template, seeds=seeds), swept, clock)
        # Where most seeds fail on both sides, the expected values may belong to the test's own.
        others = [
            subject
            for subject in subjects
            if not _has_seeds(subject) or _mostly_fail(subject.seeded, subject.on_base)
        ]
        return broken | (yield from self._run_batch(template, others, clock))

    def _run_batch(
        self, template: Trial, subjects: Sequence[ScannedTest], clock: Clock
    ) -> Steps[dict[ScannedTest, str]]:
        parts = yield from run_together(template, [subject.test for subject in subjects], clock)
        reached, broken = {subject: parts[subject.test] for subject in subjects if subject.test in parts}, {}
        for subject, part in reached.items():
            if part.attempts[0].status == "broken":
                broken[subject] = part.attempts[0].detail
            elif part.attempts[0].status != "missing":
                _keep_base_attempts(subject, template.revision, part.attempts)
            elif template.revision is self.revision:
                # The base lacks the test. Its parameters may come from anywhere, such as a list in the
                # library.
                subject.is_edited = subject.is_searched = True
        # Beside a test that is broken, the runner only advises how to build the base.
        if reached and not broken:
            outcomes = reached.values()
            self.contamination = self.contamination or max(part.contamination for part in outcomes)
            files = (file for part in outcomes for file in part.stored if file.may_be_the_changes)
            self.shared_file = self.shared_file or name_of_first(files)
        return broken


def is_worth_comparing(subject: ScannedTest) -> bool:
    """Return whether the test has an error that may have grown, or has failed, perhaps on rare inputs."""
    has_error = any(map(is_an_error, by_place(subject.runs[:1]).values()))
    return subject.can_run and (has_error or not subject.passes_on_own_inputs)


def _has_seeds(subject: ScannedTest) -> bool:
    return subject.is_random and bool(subject.seeded)


def _mostly_fail(*sides: Sequence[Attempt]) -> bool:
    return all(sum(bool(attempt.failure) for attempt in side) > len(side) / 2 for side in sides)


def _keep_base_attempts(subject: ScannedTest, revision: Revision, attempts: Sequence[Attempt]) -> None:
    """Store the base's attempts with the test, and search it for risks if it failed only on the change."""
    # On one input, a change that only moves the random stream can give any error.
    if (
        subject.own
        and attempts[0].seed is None
        and attempts[0].draws != subject.own.draws
        and subject.is_random
    ):
        return
    subject.base, subject.on_base = revision, list(attempts)
    passed = {attempt.seed for attempt in attempts if attempt.status == "passed"}
    is_unlucky = not subject.passes_on_own_inputs and len(passed) == len(attempts)
    subject.is_searched |= is_unlucky or any(attempt.seed in passed for attempt in subject.failed)
