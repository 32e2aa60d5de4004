"""Holds the state that the steps of one scan share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from flaky_numeric.diagnosis.investigation import Investigation, Steps, Task, TriageContext
from flaky_numeric.model.report import Drift
from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Abilities, Outcome
from flaky_numeric.scan import drift, forced_settings, seeds
from flaky_numeric.scan.base_runs import FirstLook
from flaky_numeric.scan.batches import Clock
from flaky_numeric.scan.scanned_test import ScannedTest


@dataclass
class ScanContext:
    """Holds all that a scan is given, and all that it has found."""

    suite: Run
    """The run that says how and where the tests start."""
    tests: Sequence[ScannedTest]
    """The tests, in the order in which the scan takes them up."""
    first_seed: int
    triage: TriageContext
    """The template of the context in which each part's risks are diagnosed."""
    abilities: Abilities
    seconds_left: Clock
    devices: int = 1
    first_look: FirstLook | None = None
    """None unless there is a base, and the change edits more than test code."""
    device: str | None = None
    candidates: list[drift.Candidate] = field(default_factory=list)
    drifted: dict[drift.Candidate, Drift] = field(default_factory=dict)
    leaked: list[forced_settings.LeakedSettings] = field(default_factory=list)
    investigations: list[Investigation] = field(default_factory=list)
    _test_seconds: dict[str, float] = field(init=False)
    """How long each test takes, as last measured. The scheduler sets a trial's timeout by these."""

    def __post_init__(self) -> None:
        self._test_seconds = dict(self.suite.tests)

    @property
    def timed_suite(self) -> Run:
        """Return the suite with the time that each test has taken in this scan."""
        return replace(self.suite, tests=dict(self._test_seconds))

    @property
    def blind_seeds(self) -> int:
        """Return how many seeds every random test gets. A test that has not run yet counts as random."""
        return seeds.blind_seeds(
            sum(test.is_searched and (test.is_random or not test.own) for test in self.tests)
        )

    @property
    def has_more_to_try(self) -> bool:
        """Return whether some test is not yet reached, is worth more seeds, or has a leak to be tried."""
        blind = self.blind_seeds
        return any(
            not test.own or seeds.promise_of(test, blind) or any(leak.is_due(test) for leak in self.leaked)
            for test in self.tests
        )

    def task(self, steps: Steps[None]) -> Task:
        return Task(Target(self.suite), steps, test_seconds=self._test_seconds)

    def on_each_device(
        self, tests: Sequence[ScannedTest], steps: Callable[[Sequence[ScannedTest]], Steps[None]]
    ) -> list[Task]:
        """Split the tests evenly among the devices, and plan `steps` for each share."""
        size = max(1, -(-len(tests) // self.devices))
        return [self.task(steps(tests[start : start + size])) for start in range(0, len(tests), size)]

    def record_own_run(self, test: ScannedTest, outcome: Outcome) -> None:
        test.own, self.device = outcome.attempts[0], self.device or outcome.device
        self._test_seconds[test.id] = test.own.seconds
