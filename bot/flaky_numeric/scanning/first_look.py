"""Gives a scan's tests the same runs on the base as they had on the change."""

from collections.abc import Sequence
from dataclasses import dataclass

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.scanning.batches import Clock, run_together
from flaky_numeric.scanning.margins import is_an_error
from flaky_numeric.scanning.subjects import FEW_SEEDS, Subject, by_place


@dataclass
class FirstLook:
    first_seed: int
    revision: Revision
    """Edited test code runs on the base's library, since the edit may mean to ask for more."""
    error: str = ""
    """Why some test that the base should have did not run there."""
    contamination: str = ""

    def take(self, subjects: Sequence[Subject], seconds_left: Clock) -> Steps[None]:
        broken = yield from self._on(self.revision, list(filter(has_figures, subjects)), seconds_left)
        if self.revision is Revision.BASE_LIBRARY:
            # Their module may import something new, for the sake of another test.
            broken = yield from self._on(
                Revision.BASE, [each for each in broken if not each.is_edited], seconds_left
            )
        self.error = self.error or next(iter(broken.values()), "")

    def _on(self, revision: Revision, subjects: Sequence[Subject], clock: Clock) -> Steps[dict[Subject, str]]:
        """Returns the error of each that could not run."""
        broken: dict[Subject, str] = {}
        for seeds in (range(self.first_seed, self.first_seed + FEW_SEEDS), range(0)):
            batch = [each for each in subjects if _is_compared_over_seeds(each) == bool(seeds)]
            like = Trial((), revision=revision, seeds=tuple(seeds))
            parts = yield from run_together(like, [each.test for each in batch], clock)
            reached = {each: parts[each.test] for each in batch if each.test in parts}
            for subject, part in reached.items():
                if part.attempts[0].status == "broken":
                    broken[subject] = part.attempts[0].detail
                elif part.attempts[0].status != "missing":
                    _take(subject, revision, part)
                elif revision is self.revision:
                    # Its parameters may come from anywhere, such as a list in the library.
                    subject.is_edited = subject.is_searched = True
            # Beside a test that is broken, the runner only advises how to build the base.
            if reached and broken.keys().isdisjoint(reached):
                self.contamination = self.contamination or next(iter(reached.values())).contamination
        return broken


def has_figures(subject: Subject) -> bool:
    return subject.passes_on_own_inputs and any(map(is_an_error, by_place(subject.runs[:1]).values()))


def _is_compared_over_seeds(subject: Subject) -> bool:
    """Where most seeds fail, the expected values may belong to the test's own."""
    return subject.is_random and len(subject.failed) < len(subject.seeded) / 2


def _take(subject: Subject, revision: Revision, outcome: Outcome) -> None:
    subject.base, subject.on_base = revision, list(outcome.attempts)
    passed = {each.seed for each in subject.on_base if each.status == "passed"}
    subject.is_searched |= any(each.seed in passed for each in subject.failed)
