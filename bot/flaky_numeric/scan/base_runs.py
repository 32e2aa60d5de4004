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
    """The revision to compare with. Edited tests, which may mean to ask for more, get the base's library."""
    error: str = ""
    """Why some test that the base should have did not run there."""
    contamination: str = ""
    """Why the base may have run some of the change's code."""
    shared_file: str = ""
    """A stored file that the base read, and that the change's code may have made."""

    def run(self, tests: Sequence[ScannedTest], seconds_left: Clock) -> Steps[None]:
        """Run the tests that are worth comparing on the base, and store the attempts with each test."""
        broken = yield from self._run_on(self.revision, list(filter(is_worth_comparing, tests)), seconds_left)
        if self.revision is Revision.BASE_LIBRARY:
            # A test's module may import something new, for the sake of another test.
            unedited = [test for test in broken if not test.is_edited]
            broken = yield from self._run_on(Revision.BASE, unedited, seconds_left)
        self.error = self.error or next(iter(broken.values()), "")

    def _run_on(
        self, revision: Revision, tests: Sequence[ScannedTest], clock: Clock
    ) -> Steps[dict[ScannedTest, str]]:
        """Run the tests on one revision, and return the error of each test that could not run there."""
        template = Trial((), revision=revision)
        swept = [test for test in tests if _has_seeds(test)]
        seeds = tuple(range(self.first_seed, self.first_seed + FEW_SEEDS))
        broken = yield from self._run_batch(replace(template, seeds=seeds), swept, clock)
        # Where most seeds fail on both sides, the expected values may belong to the test's own.
        others = [test for test in tests if not _has_seeds(test) or _mostly_fail(test.seeded, test.on_base)]
        return broken | (yield from self._run_batch(template, others, clock))

    def _run_batch(
        self, template: Trial, tests: Sequence[ScannedTest], clock: Clock
    ) -> Steps[dict[ScannedTest, str]]:
        reached, broken = (yield from run_together(template, tests, clock)), {}
        for test, part in reached.items():
            if part.attempts[0].status == "broken":
                broken[test] = part.attempts[0].detail
            elif part.attempts[0].status != "missing":
                _keep_base_attempts(test, template.revision, part.attempts)
            elif template.revision is self.revision:
                # The base lacks the test, whose parameters may come from a list in the library.
                test.is_edited = test.is_searched = True
        # Beside a test that is broken, the runner only advises how to build the base.
        if reached and not broken:
            outcomes = reached.values()
            self.contamination = self.contamination or max(part.contamination for part in outcomes)
            files = (file for part in outcomes for file in part.stored if file.may_be_the_changes)
            self.shared_file = self.shared_file or name_of_first(files)
        return broken


def is_worth_comparing(test: ScannedTest) -> bool:
    """Return whether the test has an error that may have grown, or has failed, perhaps on rare inputs."""
    has_error = any(map(is_an_error, by_place(test.runs[:1]).values()))
    return test.can_run and (has_error or not test.passes_on_own_inputs)


def _has_seeds(test: ScannedTest) -> bool:
    return test.is_random and bool(test.seeded)


def _mostly_fail(*sides: Sequence[Attempt]) -> bool:
    return all(sum(bool(attempt.failure) for attempt in side) > len(side) / 2 for side in sides)


def _keep_base_attempts(test: ScannedTest, revision: Revision, attempts: Sequence[Attempt]) -> None:
    """Store the base's attempts with the test, and search it for risks if it failed only on the change."""
    # On one input, a change that only moves the random stream can give any error.
    if test.own and attempts[0].seed is None and attempts[0].draws != test.own.draws and test.is_random:
        return
    test.base, test.on_base = revision, list(attempts)
    passed = {attempt.seed for attempt in attempts if attempt.status == "passed"}
    is_unlucky = not test.passes_on_own_inputs and len(passed) == len(attempts)
    test.is_searched |= is_unlucky or any(attempt.seed in passed for attempt in test.failed)
