"""What the driver asks of a test runner."""

from typing import Protocol

from flaky_numeric.model.results import Case
from flaky_numeric.model.trials import Abilities, Outcome, Trial


class Runner(Protocol):
    """Runs trials on one device, one at a time."""

    abilities: Abilities

    def run(self, trial: Trial, case: Case, timeout: float) -> Outcome:
        """Run a trial about `case`. A crash, a hang or a missing test is an outcome, not an exception."""

    def close(self) -> None:
        """End whatever was kept running between trials."""
