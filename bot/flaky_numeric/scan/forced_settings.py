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

    def is_due(self, test: ScannedTest) -> bool:
        """Return whether the settings are yet to be forced on this test.

        In a scan of a change, either the leaker or the test must be one that is searched for risks.
        """
        is_wanted = test.is_searched or self.leaker.is_searched
        is_new = test is not self.leaker and test not in self.tried
        return is_wanted and is_new and test.passes_on_own_inputs and not test.was_tried_alone


def find_leaks(tests: Sequence[ScannedTest], known: list[LeakedSettings], seconds_left: Clock) -> Steps[None]:
    """Run each test that seemed to leak settings alone, and add the confirmed leaks to `known`."""
    suspects: dict[Settings, dict[str, ScannedTest]] = defaultdict(dict)
    for test in sorted(tests, key=lambda test: (not test.is_searched, test.seconds)):
        if test.own and test.passes_on_own_inputs and (settings := _left_by(test.own)):
            suspects[settings].setdefault(module_of(test.id), test)
    for settings, by_module in suspects.items():
        for suspect in list(by_module.values())[:MAX_SUSPECTS]:
            if seconds_left() <= 0 or any(leak.settings == settings for leak in known):
                break
            left = _left_by((yield Trial((suspect.id,))).attempts[0])
            if left and all(leak.settings != left for leak in known):
                known.append(LeakedSettings(left, suspect))


def force_leaks(leaks: Sequence[LeakedSettings], tests: Sequence[ScannedTest], clock: Clock) -> Steps[None]:
    """Run the other tests with each leak's settings, and note the victims. The leaks share the time."""
    for index, leak in enumerate(leaks):
        due = [test for test in tests if leak.is_due(test)]
        template = Trial((), settings=dict(leak.settings))
        parts = yield from run_together(template, due, share_of(clock, 1 / (len(leaks) - index)))
        leak.tried.update(parts)
        leak.victims += (test for test, part in parts.items() if part.attempts[0].failure)


def _left_by(attempt: Attempt) -> Settings:
    return tuple(sorted((name, value) for name, value in attempt.changed.items() if value is not None))
