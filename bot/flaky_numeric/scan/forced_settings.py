"""Forces each setting that a test leaves changed on the other tests, to find the victims of another order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Attempt, Trial
from flaky_numeric.scan.batches import Clock, run_together, share_of
from flaky_numeric.scan.scanned_test import ScannedTest

# A module's first test seems to leak what the module's fixture sets, so each suspect is run alone. This is
# the most modules that are tried for one set of settings.
MAX_SUSPECTS = 6

Settings = tuple[tuple[str, str], ...]


@dataclass
class LeakedSettings:
    """Holds the settings that one test leaves changed, even once all its fixtures have ended."""

    settings: Settings
    leaker: ScannedTest
    tried: set[ScannedTest] = field(default_factory=set)
    """The tests that have run with these settings."""
    victims: list[ScannedTest] = field(default_factory=list)
    """The tests that failed with these settings."""

    def is_due(self, subject: ScannedTest) -> bool:
        """Return whether the settings are yet to be forced on this test.

        In a scan of a change, either the leaker or the test must be one that is searched for risks.
        """
        is_wanted = subject.is_searched or self.leaker.is_searched
        is_new = subject is not self.leaker and subject not in self.tried
        return is_wanted and is_new and subject.passes_on_own_inputs and not subject.was_tried_alone


def find_leaks(
    subjects: Sequence[ScannedTest], known: list[LeakedSettings], seconds_left: Clock
) -> Steps[None]:
    """Run each test that seemed to leak settings alone, and add the confirmed leaks to `known`."""
    suspects: dict[Settings, dict[str, ScannedTest]] = defaultdict(dict)
    for subject in sorted(subjects, key=lambda subject: (not subject.is_searched, subject.seconds)):
        if subject.own and subject.passes_on_own_inputs and (settings := _left_by(subject.own)):
            suspects[settings].setdefault(module_of(subject.test), subject)
    for settings, by_module in suspects.items():
        for suspect in list(by_module.values())[:MAX_SUSPECTS]:
            if seconds_left() <= 0 or any(leaked_settings.settings == settings for leaked_settings in known):
                break
            left = _left_by((yield Trial((suspect.test,))).attempts[0])
            if left and all(leaked_settings.settings != left for leaked_settings in known):
                known.append(LeakedSettings(left, suspect))


def force_leaks(
    leaks: Sequence[LeakedSettings], subjects: Sequence[ScannedTest], clock: Clock
) -> Steps[None]:
    """Run the other tests with each leak's settings, and note the victims. The leaks share the time."""
    for index, leak in enumerate(leaks):
        due = [subject for subject in subjects if leak.is_due(subject)]
        template, seconds_left = (
            Trial((), settings=dict(leak.settings)),
            share_of(clock, 1 / (len(leaks) - index)),
        )
        parts = yield from run_together(template, [subject.test for subject in due], seconds_left)
        results = {subject: parts[subject.test].attempts[0] for subject in due if subject.test in parts}
        leak.tried.update(results)
        leak.victims += (subject for subject, attempt in results.items() if attempt.failure)


def _left_by(attempt: Attempt) -> Settings:
    return tuple(sorted((name, value) for name, value in attempt.changed.items() if value is not None))
