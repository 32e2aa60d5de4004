"""Defines what the scheduler asks of a test runner."""

from typing import Protocol

from flaky_numeric.model.results import Target
from flaky_numeric.model.trials import Abilities, Outcome, Trial


class Runner(Protocol):
    """Runs trials on one device, one at a time."""

    abilities: Abilities

    def run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        """Run the trial. A crash, a hang or a missing test is an outcome, not an exception."""

    def cancel_next(self) -> None:
        """End what was started for trials that are no longer expected."""

    def close(self) -> None:
        """End whatever was kept running between trials."""
